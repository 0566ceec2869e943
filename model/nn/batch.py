"""The input of one forward pass: the tokens of many sequences, concatenated."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from model.kernels.simd import Array
from model.nn.lora import LoraAdapter


class Attention(Protocol):
    """Maps `qkv`, [token, query + key + value heads, size], to [token, query heads, size].

    It is the only part of the model that knows the boundaries between sequences.
    """

    def attend_tensors(self, layer: int, qkv: Tensor) -> Tensor: ...

    def attend_arrays(self, layer: int, qkv: Array) -> Array: ...


@dataclass(frozen=True)
class Batch:
    token_ids: Tensor  # [token]
    positions: Tensor  # [token]
    adapters: list[LoraAdapter | None]  # without duplicates
    attention: Attention
    logit_indices: Tensor  # the tokens to compute logits for
    exact: bool = True  # if False, the int8 copy of the weights is used where it is faster
    adapter_indices: Tensor | None = None  # [token], into `adapters`; optional for one adapter


def to_padded_tensor(values: list[int], device: torch.device, dtype: torch.dtype) -> Tensor:
    """Return `values`, zero-padded to one of a few lengths if the model's `dtype` is bfloat16.

    oneDNN, which multiplies bfloat16 on a CPU, caches a kernel per shape.
    """
    length = len(values)
    if length == 1 or dtype != torch.bfloat16:
        multiple = 1
    elif length <= 32:
        multiple = 4
    elif length <= 256:
        multiple = 16
    else:
        multiple = 64
    return torch.tensor(values + [0] * (-length % multiple), device=device)
