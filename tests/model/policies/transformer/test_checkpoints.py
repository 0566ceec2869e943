"""Quantized and multimodal checkpoints, and generation configs."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load, save
from transformers import AutoConfig, AutoModelForImageTextToText

from model.errors import UnusableModelError
from model.policies.transformer.loading import load_policy, load_remote_policy
from model.types import SamplingParams, TokenizedExample
from tests.support.devices import DEVICES
from tests.support.reference import compute_reference_logprobs
from tests.support.tiny_model import build_tokenizer

EXAMPLE = TokenizedExample([5, 6, 7], [8, 9, 10])
FP8_CONFIG = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [32, 32]}
TEXT_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.1,
}
VISION_SIZES = {"hidden_size": 16, "intermediate_size": 16}
MULTIMODAL_CONFIGS = {
    "mistral3": (
        {"model_type": "ministral3"},
        {"model_type": "pixtral", "num_hidden_layers": 1, "num_attention_heads": 2},
    ),
    "qwen3_vl": (
        {"rope_parameters": {"rope_type": "default", "mrope_section": [4, 2, 2]}},
        {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": [0]},
    ),
}


@pytest.fixture
def directory(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def update_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def quantize_to_fp8(directory):
    """Store each projection of `directory` in FP8, with one scale per block of 32 by 32."""
    path = directory / "model.safetensors"
    tensors = load(path.read_bytes())
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        scale = tensors[name].abs().max() / 448
        tensors[name] = (tensors[name] / scale).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = torch.full(
            [size // 32 for size in tensors[name].shape], scale
        )
    path.write_bytes(save(tensors, {"format": "pt"}))


def compute_logprobs(directory, device="cpu"):
    policy = load_policy(str(directory), context_length=64, device=device, precision="float32")
    return policy.compute_logprobs(EXAMPLE, 1.0, None)


@pytest.mark.parametrize("device", DEVICES)
def test_load_policy_dequantizes_fp8_on_capable_gpu(directory, device, monkeypatch):
    expected = compute_logprobs(directory)
    quantize_to_fp8(directory)
    update_json(directory / "config.json", quantization_config=FP8_CONFIG)
    # Only without such a GPU does transformers dequantize by itself.
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (9, 0))
    assert compute_logprobs(directory, device) == pytest.approx(expected, abs=0.15)


def test_load_policy_rejects_undeclared_scales(directory):
    quantize_to_fp8(directory)
    with pytest.raises(UnusableModelError, match="quantized in a format that can't be loaded"):
        compute_logprobs(directory)


@pytest.mark.parametrize("method", ["awq", "gptq", "bitsandbytes", "compressed-tensors", "new"])
def test_load_policy_rejects_other_quantization(directory, method):
    update_json(directory / "config.json", quantization_config={"quant_method": method})
    with pytest.raises(UnusableModelError, match=f"is quantized with {method}"):
        compute_logprobs(directory)


@pytest.mark.slow
@pytest.mark.parametrize("model_type", MULTIMODAL_CONFIGS)
def test_load_policy_serves_text_of_multimodal_model(tmp_path, model_type):
    text_config, vision_config = MULTIMODAL_CONFIGS[model_type]
    tokenizer = build_tokenizer()
    config = AutoConfig.for_model(
        model_type,
        text_config=TEXT_SIZES | text_config | {"vocab_size": len(tokenizer)},
        vision_config=VISION_SIZES | vision_config,
    )
    reference_model = AutoModelForImageTextToText.from_config(config).eval()
    reference_model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    policy = load_policy(str(tmp_path), context_length=64, precision="float32")
    assert len(policy.network.adapter_shapes) == 7
    assert all("language_model" in name for name in policy.network.adapter_shapes)
    sampling = SamplingParams(6, seed=1, ignore_eos=True)
    for completion in policy.sample([([5, 6, 7], sampling), ([9] * 8, sampling)], None):
        example = TokenizedExample(completion.prompt_ids, completion.token_ids)
        expected = compute_reference_logprobs(reference_model, example)
        assert completion.policy_logprobs == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("loader", [load_policy, load_remote_policy])
def test_load_policy_reads_sampling_defaults(directory, loader):
    assert loader(str(directory), context_length=64).sampling_defaults == {}
    values = {"temperature": 0.6, "top_p": 0.95, "min_p": 0.05, "repetition_penalty": 1.1}
    update_json(directory / "generation_config.json", do_sample=True, top_k=-1, **values)
    assert loader(str(directory), context_length=64).sampling_defaults == values | {"top_k": 0}
