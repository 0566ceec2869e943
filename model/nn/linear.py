"""A frozen linear layer, with its weight in the fastest formats that fit in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from model.kernels.arrays import as_array, as_tensor
from model.kernels.integer_simd import GROUP_SIZE
from model.kernels.simd import HAS_AVX2, Array
from model.nn.integer_weight import IntegerWeight
from model.precision import supports_onednn_bfloat16

# "fastest": every copy that speeds up some batch size. "single": one unquantized copy.
WeightFormat = Literal["fastest", "single", "int8"]

_PACKING_BATCH_SIZE = 32  # the batch size that oneDNN optimizes the packed layout for
# Quantizing the output head in one piece, in float32, would set the process's peak memory.
_QUANTIZATION_CHUNK_ROWS = 2048
# Up to this many rows, a product is bound by memory bandwidth, and so is faster in int8.
_MAX_INT8_ROWS_VS_DENSE = 32


@dataclass(frozen=True)
class LinearConfig:
    device: torch.device
    dtype: torch.dtype
    weight_format: WeightFormat
    use_kernels: bool  # whether the model runs on the CPU kernels
    for_training: bool
    allow_integers: bool  # False if the operator chose a floating-point precision

    @property
    def is_integer_only(self) -> bool:
        """Whether every product runs on the CPU's integer kernel, with no dense weight stored."""
        is_fast = self.use_kernels and HAS_AVX2
        replaces_float32 = is_fast and self.allow_integers and self.dtype == torch.float32
        return self.device.type == "cpu" and (replaces_float32 or self.weight_format == "int8")

    @property
    def kv_dtype(self) -> torch.dtype:
        """float16 if the kernels would otherwise keep float32: attention is bound by bandwidth."""
        is_reduced = self.is_integer_only and self.use_kernels and self.dtype == torch.float32
        return torch.float16 if is_reduced and HAS_AVX2 else self.dtype


def prepare_linear(weight: Tensor, bias: Tensor | None, config: LinearConfig) -> dict[str, Tensor]:
    """Return the tensors of a `FrozenLinear` for `weight`, [output, input], and `bias`, [output].

    They depend on `config`, except `for_training`, and on the CPU's vector width.
    """

    def quantize(bits: Literal[8, 16]) -> dict[str, Tensor]:
        tensors = vars(IntegerWeight.quantize(weight, bias, bits))
        return {f"int{bits}.{name}": tensor for name, tensor in tensors.items()}

    is_fastest = config.weight_format == "fastest"
    if config.is_integer_only:
        tensors = quantize(8 if config.weight_format == "int8" else 16)
    else:
        # Copied, because a view of the memory-mapped checkpoint would keep the whole file mapped.
        dense = weight.to(config.device, config.dtype, copy=True)
        tensors = _quantize_for_gpu(dense) if config.weight_format == "int8" else {"dense": dense}
        if bias is not None:
            tensors["bias"] = bias.to(dense, copy=True)
    if is_fastest and config.use_kernels and config.allow_integers:
        tensors |= quantize(8)
    return tensors


class FrozenLinear:
    def __init__(self, tensors: Mapping[str, Tensor], config: LinearConfig) -> None:
        """`tensors` is the result of `prepare_linear`, and may be mapped from a file."""
        self._tensors = dict(tensors)
        self._bias = tensors.get("bias")
        self.int8 = _get_integer_weight(tensors, "int8.")
        # The weight of exact products and of training, if there is no dense one.
        self._integer = _get_integer_weight(tensors, "int16.") or self.int8
        if not config.is_integer_only:
            self._integer = None
        self._packed = None
        is_cpu_bfloat16 = config.device.type == "cpu" and config.dtype == torch.bfloat16
        if config.weight_format == "fastest" and is_cpu_bfloat16 and supports_onednn_bfloat16():
            dense = tensors["dense"]
            self._packed = torch.ops.mkldnn._reorder_linear_weight(dense, _PACKING_BATCH_SIZE)
            if not config.for_training:  # the packed layout supports only the forward pass
                del self._tensors["dense"]

    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad:
            outputs: Tensor = _FrozenLinearFunction.apply(inputs, self)
        elif self._integer:
            outputs = self._integer.forward(inputs)
        elif self._packed is None:
            outputs = linear(inputs, self._get_dense_weight(inputs.shape[-1]), self._bias)
        else:
            outputs = torch.ops.mkldnn._linear_pointwise(
                inputs, self._packed, self._bias, "none", [], ""
            )
        return outputs

    def forward_array(self, inputs: Array, *, exact: bool) -> Array:
        """Return [row, output] for `inputs`. Unless `exact`, it uses int8 where that is faster."""
        if self.int8 and not exact and (self._integer or len(inputs) <= _MAX_INT8_ROWS_VS_DENSE):
            return self.int8.forward_array(inputs)
        if self._integer:
            return self._integer.forward_array(inputs)
        return as_array(self(as_tensor(inputs)))

    def backward(self, grad_output: Tensor, input_size: int) -> Tensor:
        """Return the gradient of the inputs, [row, input], for `grad_output`, [row, output]."""
        if self._integer:
            return self._integer.backward(grad_output)
        return grad_output @ self._get_dense_weight(input_size)

    def _get_dense_weight(self, input_size: int) -> Tensor:
        if "gpu_values" in self._tensors:
            groups = self._tensors["gpu_values"] * self._tensors["gpu_scales"]
            return groups.flatten(1)[:, :input_size]
        if "dense" not in self._tensors:
            raise RuntimeError("gradients need a model that was loaded with for_training=True")
        return self._tensors["dense"]


def _get_integer_weight(tensors: Mapping[str, Tensor], prefix: str) -> IntegerWeight | None:
    fields = {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
    return IntegerWeight(**fields) if fields else None


def _quantize_for_gpu(weight: Tensor) -> dict[str, Tensor]:
    """Return int8 values, [output, group, input], and their absmax scales, [output, group, 1]."""
    values, scales = [], []
    for chunk in weight.split(_QUANTIZATION_CHUNK_ROWS):
        groups = pad(chunk, (0, -chunk.shape[1] % GROUP_SIZE)).unflatten(1, (-1, GROUP_SIZE))
        scale = (groups.abs().amax(2, keepdim=True).float() / 127).clamp(min=1e-20).bfloat16()
        values.append((groups / scale.float()).round_().clamp_(-127, 127).to(torch.int8))
        scales.append(scale.to(weight.dtype))
    return {"gpu_values": torch.cat(values), "gpu_scales": torch.cat(scales)}


class _FrozenLinearFunction(torch.autograd.Function):
    """Saves no tensor for the backward pass. Autograd would retain every dequantized weight."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: FrozenLinear) -> Tensor:
        context.layer = layer
        context.input_size = inputs.shape[-1]
        # Detached, because autograd forbids LoRA's in-place update of an output that is a view.
        return layer(inputs.detach()).detach()

    @staticmethod
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor, None]:
        return context.layer.backward(grad_outputs[0], context.input_size), None
