"""What a second load reads, and when a process holds the weights."""

import shutil
from unittest.mock import Mock
from uuid import uuid4

import pytest
import torch
from safetensors.torch import load, save

from model.errors import UnusableModelError
from model.hub import ModelSource
from model.policies.transformer import loading
from model.policies.transformer.loading import load_policy, load_remote_policy
from model.types import Message, TokenizedExample
from tests.support.prepared_weights import list_mapped_weights
from tests.support.tiny_model import save_model

EXAMPLE = TokenizedExample([5, 6, 7], [8, 9, 10])


@pytest.fixture
def directory(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / uuid4().hex)


def load_cpu_policy(directory, **options):
    return load_policy(str(directory), context_length=64, device="cpu", **options)


def test_load_policy_second_load_reads_no_checkpoint(directory, monkeypatch):
    first = load_cpu_policy(directory)
    for method in ("load_config", "load_model"):
        monkeypatch.setattr(ModelSource, method, Mock(side_effect=AssertionError(method)))

    second = load_cpu_policy(directory, for_training=True)

    assert second.base == first.base
    assert load_remote_policy(str(directory), context_length=64).base == first.base
    assert second.network.adapter_shapes == first.network.adapter_shapes
    assert second.compute_logprobs(EXAMPLE, 1, None) == first.compute_logprobs(EXAMPLE, 1, None)


def test_load_policy_follows_replaced_checkpoint(directory):
    first = load_cpu_policy(directory)
    save_model(directory, seed=1)

    second = load_cpu_policy(directory)

    assert second.base != first.base
    assert second.compute_logprobs(EXAMPLE, 1, None) != first.compute_logprobs(EXAMPLE, 1, None)


def test_load_policy_prepares_again_after_linear_layout_changes(directory, monkeypatch):
    load_cpu_policy(directory)
    prepare_linear = loading.prepare_linear
    prepare_tensors = Mock(wraps=loading.prepare_llama_tensors)
    monkeypatch.setattr(loading, "prepare_llama_tensors", prepare_tensors)
    monkeypatch.setattr(
        loading, "prepare_linear", lambda weight, *rest: prepare_linear(weight.flip(0), *rest)
    )

    load_cpu_policy(directory)

    prepare_tensors.assert_called_once()


def test_load_policy_prepares_bfloat16_checkpoint_without_float32_model(directory, monkeypatch):
    path = directory / "model.safetensors"
    tensors = {name: tensor.bfloat16() for name, tensor in load(path.read_bytes()).items()}
    path.write_bytes(save(tensors, {"format": "pt"}))  # config.json still says float32
    prepare_tensors = Mock(wraps=loading.prepare_llama_tensors)
    monkeypatch.setattr(loading, "prepare_llama_tensors", prepare_tensors)

    network = load_cpu_policy(directory, precision="float32").network

    assert prepare_tensors.call_args.args[0].dtype == torch.bfloat16
    assert network._embedding.dtype == torch.bfloat16


def test_load_policy_works_without_writable_cache(directory, monkeypatch):
    expected = load_cpu_policy(directory).compute_logprobs(EXAMPLE, 1, None)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", directory / "config.json")

    assert load_cpu_policy(directory).compute_logprobs(EXAMPLE, 1, None) == expected


def test_on_demand_policy_maps_weights_only_until_unloaded(directory):
    policy = load_cpu_policy(directory, on_demand=True)
    policy.renderer.render_prompt([Message("user", "Hi")], 64)
    vocabulary_size, device = policy.vocabulary_size, policy.device
    assert not list_mapped_weights(directory)

    logprobs = policy.compute_logprobs(EXAMPLE, 1, None)
    assert list_mapped_weights(directory)
    assert (policy.network.vocabulary_size, policy.network.device) == (vocabulary_size, device)

    policy.unload_network()
    assert not list_mapped_weights(directory)
    assert policy.compute_logprobs(EXAMPLE, 1, None) == logprobs


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_on_demand_policy_rejects_replaced_checkpoint(tmp_path, model_type):
    policy = load_cpu_policy(save_model(tmp_path, model_type), on_demand=True)
    save_model(tmp_path, model_type, seed=1)

    with pytest.raises(UnusableModelError, match="have changed since this process started"):
        policy.compute_logprobs(EXAMPLE, 1, None)
