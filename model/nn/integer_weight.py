"""A linear layer's weight as 8-bit or 16-bit integers, for the CPU's integer matrix product."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from model.kernels.arrays import as_array, as_tensor
from model.kernels.integer_backward import BACKWARD_CHUNK_SIZE, add_input_gradient
from model.kernels.integer_matmul import MAX_INPUT_NORM, MAX_WEIGHT_NORM, integer_matmul
from model.kernels.integer_simd import GROUP_SIZE
from model.kernels.simd import LANES, Array

# Prepared files must be keyed by this, since the layout depends on the CPU.
LAYOUT_NAME = f"panel{LANES}"

_MAX_MAGNITUDE = 32_000  # keeps 127 times a rounded-up multiplier within int16
_MAX_SUM = 0.97 * 2**31  # with a margin for rounding the gradient


@dataclass(frozen=True, eq=False)
class IntegerWeight:
    """Zero-padded to whole panels and groups; see `model.kernels.integer_matmul` for the layout."""

    values: Tensor
    multipliers: Tensor
    scales: Tensor
    bias: Tensor
    shape: Tensor  # (output size, input size) before padding
    max_gradient_norms: Tensor  # [chunk of `BACKWARD_CHUNK_SIZE` outputs]

    @classmethod
    def quantize(cls, weight: Tensor, bias: Tensor | None, bits: Literal[8, 16] = 8) -> Self:
        """Return `weight`, [output, input], and `bias`, [output], in the kernel's layout."""
        output_size, input_size = weight.shape
        # In chunks, because the output head in float32 would set the process's peak memory.
        chunks = (_quantize_chunk(chunk, bits) for chunk in weight.split(BACKWARD_CHUNK_SIZE))
        values, multipliers, scales, norms = map(torch.cat, zip(*chunks, strict=True))
        padded_bias = torch.zeros(len(scales))
        if bias is not None:
            padded_bias[:output_size] = bias
        shape = torch.tensor([output_size, input_size])
        return cls(values, multipliers, scales, padded_bias, shape, norms)

    def forward_array(self, inputs: Array) -> Array:
        """Return [row, output] for the contiguous `inputs`, [row, input]."""
        output_size, input_size = self._sizes
        if input_size % LANES:
            inputs = np.pad(inputs, ((0, 0), (0, -input_size % LANES)))
        values, multipliers, scales, bias = self.arrays
        out = np.empty((len(inputs), len(bias)), inputs.dtype)
        integer_matmul(out, inputs, values, multipliers, scales, bias, torch.get_num_threads())
        return out if output_size == len(bias) else np.ascontiguousarray(out[:, :output_size])

    def forward(self, inputs: Tensor) -> Tensor:
        """Return [..., output] for `inputs`, [..., input], in float32 or bfloat16."""
        rows = inputs.reshape(-1, inputs.shape[-1]).contiguous()
        outputs = as_tensor(self.forward_array(as_array(rows)))
        return outputs.view(*inputs.shape[:-1], outputs.shape[1])

    def backward(self, grad_output: Tensor) -> Tensor:
        """Return the gradient of `forward`'s inputs, [row, input]."""
        values, multipliers = self.arrays[:2]
        out = np.zeros((len(grad_output), values.shape[1] * GROUP_SIZE), np.float32)
        for index, grad in enumerate(grad_output.split(BACKWARD_CHUNK_SIZE, 1)):
            start = index * BACKWARD_CHUNK_SIZE
            panels = slice(start // LANES, (start + BACKWARD_CHUNK_SIZE) // LANES)
            scaled_grad = grad * self.scales[start : start + grad.shape[1]]
            if padding := -grad.shape[1] % LANES:
                scaled_grad = pad(scaled_grad, (0, padding))
            max_norm = self.max_gradient_norms[index].item()
            scaled_rows = as_array(scaled_grad.contiguous())
            add_input_gradient(out, scaled_rows, values[panels], multipliers[panels], max_norm)
        return as_tensor(out)[:, : self._sizes[1]].to(grad_output.dtype)

    @cached_property
    def _sizes(self) -> list[int]:
        return self.shape.tolist()

    @cached_property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        values, multipliers = as_array(self.values), as_array(self.multipliers)
        return values, multipliers, as_array(self.scales), as_array(self.bias)


def _quantize_chunk(weight: Tensor, bits: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the values, multipliers, scales and maximum gradient norm of some outputs."""
    padded = pad(weight.float(), (0, -weight.shape[1] % GROUP_SIZE, 0, -len(weight) % LANES))
    scales = torch.maximum(
        padded.norm(dim=1) / MAX_WEIGHT_NORM, padded.abs().amax(1) / _MAX_MAGNITUDE
    ).clamp_(min=1e-20)
    groups = (padded / scales[:, None]).unflatten(1, (-1, GROUP_SIZE))
    multipliers = torch.ones(*groups.shape[:2], 1)
    if bits == 8:
        multipliers = (groups.abs().amax(2, keepdim=True) / 127).ceil_().clamp_(min=1)
    values = groups.div_(multipliers).round_()
    max_input_norm = (values * multipliers).square_().sum(0).amax().sqrt()
    max_gradient_norm = (_MAX_SUM / max_input_norm).clamp(max=MAX_INPUT_NORM)
    integers = values.to(torch.int8 if bits == 8 else torch.int16)
    # [panel, column, group, pair, input of the pair]
    pairs = integers.unflatten(2, (-1, 2)).unflatten(0, (-1, LANES))
    return (
        pairs.permute(0, 2, 3, 1, 4).flatten(3).contiguous(),
        multipliers[..., 0].to(torch.uint8).unflatten(0, (-1, LANES)).mT.contiguous(),
        scales,
        max_gradient_norm[None],
    )
