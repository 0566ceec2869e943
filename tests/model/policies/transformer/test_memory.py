"""Neither a large model nor a long history exhausts memory."""

import pytest
import torch
from transformers import MistralConfig, Qwen2Config

from model.errors import InsufficientMemoryError
from model.policies.transformer import loading
from model.policies.transformer.loading import load_policy
from model.policies.transformer.memory import MemoryEstimate, ParameterCounts, choose_weight_format
from model.types import TokenizedExample
from tests.support.adapters import create_random_adapter

pytestmark = pytest.mark.slow

GIB = 1 << 30
WEIGHT_FORMATS = ["fastest", "single", "int8"]
CONFIGS = {
    "mistral-7b": MistralConfig(),
    "qwen2.5-7b": Qwen2Config(
        vocab_size=152064,
        hidden_size=3584,
        intermediate_size=18944,
        num_hidden_layers=28,
        num_attention_heads=28,
        num_key_value_heads=4,
    ),
}


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize(
    ("device_gib", "expected"), [(23, "int8"), (40, "single"), (80, "fastest")]
)
def test_choose_weight_format_selects_fastest_that_fits(name, device_gib, expected, caplog):
    estimate = MemoryEstimate(ParameterCounts.from_config(CONFIGS[name]), torch.bfloat16, 2 * GIB)
    assert 7e9 < estimate.parameter_counts.total < 8e9
    assert choose_weight_format(name, estimate, WEIGHT_FORMATS, device_gib * GIB) == expected
    assert "another machine" not in caplog.text


def test_choose_weight_format_warns_if_only_serving_fits(caplog):
    estimate = MemoryEstimate(ParameterCounts.from_config(CONFIGS["mistral-7b"]), torch.bfloat16)
    assert choose_weight_format("mistral-7b", estimate, WEIGHT_FORMATS, 12 * GIB) == "int8"
    assert "Run the worker on another machine" in caplog.text


def test_choose_weight_format_counts_mapped_weights_once(caplog):
    counts = ParameterCounts.from_config(CONFIGS["mistral-7b"])
    estimate = MemoryEstimate(counts, torch.float32, is_mapped=True, allow_integers=True)
    assert choose_weight_format("mistral-7b", estimate, WEIGHT_FORMATS, 12 * GIB) == "int8"
    assert choose_weight_format("mistral-7b", estimate, WEIGHT_FORMATS, 24 * GIB) == "fastest"
    assert "another machine" not in caplog.text


def test_load_policy_rejects_oversized_model_before_loading_weights(tmp_path, monkeypatch):
    CONFIGS["mistral-7b"].save_pretrained(tmp_path)
    monkeypatch.setattr(loading, "get_device_memory", lambda _: 6 * GIB)
    expected_message = r"7\.2 billion .* 6\.0 GiB, enough .* 3\.\d billion"
    with pytest.raises(InsufficientMemoryError, match=expected_message):
        load_policy(str(tmp_path), context_length=512, device="cpu")


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_compute_reply_logits_checkpointing_saves_memory_and_keeps_gradient(
    tiny_model, monkeypatch, precision
):
    policy = load_policy(
        str(tiny_model), context_length=4096, precision=precision, for_training=True
    )
    example = TokenizedExample([5 + index % 300 for index in range(1100)], [6, 7])

    def run_backward():
        """Return the bytes that autograd saved, and the adapter's flattened gradient."""
        adapter = create_random_adapter(policy, 1).copy(policy.network.device, trainable=True)
        saved_sizes = []

        def record_size(tensor):
            saved_sizes.append(tensor.nbytes)
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
            logits = policy.network.compute_reply_logits([example], adapter)
        logits[:, 6].sum().backward()
        gradients = [tensor.grad.flatten() for tensor in adapter.state_dict().values()]
        return sum(saved_sizes), torch.cat(gradients)

    baseline_bytes, expected_gradient = run_backward()
    monkeypatch.setattr("model.nn.llama._CHECKPOINTING_THRESHOLD", 1024)
    saved_bytes, gradient = run_backward()
    assert saved_bytes < baseline_bytes / 5
    assert gradient.any()
    torch.testing.assert_close(gradient, expected_gradient)


def test_choose_device_prefers_cpu_kernels_to_mps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    assert loading.choose_device("auto").type == "cpu"
    assert loading.choose_device("mps").type == "mps"
