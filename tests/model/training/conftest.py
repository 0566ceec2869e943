import pytest

from model.policies.transformer.loading import load_policy


@pytest.fixture(scope="module")
def policy(tiny_model):
    return load_policy(str(tiny_model), context_length=256, precision="float32", for_training=True)
