"""The operations of a BERT layer other than its projections, on float32 arrays.

On a short text, PyTorch's overhead for these is half of what the projections cost.
"""

import numpy as np
from numba import prange

from model.kernels.jit import allocating_kernel, kernel, parallel_kernel
from model.kernels.matmul import TILE_ROWS, add_matmul, copy_rows
from model.kernels.rowwise import apply_softmax
from model.kernels.simd import (
    LANES,
    Array,
    exp,
    load,
    maximum,
    reduce_sum,
    splat,
    store,
)

# Abramowitz and Stegun 7.1.26: erfc(z) = t * polynomial(t) * exp(-z^2), with t = 1 / (1 + p * z).
_ERFC_P = 0.3275911
_ERFC_COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


@kernel
def add_and_normalize(
    states: Array, residual: Array, weight: Array, bias: Array, epsilon: float
) -> None:
    """Set `states`, [token, hidden], to the LayerNorm of `states + residual`."""
    width = states.shape[1]
    for row in range(len(states)):
        sums = squares = splat(0.0)
        for i in range(0, width, LANES):
            values = load(states, (row, i)) + load(residual, (row, i))
            store(states, (row, i), values)
            sums += values
        mean = reduce_sum(sums) / width
        for i in range(0, width, LANES):
            centered = load(states, (row, i)) - mean
            squares += centered * centered
        scale = 1 / np.sqrt(reduce_sum(squares) / width + epsilon)
        for i in range(0, width, LANES):
            normalized = (load(states, (row, i)) - mean) * scale
            store(states, (row, i), normalized * load(weight, (i,)) + load(bias, (i,)))


@kernel
def _apply_gelu_to_row(values: Array) -> None:
    for i in range(0, len(values), LANES):
        inputs = load(values, (i,))
        magnitude = maximum(0.0 - inputs, inputs)
        t = 1.0 / (1.0 + magnitude * (_ERFC_P / 2**0.5))
        series = splat(0.0)
        for coefficient in _ERFC_COEFFICIENTS:
            series = (series + coefficient) * t
        erfc = series * exp(inputs * inputs * -0.5)
        store(values, (i,), maximum(0.0, inputs) - magnitude * erfc * 0.5)


@parallel_kernel
def apply_gelu(states: Array) -> None:
    """Apply GELU in place to `states`, [token, width]."""
    for row in prange(len(states)):
        _apply_gelu_to_row(states[row])


@allocating_kernel
def _attend_head(out: Array, qkv: Array) -> None:
    """`qkv` is [token, query/key/value, head size]. `out` has a row per query that is needed."""
    length, _, head_size = qkv.shape
    row_count = -(-len(out) // TILE_ROWS) * TILE_ROWS
    padded_length = -(-length // LANES) * LANES
    queries = np.zeros((row_count, head_size), np.float32)
    keys = np.zeros((head_size, padded_length), np.float32)
    values = np.zeros((padded_length, head_size), np.float32)
    copy_rows(queries, qkv[: len(out), 0])
    copy_rows(values, qkv[:, 2])
    for token in range(length):
        for i in range(head_size):
            keys[i, token] = qkv[token, 1, i]
    scores = np.zeros((row_count, padded_length), np.float32)
    add_matmul(scores, queries, keys, keys)
    for row in range(len(out)):
        apply_softmax(scores[row], length, head_size**-0.5)
    context = np.zeros((row_count, head_size), np.float32)
    add_matmul(context, scores, values, values)
    copy_rows(out, context[: len(out)])


@parallel_kernel
def attend(out: Array, qkv: Array, offsets: Array, out_offsets: Array) -> None:
    """Set `out`, [query, head, head size], to the self-attention within each sequence of `qkv`.

    `qkv` is [token, query/key/value, head, head size]. `offsets` and `out_offsets`, [sequence + 1],
    delimit each sequence's rows in `qkv` and `out`. Its first tokens are its queries.
    """
    for head in prange(out.shape[1]):
        for i in range(len(offsets) - 1):
            queries = slice(out_offsets[i], out_offsets[i + 1])
            _attend_head(out[queries, head], qkv[offsets[i] : offsets[i + 1], :, head])
