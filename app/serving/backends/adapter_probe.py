"""Finds the layer names under which a server applies an adapter. vLLM skips unknown ones silently.

A trained adapter changes log-probs by little more than bfloat16 batching does. So the test uses
probes: adapters on the same layers, with weights large enough to change the top tokens.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable

import torch

from model.errors import UnusableModelError
from model.nn.lora import LoraAdapter

# Returns the top next tokens of a fixed prompt, with an adapter or without.
type TopTokenSampler = Callable[[LoraAdapter | None], Awaitable[set[int]]]

# Training loads only the text model of a multimodal checkpoint, such as Qwen3.5 or Ministral 3.
# vLLM loads all of it, and has the same layers under one of the longer prefixes.
_LAYER_PREFIXES = ("model.", "model.language_model.", "language_model.model.")
_PROBE_UPDATE_STD = 8  # per output, for an input of unit variance
_MAX_TOP_TOKEN_OVERLAP = 0.75  # rounding noise swaps only the last few of the top tokens


async def find_applied_adapter(adapter: LoraAdapter, sample: TopTokenSampler) -> LoraAdapter:
    """Return `adapter` under the layer names that the server applies.

    Raises `UnusableModelError` unless some naming works for every kind of layer in `adapter`.
    """
    base_tokens = await sample(None)
    skipped_kinds = []
    for prefix in _LAYER_PREFIXES:
        renamed = _rename_layers(adapter, prefix)
        for kind, probe in _create_probes(renamed).items():
            if len(await sample(probe) & base_tokens) > _MAX_TOP_TOKEN_OVERLAP * len(base_tokens):
                skipped_kinds.append(kind)
                break
        else:
            return renamed
    raise UnusableModelError(
        f"vLLM loads the adapter but doesn't apply it to {', '.join(dict.fromkeys(skipped_kinds))}"
        " layers. Unset RAPPORT_VLLM_URL to serve it locally"
    )


def _rename_layers(adapter: LoraAdapter, prefix: str) -> LoraAdapter:
    """Return a new adapter that shares `adapter`'s tensors, with `prefix` for a leading model."""
    factors = {}
    for layer, pair in adapter.factors.items():
        old_prefixes = [old for old in _LAYER_PREFIXES if layer.startswith(old)]
        name = prefix + layer.removeprefix(max(old_prefixes, key=len)) if old_prefixes else layer
        factors[name] = pair
    return LoraAdapter(factors)


def _create_probes(adapter: LoraAdapter) -> dict[str, LoraAdapter]:
    """Return one probe for each kind of layer, such as q_proj."""
    generator = torch.Generator().manual_seed(0)
    factors_by_kind: dict[str, dict[str, tuple[torch.Tensor, torch.Tensor]]] = defaultdict(dict)
    for layer, (lora_a, lora_b) in sorted(adapter.factors.items()):
        rank, input_size = lora_a.shape
        probe_a = torch.randn(lora_a.shape, generator=generator) / input_size**0.5
        probe_b = torch.randn(lora_b.shape, generator=generator) * _PROBE_UPDATE_STD / rank**0.5
        factors_by_kind[layer.rpartition(".")[2]][layer] = probe_a, probe_b
    return {kind: LoraAdapter(factors) for kind, factors in factors_by_kind.items()}
