"""The operations of a Llama layer, in three implementations.

`TensorOperations` runs on any device. `ArrayOperations` runs inference on the CPU kernels, with far
fewer calls and copies. `TrainingOperations` uses the kernels that have a backward pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from model.kernels import matmul, rowwise
from model.kernels.arrays import apply_with_gradient, as_array, as_tensor
from model.kernels.decoder import DecoderLayer
from model.kernels.simd import LANES, Array
from model.nn.batch import Batch
from model.nn.linear import FrozenLinear


@dataclass(frozen=True, eq=False)
class Projection:
    """Linear layers with the same input, fused into one."""

    names: tuple[str, ...]  # of the LoRA targets, in output order; empty if it is never adapted
    base: FrozenLinear


@dataclass(frozen=True)
class FusedLora:
    """An adapter's factors for one projection. Merging them into bfloat16 would round them away."""

    lora_as: Sequence[Tensor]  # [rank, input] for each fused layer
    lora_bs: Sequence[Tensor]  # [output, rank] for each fused layer
    dtype: torch.dtype

    @cached_property
    def tensors(self) -> tuple[Tensor, Tensor]:
        """The factors as [input, layer * rank] and block-diagonal [layer * rank, output]."""
        lora_a = torch.cat(list(self.lora_as)).T
        lora_b = torch.block_diag(*(factor.T for factor in self.lora_bs))
        return lora_a.to(self.dtype), lora_b.to(self.dtype)

    @cached_property
    def arrays(self) -> matmul.LoraArrays:
        return self.build_arrays(self.dtype)

    def build_arrays(self, dtype: torch.dtype) -> matmul.LoraArrays:
        lora_a = torch.cat(list(self.lora_as)).to(dtype)
        lora_b = torch.cat(list(self.lora_bs)).to(dtype)
        panel_counts = [len(factor) // LANES for factor in self.lora_bs]
        panel_layers = np.repeat(range(len(self.lora_bs)), panel_counts)
        panels = lora_b.unflatten(0, (-1, LANES)).mT.contiguous()
        return as_array(lora_a), as_array(panels), panel_layers * lora_b.shape[1]


FusedAdapter = dict[Projection, FusedLora]
Layer = DecoderLayer[Tensor, Projection]


@dataclass(frozen=True)
class ForwardContext:
    """The values that all layers of one forward pass share."""

    batch: Batch
    # Each adapter with a mask of its tokens, [token], or with None if it applies to all of them.
    adapters: list[tuple[FusedAdapter, Tensor | None]]
    cos: Tensor  # [token, head size]
    sin: Tensor  # [token, head size], with the first half negated, so that RoPE needs only a roll
    rotary_head_count: int  # query heads plus key heads
    epsilon: float
    dtype: torch.dtype


class Operations[Values](Protocol):
    """Activations of type `Values` are [token, feature] unless stated otherwise."""

    def from_tensor(self, tensor: Tensor) -> Values: ...

    def to_tensor(self, values: Values) -> Tensor: ...

    def rms_norm(self, hidden: Values, weight: Tensor) -> Values: ...

    def apply_projection(self, projection: Projection, inputs: Values) -> Values: ...

    def apply_rotary(self, qkv: Values, qk_norm: Tensor) -> Values:
        """Return [token, head, head size], after RMSNorm with `qk_norm`, unless empty, and RoPE."""

    def apply_attention(self, layer: int, qkv: Values) -> Values: ...

    def silu_and_mul(self, gate_up: Values) -> Values: ...

    def add_residual(self, hidden: Values, update: Values) -> Values: ...


class TensorOperations:
    def __init__(self, context: ForwardContext) -> None:
        self._context = context

    def from_tensor(self, tensor: Tensor) -> Tensor:
        return tensor

    def to_tensor(self, values: Tensor) -> Tensor:
        return values

    def rms_norm(self, hidden: Tensor, weight: Tensor) -> Tensor:
        normalized = functional.rms_norm(hidden, weight.shape, weight, self._context.epsilon)
        return normalized.to(self._context.dtype)

    def apply_projection(self, projection: Projection, inputs: Tensor) -> Tensor:
        outputs = projection.base(inputs)
        if projection.names:
            for adapter, token_mask in self._context.adapters:
                lora_a, lora_b = adapter[projection].tensors
                projected = inputs @ lora_a
                if token_mask is not None:
                    projected = projected * token_mask[:, None]
                outputs.addmm_(projected, lora_b)
        return outputs

    def apply_rotary(self, qkv: Tensor, qk_norm: Tensor) -> Tensor:
        context = self._context
        head_size = context.cos.shape[1]
        qk, values = qkv.unflatten(1, (-1, head_size)).split(context.rotary_head_count, 1)
        if len(qk_norm):
            qk = functional.rms_norm(qk.float(), [head_size], eps=context.epsilon) * qk_norm
        swapped = qk.roll(head_size // 2, -1)
        rotated = torch.addcmul(qk * context.cos[:, None], swapped, context.sin[:, None])
        return torch.cat([rotated.to(values.dtype), values], 1)

    def apply_attention(self, layer: int, qkv: Tensor) -> Tensor:
        return self._context.batch.attention.attend_tensors(layer, qkv).flatten(1)

    def silu_and_mul(self, gate_up: Tensor) -> Tensor:
        gate, up = gate_up.chunk(2, -1)
        return functional.silu(gate) * up

    def add_residual(self, hidden: Tensor, update: Tensor) -> Tensor:
        return hidden + update


class ArrayOperations:
    """`apply_rotary` and `add_residual` overwrite their first argument."""

    def __init__(self, context: ForwardContext) -> None:
        self._context = context
        self._dtype = np.int16 if context.dtype == torch.bfloat16 else np.float32
        self._cos = context.cos.numpy()
        self._sin = context.sin.numpy()
        all_tokens = np.ones(len(context.cos), np.bool)
        self._adapters = [
            (adapter, all_tokens if token_mask is None else token_mask.numpy())
            for adapter, token_mask in context.adapters
        ]

    def from_tensor(self, tensor: Tensor) -> Array:
        return as_array(tensor)

    def to_tensor(self, values: Array) -> Tensor:
        return as_tensor(values)

    def rms_norm(self, hidden: Array, weight: Tensor) -> Array:
        out = np.empty(hidden.shape, self._dtype)
        rowwise.rms_norm(out, hidden, weight.numpy(), self._context.epsilon)
        return out

    def apply_projection(self, projection: Projection, inputs: Array) -> Array:
        outputs = projection.base.forward_array(inputs, exact=self._context.batch.exact)
        if projection.names:
            for adapter, token_mask in self._adapters:
                matmul.add_lora(outputs, inputs, adapter[projection].arrays, token_mask)
        return outputs

    def apply_rotary(self, qkv: Array, qk_norm: Tensor) -> Array:
        context = self._context
        heads = qkv.reshape(len(qkv), -1, self._cos.shape[1])
        rowwise.apply_rotary(
            heads, context.rotary_head_count, self._cos, self._sin, qk_norm.numpy(), context.epsilon
        )
        return heads

    def apply_attention(self, layer: int, qkv: Array) -> Array:
        return self._context.batch.attention.attend_arrays(layer, qkv).reshape(len(qkv), -1)

    def silu_and_mul(self, gate_up: Array) -> Array:
        out = np.empty((len(gate_up), gate_up.shape[1] // 2), self._dtype)
        rowwise.silu_and_mul(out, gate_up)
        return out

    def add_residual(self, hidden: Array, update: Array) -> Array:
        rowwise.add_residual(hidden, update)
        return hidden


class TrainingOperations(TensorOperations):
    def __init__(self, context: ForwardContext) -> None:
        super().__init__(context)
        self._kernels = ArrayOperations(context)
        # The gradient of a rotation is the inverse rotation.
        self._inverse_kernels = ArrayOperations(replace(context, sin=-context.sin))

    def rms_norm(self, hidden: Tensor, weight: Tensor) -> Tensor:
        def forward(inputs: Array) -> Array:
            return self._kernels.rms_norm(inputs, weight)

        def backward(grad_output: Array, inputs: Array) -> Array:
            out = np.empty_like(inputs)
            epsilon = self._context.epsilon
            rowwise.rms_norm_backward(out, grad_output, inputs, weight.numpy(), epsilon)
            return out

        return apply_with_gradient(hidden, forward, backward)

    def apply_rotary(self, qkv: Tensor, qk_norm: Tensor) -> Tensor:
        if len(qk_norm):
            return super().apply_rotary(qkv, qk_norm)

        def forward(inputs: Array) -> Array:
            return self._kernels.apply_rotary(inputs.copy(), qk_norm)

        def backward(grad_output: Array, inputs: Array) -> Array:
            grad_heads = self._inverse_kernels.apply_rotary(grad_output.copy(), qk_norm)
            return grad_heads.reshape(inputs.shape)

        return apply_with_gradient(qkv, forward, backward)

    def silu_and_mul(self, gate_up: Tensor) -> Tensor:
        def backward(grad_output: Array, inputs: Array) -> Array:
            out = np.empty_like(inputs)
            rowwise.silu_and_mul_backward(out, grad_output, inputs)
            return out

        return apply_with_gradient(gate_up, self._kernels.silu_and_mul, backward)
