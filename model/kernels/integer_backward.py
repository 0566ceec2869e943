"""The input gradient of `integer_matmul`: a product with panels that are transposed on the fly."""

import numpy as np
from numba import prange

from model.kernels.integer_matmul import multiply_panel, quantize_rows
from model.kernels.integer_simd import PAIRS_PER_GROUP, copy_group
from model.kernels.jit import allocating_kernel, kernel, parallel_kernel
from model.kernels.simd import LANES, Array

# The gradient is scaled this many outputs at a time, so that a vocabulary's tail is not lost.
BACKWARD_CHUNK_SIZE = 1024


@kernel
def _transpose_panel(
    target: Array, values: Array, multipliers: Array, first_input: np.intp, source: Array
) -> None:
    """Write the weights of `LANES` inputs to `target` as a panel whose inputs are the outputs.

    `target` is [pair, column * 2], and `source` is scratch memory for one group.
    """
    group, first_pair = divmod(first_input // 2, PAIRS_PER_GROUP)
    for index in range(len(values)):
        panel = values[index], multipliers[index]
        copy_group(source, panel, group)
        block = source[first_pair:]
        target_block = target[index * (LANES // 2) :]
        for pair in range(LANES // 2):
            for column_pair in range(LANES // 2):
                target_block[column_pair, 4 * pair] = block[pair, 4 * column_pair]
                target_block[column_pair, 4 * pair + 1] = block[pair, 4 * column_pair + 2]
                target_block[column_pair, 4 * pair + 2] = block[pair, 4 * column_pair + 1]
                target_block[column_pair, 4 * pair + 3] = block[pair, 4 * column_pair + 3]


@allocating_kernel
def _backpropagate_panel(
    out: Array, quantized: tuple[Array, Array], values: Array, multipliers: Array, column: np.intp
) -> None:
    buffer = np.zeros((quantized[0].shape[1], PAIRS_PER_GROUP, 2 * LANES), np.int16)
    scratch = np.empty(buffer.shape[1:], np.int16)
    _transpose_panel(buffer.reshape(-1, 2 * LANES), values, multipliers, column, scratch)
    no_lines = np.empty((0, 0, 0), np.uint8)
    ones = np.ones(LANES, np.float32)
    multiply_panel(out[:, column:], quantized, (buffer, multipliers[0]), no_lines, ones, ones[:0])


@parallel_kernel
def add_input_gradient(
    out: Array, scaled_grad: Array, values: Array, multipliers: Array, max_norm: float
) -> None:
    """Add `scaled_grad @ weight` to `out`, [row, input], for some panels of a weight.

    `scaled_grad` is those outputs' gradient times their scales. Its rows are quantized to
    `max_norm`, whose product with the norm of any input's integer weights must be below 2**31.
    """
    quantized, row_scales = quantize_rows(scaled_grad, max_norm)
    for panel in prange(out.shape[1] // LANES):
        column = np.intp(panel) * LANES
        _backpropagate_panel(out, (quantized, row_scales), values, multipliers, column)
