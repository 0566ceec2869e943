"""A LoRA adapter as a value, so that many versions can share one copy of the base model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from safetensors.torch import load, save
from torch import Tensor

# PEFT's tensor names are the prefix, the layer's name and a suffix.
_NAME_PREFIX = "base_model.model."
_LORA_A_SUFFIX = ".lora_A.weight"
_LORA_B_SUFFIX = ".lora_B.weight"


@dataclass(frozen=True, eq=False)
class LoraAdapter:
    """Adds `lora_b @ lora_a` to the weight of each named layer. Hashed by identity."""

    # layer name -> (lora_a [rank, input], lora_b [output, rank])
    factors: Mapping[str, tuple[Tensor, Tensor]]

    @classmethod
    def initialize(cls, shapes: Mapping[str, tuple[int, int]], rank: int, seed: int = 0) -> Self:
        """Return an adapter with a zero update. `shapes` maps layers to (output, input) sizes."""
        generator = torch.Generator().manual_seed(seed)
        factors = {}
        for layer, (output_size, input_size) in shapes.items():
            bound = 1 / math.sqrt(input_size)
            lora_a = torch.empty(rank, input_size).uniform_(-bound, bound, generator=generator)
            factors[layer] = lora_a, torch.zeros(output_size, rank)
        return cls(factors)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Return the adapter in `data`, the content of PEFT's `adapter_model.safetensors`."""
        tensors = load(data)
        factors = {}
        for name, lora_a in tensors.items():
            if name.endswith(_LORA_A_SUFFIX):
                stem = name.removesuffix(_LORA_A_SUFFIX)
                factors[stem.removeprefix(_NAME_PREFIX)] = lora_a, tensors[stem + _LORA_B_SUFFIX]
        return cls(factors)

    @property
    def is_trainable(self) -> bool:
        """Whether the factors change at every optimizer step, so that no copy can be cached."""
        lora_a, _ = next(iter(self.factors.values()))
        return lora_a.requires_grad

    def to_bytes(self) -> bytes:
        return save({name: tensor.detach().cpu() for name, tensor in self.state_dict().items()})

    def get_peft_config(self, base_model: str) -> dict[str, Any]:
        """Return the content of PEFT's `adapter_config.json` for the model named `base_model`."""
        lora_a, _ = next(iter(self.factors.values()))
        rank = len(lora_a)
        return {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base_model,
            "r": rank,
            "lora_alpha": rank,  # PEFT scales the update by lora_alpha / r
            "target_modules": sorted(self.factors),
        }

    def state_dict(self) -> dict[str, Tensor]:
        """Return the factors, not copied, under PEFT's tensor names."""
        tensors = {}
        for layer, (lora_a, lora_b) in self.factors.items():
            tensors[_NAME_PREFIX + layer + _LORA_A_SUFFIX] = lora_a
            tensors[_NAME_PREFIX + layer + _LORA_B_SUFFIX] = lora_b
        return tensors

    def copy(self, device: torch.device, *, trainable: bool = False) -> Self:
        """Return a detached copy on `device`, which requires gradients if `trainable`."""

        def copy_tensor(tensor: Tensor) -> Tensor:
            return tensor.detach().to(device, copy=True).requires_grad_(trainable)

        factors = {
            layer: (copy_tensor(lora_a), copy_tensor(lora_b))
            for layer, (lora_a, lora_b) in self.factors.items()
        }
        return type(self)(factors)

    def lerp(self, target: Self | None, weight: float) -> Self:
        """Return the factors interpolated by `weight` toward `target`, or the base model if None.

        `target` must descend from the same initialization, as factors are interpolated separately.
        """
        factors = {}
        for layer, (lora_a, lora_b) in self.factors.items():
            if target is None:
                target_a, target_b = lora_a, torch.zeros_like(lora_b)
            else:
                target_a, target_b = target.factors[layer]
            factors[layer] = (
                lora_a.lerp(target_a.detach(), weight),
                lora_b.lerp(target_b.detach(), weight),
            )
        return type(self)(factors)

    def is_finite(self) -> bool:
        return all(bool(tensor.isfinite().all()) for tensor in self.state_dict().values())
