"""Converts a transformers model of the Llama family into the inputs of `LlamaModel`."""

from dataclasses import dataclass
from math import sqrt
from typing import Any, Self

import torch
from torch import Tensor, nn
lazy from transformers import PreTrainedModel

from model.kernels.simd import SIZE_MULTIPLE
from model.nn.linear import LinearConfig, prepare_linear

_LLAMA_MODEL_TYPES = ("granite", "llama", "mistral", "qwen2", "qwen3")
_GRANITE_4_MODEL_TYPE = "granitemoehybrid"


@dataclass(frozen=True)
class Multipliers:
    """Granite's four multipliers, in a form that changes no linear layer, and so no adapter.

    The residual stream is held divided by `residual_multiplier`, which RMSNorm cancels if its
    epsilon is divided by the square. RoPE's tables scale the queries and the keys alike.
    """

    embedding: float = 1.0
    epsilon: float = 1.0
    rotary: float = 1.0
    logits: float = 1.0

    @classmethod
    def from_config(cls, config: Any) -> Self:
        if not config.model_type.startswith("granite"):
            return cls()
        return cls(
            embedding=config.embedding_multiplier / config.residual_multiplier,
            epsilon=config.residual_multiplier**-2,
            rotary=sqrt(config.attention_multiplier * sqrt(_get_head_size(config))),
            logits=1 / config.logits_scaling,
        )


@dataclass(frozen=True)
class LlamaArchitecture:
    """What `LlamaModel` needs of a transformers config, which takes seconds to import."""

    model_type: str
    layer_count: int
    hidden_size: int
    mlp_size: int
    head_size: int
    query_head_count: int
    kv_head_count: int
    epsilon: float
    sliding_window: int | None
    multipliers: Multipliers

    @classmethod
    def from_config(cls, config: Any) -> Self | None:
        """Return None if `LlamaModel` does not implement the model of `config`."""
        is_supported = (
            (config.model_type in _LLAMA_MODEL_TYPES or _is_dense_granite_4(config))
            and config.hidden_act == "silu"
            # The other RoPE types depend on the sequence length.
            and config.rope_parameters["rope_type"] in ("default", "linear", "llama3", "yarn")
        )
        if not is_supported:
            return None
        return cls(
            model_type=config.model_type,
            layer_count=config.num_hidden_layers,
            hidden_size=config.hidden_size,
            mlp_size=getattr(config, "shared_intermediate_size", config.intermediate_size),
            head_size=_get_head_size(config),
            query_head_count=config.num_attention_heads,
            kv_head_count=config.num_key_value_heads,
            epsilon=config.rms_norm_eps,
            sliding_window=getattr(config, "sliding_window", None),
            multipliers=Multipliers.from_config(config),
        )

    @property
    def supports_cpu_kernels(self) -> bool:
        sizes = self.hidden_size, self.mlp_size, self.head_size
        return all(size % SIZE_MULTIPLE == 0 for size in sizes)

    def supports_context_length(self, context_length: int) -> bool:
        """Return whether full attention, all that `LlamaModel` has, is exact at this length."""
        return (self.sliding_window or context_length) >= context_length

    def get_projection_names(self, layer_index: int) -> dict[str, tuple[str, ...]]:
        """Return each fused projection of a layer, with its modules' names in transformers."""
        parts = {
            "qkv_proj": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
            "o_proj": ("self_attn.o_proj",),
            "gate_up_proj": ("mlp.gate_proj", "mlp.up_proj"),
            "down_proj": ("mlp.down_proj",),
        }
        if self.model_type == _GRANITE_4_MODEL_TYPE:
            parts["gate_up_proj"] = ("shared_mlp.input_linear",)
            parts["down_proj"] = ("shared_mlp.output_linear",)
        return {
            projection: tuple(f"model.layers.{layer_index}.{name}" for name in names)
            for projection, names in parts.items()
        }


def prepare_llama_tensors(
    model: PreTrainedModel, architecture: LlamaArchitecture, config: LinearConfig
) -> dict[str, Tensor]:
    """Return the tensors of a `LlamaModel`, and remove the layers from `model` one by one.

    All are copies, because a view of the memory-mapped checkpoint would keep it resident. Those of
    a linear layer are named "LAYER:NAME", with the names of `prepare_linear`.
    """
    model.requires_grad_(False)
    tensors: dict[str, Tensor] = {}

    def copy_norm(name: str) -> Tensor:
        return model.get_parameter(f"{name}.weight").to(config.device, torch.float32, copy=True)

    def add_linear(layer_name: str, module_names: tuple[str, ...]) -> None:
        modules: list[Any] = [model.get_submodule(name) for name in module_names]
        weights = [module.weight.data for module in modules]
        weight = torch.cat(weights) if len(weights) > 1 else weights[0]
        bias = None if modules[0].bias is None else torch.cat([module.bias for module in modules])
        for name, tensor in prepare_linear(weight, bias, config).items():
            tensors[f"{layer_name}:{name}"] = tensor

    for index in range(architecture.layer_count):
        prefix = f"model.layers.{index}"
        for projection, module_names in architecture.get_projection_names(index).items():
            add_linear(f"{index}.{projection}", module_names)
        qk_norm = torch.empty(0, architecture.head_size)
        if architecture.model_type == "qwen3":
            query_norm = copy_norm(f"{prefix}.self_attn.q_norm")
            key_norm = copy_norm(f"{prefix}.self_attn.k_norm")
            query_norms = query_norm.expand(architecture.query_head_count, -1)
            qk_norm = torch.cat([query_norms, key_norm.expand(architecture.kv_head_count, -1)])
        tensors[f"{index}.qk_norm"] = qk_norm
        tensors[f"{index}.attention_norm"] = copy_norm(f"{prefix}.input_layernorm")
        tensors[f"{index}.mlp_norm"] = copy_norm(f"{prefix}.post_attention_layernorm")
        model.set_submodule(prefix, nn.Identity())

    add_linear("lm_head", ("lm_head",))
    tensors["final_norm"] = copy_norm("model.norm") * architecture.multipliers.logits
    embedding = model.get_parameter("model.embed_tokens.weight").data
    embedding_dtype = embedding.dtype if embedding.itemsize == 2 else config.dtype
    tensors["embedding"] = embedding.to(config.device, embedding_dtype, copy=True)
    rotary: Any = model.get_submodule("model.rotary_emb")
    tensors["rotary_frequencies"] = rotary.inv_freq.float()
    tensors["rotary_scale"] = torch.tensor(
        rotary.attention_scaling * architecture.multipliers.rotary
    )
    return tensors


def _is_dense_granite_4(config: Any) -> bool:
    """Return whether `config` is a Granite 4 with neither experts nor Mamba layers."""
    return (
        config.model_type == _GRANITE_4_MODEL_TYPE
        and config.num_local_experts == 0
        and config.position_embedding_type == "rope"
        and set(config.layer_types) == {"full_attention"}
    )


def _get_head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads)
