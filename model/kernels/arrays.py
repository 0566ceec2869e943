"""Zero-copy conversion between tensors and the kernels' arrays, and an autograd wrapper."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from model.kernels.simd import Array

_ARRAY_DTYPES = {torch.bfloat16: torch.int16, torch.float16: torch.uint16}


def as_array(tensor: Tensor) -> Array:
    """Return a view of the CPU `tensor`, with bfloat16 as int16 and float16 as uint16."""
    return tensor.detach().view(_ARRAY_DTYPES.get(tensor.dtype, tensor.dtype)).numpy()


def as_tensor(array: Array) -> Tensor:
    """Return a view of `array`, with int16 reinterpreted as bfloat16."""
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if array.dtype == np.int16 else tensor


def apply_with_gradient(
    inputs: Tensor, forward: Callable[[Array], Array], backward: Callable[[Array, Array], Array]
) -> Tensor:
    """Return `forward(inputs)`, whose input gradient is `backward(grad_output, inputs)`."""
    result: Tensor = _KernelFunction.apply(inputs, forward, backward)
    return result


class _KernelFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, forward: Any, backward: Any) -> Tensor:
        context.backward_kernel = backward
        context.save_for_backward(inputs)
        return as_tensor(forward(as_array(inputs)))

    @staticmethod
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor, None, None]:
        grad_output = as_array(grad_outputs[0].contiguous())
        inputs = as_array(context.saved_tensors[0])
        return as_tensor(context.backward_kernel(grad_output, inputs)), None, None
