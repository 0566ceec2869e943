"""A dense decoder's hyperparameters and tensors, in llama.cpp's layout."""

from collections.abc import Iterator
from typing import Any

import gguf
import torch
from torch import Tensor
from transformers import PreTrainedModel

from model.policies.transformer.gguf_export.errors import UnsupportedGgufError

_ARCHITECTURES = {
    "granite": gguf.MODEL_ARCH.GRANITE,
    "granitemoehybrid": gguf.MODEL_ARCH.GRANITE,  # only without experts and Mamba layers
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
# llama.cpp rotates adjacent dimensions in these. transformers pairs the two halves of a head.
_INTERLEAVED_ROPE_ARCHITECTURES = (gguf.MODEL_ARCH.GRANITE, gguf.MODEL_ARCH.LLAMA)
# The values that llama.cpp assumes of a configuration's optional fields.
_ASSUMED_CONFIG = {
    "attention_bias": False,
    "hidden_act": "silu",
    "mlp_bias": False,
    "num_local_experts": 0,
    "position_embedding_type": "rope",
    "quantization_config": None,
    "sliding_window": None,
}


def get_architecture(config: Any) -> gguf.MODEL_ARCH:
    """Return llama.cpp's architecture for `config`, or raise `UnsupportedGgufError`."""
    if config.model_type not in _ARCHITECTURES:
        raise UnsupportedGgufError(
            f"model_type={config.model_type} is not one of {', '.join(_ARCHITECTURES)}"
        )
    architecture = _ARCHITECTURES[config.model_type]
    for name, expected in _ASSUMED_CONFIG.items():
        if (value := getattr(config, name, expected)) != expected:
            raise UnsupportedGgufError(f"{name}={value} is not supported")
    for layer_type in getattr(config, "layer_types", None) or ():
        if layer_type not in ("attention", "full_attention"):
            raise UnsupportedGgufError(f"layer_types contains {layer_type}")
    rope_type = config.rope_parameters["rope_type"]
    if rope_type != "default" and (rope_type, architecture) != ("llama3", gguf.MODEL_ARCH.LLAMA):
        raise UnsupportedGgufError(f"rope_type={rope_type} is not supported")
    return architecture


def add_weights(writer: gguf.GGUFWriter, model: PreTrainedModel) -> None:
    """Add the hyperparameters and tensors of the float32 `model`, with its matrices in float16."""
    architecture = get_architecture(model.config)
    _add_hyperparameters(writer, model.config, architecture)
    names = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)
    for name, tensor in _iterate_tensors(model):
        gguf_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if gguf_name is None:
            raise UnsupportedGgufError(f"llama.cpp has no tensor for {name}")
        is_rotated = gguf_name.endswith((".attn_q.weight", ".attn_k.weight"))
        if is_rotated and architecture in _INTERLEAVED_ROPE_ARCHITECTURES:
            tensor = _interleave_head_halves(tensor, _get_head_size(model.config))
        # float16 keeps 3 more bits of an adapter's update than bfloat16.
        writer.add_tensor(gguf_name, (tensor.half() if tensor.dim() == 2 else tensor).numpy())
    if model.config.rope_parameters["rope_type"] != "default":
        writer.add_tensor("rope_freqs.weight", _compute_rope_divisors(model).numpy())


def _add_hyperparameters(
    writer: gguf.GGUFWriter, config: Any, architecture: gguf.MODEL_ARCH
) -> None:
    head_size = _get_head_size(config)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(
        getattr(config, "shared_intermediate_size", config.intermediate_size)
    )
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if architecture == gguf.MODEL_ARCH.GRANITE:
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)


def _iterate_tensors(model: PreTrainedModel) -> Iterator[tuple[str, Tensor]]:
    """Yield each parameter under Llama's name for it. A tied output matrix is omitted."""
    for name, parameter in model.named_parameters():
        tensor = parameter.detach()
        if "shared_mlp.input_linear" in name:  # Granite 4 fuses two matrices
            for part_name, part in zip(("gate_proj", "up_proj"), tensor.chunk(2), strict=True):
                yield name.replace("shared_mlp.input_linear", f"mlp.{part_name}"), part
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor


def _get_head_size(config: Any) -> int:
    default_size = config.hidden_size // config.num_attention_heads
    return int(getattr(config, "head_dim", None) or default_size)


def _interleave_head_halves(weight: Tensor, head_size: int) -> Tensor:
    """Reorder each head's rows in `weight`, [heads * head_size, hidden], to 0, h/2, 1, h/2 + 1."""
    halves: Tensor = weight.unflatten(0, (-1, 2, head_size // 2))
    return halves.transpose(1, 2).reshape(weight.shape)


def _compute_rope_divisors(model: PreTrainedModel) -> Tensor:
    """Return the factor by which RoPE scaling lowers each frequency, [head_size / 2]."""
    head_size = _get_head_size(model.config)
    exponents = torch.arange(0, head_size, 2) / head_size
    unscaled_frequencies: Tensor = model.config.rope_parameters["rope_theta"] ** -exponents
    return unscaled_frequencies / model.get_buffer("model.rotary_emb.inv_freq")
