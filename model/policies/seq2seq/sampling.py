"""Samples the tokens of rollouts. On a CPU, one kernel replaces the softmax and the CDF search."""

import numpy as np
import torch
from torch import Tensor

from model.engine.sampler import sample_inverse_cdf
from model.kernels.jit import allocating_kernel, kernel
from model.kernels.rowwise import apply_softmax
from model.kernels.simd import LANES, Array, load, reduce_sum


def sample_token_ids(logits: Tensor) -> Tensor:
    """Return one token id for each row of `logits`, [row, vocabulary].

    Raises `FloatingPointError` if `logits` is not finite.
    """
    if not logits.is_cpu:
        uniforms = torch.rand(len(logits), 1, device=logits.device)
        return sample_inverse_cdf(logits.softmax(-1), uniforms)[:, 0]
    if not logits.sum().isfinite():
        raise FloatingPointError("the model's logits are not finite")
    # `exp` gives a masked token 2**-60, which a float32 uniform number of 0 would select.
    uniforms = torch.rand(len(logits), dtype=torch.float64)
    return torch.from_numpy(_sample_rows(logits.float().numpy(), uniforms.numpy()))


@allocating_kernel
def _sample_rows(logits: Array, uniforms: Array) -> Array:
    """Return the index at which each row's CDF exceeds its uniform number: by block, then lane."""
    row_count, vocabulary_size = logits.shape
    block_count = -(-vocabulary_size // LANES)
    weights = np.empty(block_count * LANES, np.float32)
    block_weights = np.empty(block_count, np.float32)
    token_ids = np.empty(row_count, np.int64)
    for row in range(row_count):
        for index in range(vocabulary_size):
            weights[index] = logits[row, index]
        apply_softmax(weights, vocabulary_size, 1.0)
        for block in range(block_count):
            block_weights[block] = reduce_sum(load(weights, (block * LANES,)))
        block, block_uniform = _search_cdf(block_weights, uniforms[row])
        start = block * LANES
        lane, _ = _search_cdf(weights[start : min(start + LANES, vocabulary_size)], block_uniform)
        token_ids[row] = start + lane
    return token_ids


@kernel
def _search_cdf(weights: Array, uniform: float) -> tuple[int, float]:
    """Return the sampled index of `weights`, and the relative position in its bin."""
    total = 0.0
    for weight in weights:
        total += weight
    remainder = uniform * total
    index = 0
    while index < len(weights) - 1 and remainder >= weights[index]:
        remainder -= weights[index]
        index += 1
    return index, remainder / weights[index]
