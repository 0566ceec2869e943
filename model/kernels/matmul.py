"""Small matrix products, and the LoRA update.

A left operand has a multiple of `TILE_ROWS` rows. A panel is `LANES` output columns.
"""

import numpy as np
from numba import prange

from model.kernels.jit import kernel, parallel_kernel
from model.kernels.simd import (
    LANES,
    Array,
    load,
    prefetch,
    reduce_sum,
    splat,
    store,
)

TILE_ROWS = 4  # rows whose accumulators fit in the registers together

# The factors of fused layers: lora_a as [layer * rank, input], lora_b as [panel, rank, column],
# and each panel's first row of lora_a.
LoraArrays = tuple[Array, Array, Array]


@kernel
def _add_panel_matmul(out: Array, left: Array, right: Array, next_right: Array) -> None:
    """Compute `out += left @ right` for the first `LANES` columns.

    Prefetches `next_right`, a later call's operand, which the hardware would fetch too late.
    """
    for row in range(0, len(out), TILE_ROWS):
        sums_0 = sums_1 = sums_2 = sums_3 = splat(0.0)
        for k in range(left.shape[1]):
            prefetch(next_right, (k, 0))
            right_row = load(right, (k, 0))
            sums_0 += left[row, k] * right_row
            sums_1 += left[row + 1, k] * right_row
            sums_2 += left[row + 2, k] * right_row
            sums_3 += left[row + 3, k] * right_row
        for offset, sums in enumerate((sums_0, sums_1, sums_2, sums_3)):
            store(out, (row + offset, 0), load(out, (row + offset, 0)) + sums)


@kernel
def add_matmul(out: Array, left: Array, right: Array, next_right: Array) -> None:
    """Compute `out += left @ right`, and prefetch `next_right`."""
    for column in range(0, out.shape[1], LANES):
        _add_panel_matmul(out[:, column:], left, right[:, column:], next_right[:, column:])


@kernel
def copy_rows(target: Array, source: Array) -> None:
    """Copy the rows of `source` to `target`, converting between float formats."""
    for row in range(len(source)):
        for column in range(0, target.shape[1], LANES):
            store(target, (row, column), load(source, (row, column)))


@kernel
def _add_lora_row(out: Array, inputs: Array, factors: LoraArrays, projected: Array) -> None:
    """Add the update of one token. `projected`, [layer * rank], is scratch memory."""
    lora_a, lora_b, first_ranks = factors
    for rank in range(len(lora_a)):
        # Two accumulators hide the latency of the addition.
        sums = other_sums = splat(0.0)
        for k in range(0, len(inputs), LANES):
            sums, other_sums = other_sums, sums + load(inputs, (k,)) * load(lora_a, (rank, k))
        projected[rank] = reduce_sum(sums + other_sums)
    for panel in range(len(lora_b)):
        sums = load(out, (panel * LANES,))
        first_rank = np.uintp(first_ranks[panel])  # unsigned, so that indexing has no branch
        for rank in range(lora_b.shape[1]):
            sums += projected[first_rank + np.uintp(rank)] * load(lora_b, (panel, rank, 0))
        store(out, (panel * LANES,), sums)


@parallel_kernel
def add_lora(out: Array, inputs: Array, factors: LoraArrays, token_mask: Array) -> None:
    """Add the LoRA update of `inputs`, [token, input], to `out`, [token, output].

    `token_mask`, [token], is true for the tokens that use this adapter.
    """
    # A cache line apart, so that threads share none.
    projected = np.empty((len(inputs), len(factors[0]) + 16), np.float32)
    if len(inputs) == 1:
        if token_mask[0]:
            _add_lora_row(out[0], inputs[0], factors, projected[0])
        return
    for token in prange(len(inputs)):
        if token_mask[token]:
            _add_lora_row(out[token], inputs[token], factors, projected[token])
