import pytest
from transformers import AutoModelForCausalLM

from model.errors import UnusableModelError
from model.policies.transformer.loading import load_policy
from model.policies.transformer.merging import save_merged_model
from model.types import TokenizedExample
from tests.support.adapters import create_random_adapter
from tests.support.reference import compute_reference_logprobs
from tests.support.tiny_model import save_model

EXAMPLE = TokenizedExample([5, 6, 7], [8, 9, 10])


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])  # GPT-2's Conv1D weights are transposed
def test_save_merged_model_matches_served_adapter(model_type, tmp_path):
    name = str(save_model(tmp_path / "base", model_type))
    policy = load_policy(name, context_length=64, device="cpu", precision="float32")
    adapter = create_random_adapter(policy, 1)
    save_merged_model(name, policy.base.revision, adapter, tmp_path / "merged")
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    logprobs = compute_reference_logprobs(merged, EXAMPLE)
    assert logprobs == pytest.approx(policy.compute_logprobs(EXAMPLE, 1.0, adapter), abs=1e-4)
    assert logprobs != pytest.approx(policy.compute_logprobs(EXAMPLE, 1.0, None), abs=1e-2)


def test_save_merged_model_rejects_other_weights(tiny_model, tmp_path):
    with pytest.raises(UnusableModelError, match="no longer has the weights"):
        save_merged_model(str(tiny_model), "another digest", None, tmp_path)
