"""Matrix products in int16 arithmetic, which has twice float32's throughput.

Each input row and each output column has one scale, chosen so that the product of their L2 norms
is below 2**31. By the Cauchy-Schwarz inequality a whole dot product then fits in an int32, and the
inner loop needs no float operation. That sum is exact, so it is independent of the batch.

An int8 weight becomes an int16 by one multiplier per `GROUP_SIZE` inputs. A panel is `LANES` output
columns.

    values       [panel, group, input pair, column * 2 + input of the pair], int8 or int16
    multipliers  [panel, group, column], uint8
    scales       [output]
"""

import numpy as np
from numba import prange

from model.kernels.integer_simd import (
    GROUP_SIZE,
    PAIRS_PER_GROUP,
    IntegerVector,
    add_group_products,
    convert_to_float,
    copy_group,
    make_zeros,
    store_integers,
)
from model.kernels.jit import allocating_kernel, kernel, parallel_kernel
from model.kernels.simd import LANES, Array, load, prefetch, reduce_sum, round_nearest, splat, store
from model.kernels.tasks import claim_task, create_task_counters

# Both norms leave a margin for rounding, below 2**15 and 2**16.
MAX_INPUT_NORM = 32_000
MAX_WEIGHT_NORM = 63_000

_LINES_PER_GROUP = GROUP_SIZE * LANES // 64  # cache lines of int8 values
# With more rows than this, expanding an int8 panel once is cheaper than expanding it in each tile.
_MAX_UNBUFFERED_ROWS = 8

Panel = tuple[Array, Array]  # values and multipliers, without the panel axis


@allocating_kernel
def quantize_rows(inputs: Array, max_norm: float) -> tuple[Array, Array]:
    """Return `inputs` as int16 pairs, [row, group, pair], padded by 3 rows, and their scales."""
    row_count, width = inputs.shape
    group_count = -(-width // GROUP_SIZE)
    quantized = np.zeros((row_count + 3, group_count * GROUP_SIZE), np.int16)
    scales = np.empty(row_count, np.float32)
    for row in range(row_count):
        squares = splat(0.0)
        for i in range(0, width, LANES):
            squares += load(inputs, (row, i)) * load(inputs, (row, i))
        # The scale propagates a NaN input, which an integer cannot represent.
        scales[row] = np.sqrt(reduce_sum(squares) + 1e-30) / max_norm
        target = quantized[row]
        inverse_scale = 1 / scales[row]
        for i in range(0, width, LANES):
            store_integers(target, i, round_nearest(load(inputs, (row, i)) * inverse_scale))
    return quantized.view(np.int32).reshape(-1, group_count, PAIRS_PER_GROUP), scales


@kernel
def _multiply_tile(
    sums: tuple[IntegerVector, ...],
    inputs: Array,
    panel: Panel,
    next_lines: Array,
) -> tuple[IntegerVector, ...]:
    """Return `sums` plus the products of the first `len(sums)` rows of `inputs` with `panel`.

    Prefetches `next_lines`, [group, line, byte].
    """
    for group in range(len(panel[0])):
        for line in range(_LINES_PER_GROUP):
            prefetch(next_lines, (group, line, 0))
        sums = add_group_products(sums, inputs, panel, group)
    return sums


@kernel
def _store_tile(
    out: Array, sums: tuple[IntegerVector, ...], row_scales: Array, scales: Array, bias: Array
) -> None:
    for row in range(min(len(sums), len(out))):
        addend = load(bias, (0,)) if len(bias) else load(out, (row, 0))
        products = convert_to_float(sums[row]) * (load(scales, (0,)) * row_scales[row])
        store(out, (row, 0), addend + products)


@kernel
def multiply_panel(
    out: Array,
    quantized: tuple[Array, Array],
    panel: Panel,
    next_lines: Array,
    scales: Array,
    bias: Array,
) -> None:
    """Set the first `LANES` columns of `out` to the product plus `bias`, or add it if empty."""
    inputs, row_scales = quantized
    zeros = make_zeros()
    if len(out) < 3:
        for row in range(len(out)):
            sums_1 = _multiply_tile((zeros,), inputs[row:], panel, next_lines)
            _store_tile(out[row:], sums_1, row_scales[row:], scales, bias)
        return
    tile_count = -(-len(out) // 6)
    row = 0
    for index in range(tile_count):
        # Six rows fill the registers. The last tiles have four, if that leaves less padding.
        if len(out) - row > 4 * (tile_count - index):
            six = zeros, zeros, zeros, zeros, zeros, zeros
            sums_6 = _multiply_tile(six, inputs[row:], panel, next_lines)
            _store_tile(out[row:], sums_6, row_scales[row:], scales, bias)
            row += 6
        else:
            four = zeros, zeros, zeros, zeros
            sums_4 = _multiply_tile(four, inputs[row:], panel, next_lines)
            _store_tile(out[row:], sums_4, row_scales[row:], scales, bias)
            row += 4


@kernel
def _multiply_panels(
    out: Array,
    quantized: tuple[Array, Array],
    weight: tuple[Array, Array, Array, Array],
    lines: Array,
    buffer: Array,
    counters: Array,
    partition: int,
) -> None:
    """Compute the unclaimed panels of `partition`. Unless empty, `buffer` holds each as int16."""
    values, multipliers, scales, bias = weight
    start = len(values) * partition // len(counters)
    end = len(values) * (partition + 1) // len(counters)
    while True:
        index = start + claim_task(counters, partition)
        if index >= end:
            return
        panel = values[index], multipliers[index]
        next_lines = lines[min(index + 1, len(values) - 1)]
        column = index * LANES
        panel_out = out[:, column:]
        if len(buffer):
            for group in range(len(buffer)):
                copy_group(buffer[group], panel, group)
            expanded = buffer, multipliers[index]
            multiply_panel(
                panel_out, quantized, expanded, next_lines, scales[column:], bias[column:]
            )
        else:
            multiply_panel(panel_out, quantized, panel, next_lines, scales[column:], bias[column:])


@allocating_kernel
def _multiply_partitions(
    out: Array,
    quantized: tuple[Array, Array],
    weight: tuple[Array, Array, Array, Array],
    counters: Array,
    thread: np.intp,
) -> None:
    """Compute the partition of `thread`, and then take over what is left of the others."""
    values = weight[0]
    lines = values.view(np.uint8).reshape(*values.shape[:2], _LINES_PER_GROUP, -1)
    is_buffered = values.itemsize == 1 and len(out) > _MAX_UNBUFFERED_ROWS
    buffer = np.empty((values.shape[1] if is_buffered else 0, *values.shape[2:]), np.int16)
    for partition in range(thread, thread + len(counters)):
        _multiply_panels(out, quantized, weight, lines, buffer, counters, partition % len(counters))


@parallel_kernel
def integer_matmul(
    out: Array,
    inputs: Array,
    values: Array,
    multipliers: Array,
    scales: Array,
    bias: Array,
    thread_count: int,
) -> None:
    """Set `out`, [row, output], to the linear layer's output for `inputs`, [row, input]."""
    quantized, row_scales = quantize_rows(inputs, MAX_INPUT_NORM)
    counters = create_task_counters(thread_count)
    for thread in prange(thread_count):
        weight = values, multipliers, scales, bias
        _multiply_partitions(out, (quantized, row_scales), weight, counters, np.intp(thread))
