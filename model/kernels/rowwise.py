"""The per-token operations of a layer: RMSNorm, residual addition, SwiGLU, softmax and RoPE."""

import numpy as np

from model.kernels.jit import allocating_kernel, kernel
from model.kernels.matmul import copy_rows
from model.kernels.simd import (
    LANES,
    Array,
    exp,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    store,
)


@kernel
def _compute_inverse_rms(inputs: Array, row: int, epsilon: float) -> float:
    squares = splat(0.0)
    for i in range(0, inputs.shape[1], LANES):
        squares += load(inputs, (row, i)) * load(inputs, (row, i))
    return float(1 / np.sqrt(reduce_sum(squares) / inputs.shape[1] + epsilon))


@kernel
def rms_norm(out: Array, inputs: Array, weight: Array, epsilon: float) -> None:
    """Set `out` to the RMSNorm of `inputs`. Both are [token, hidden]."""
    for row in range(len(inputs)):
        inverse_rms = _compute_inverse_rms(inputs, row, epsilon)
        for i in range(0, inputs.shape[1], LANES):
            store(out, (row, i), load(inputs, (row, i)) * inverse_rms * load(weight, (i,)))


@kernel
def rms_norm_backward(
    out: Array, grad_output: Array, inputs: Array, weight: Array, epsilon: float
) -> None:
    """Set `out` to the gradient of `rms_norm` with respect to `inputs`."""
    width = inputs.shape[1]
    for row in range(len(inputs)):
        inverse_rms = _compute_inverse_rms(inputs, row, epsilon)
        sums = splat(0.0)
        for i in range(0, width, LANES):
            sums += load(grad_output, (row, i)) * load(weight, (i,)) * load(inputs, (row, i))
        projection = reduce_sum(sums) * inverse_rms**2 / width
        for i in range(0, width, LANES):
            weighted = load(grad_output, (row, i)) * load(weight, (i,))
            store(out, (row, i), (weighted - load(inputs, (row, i)) * projection) * inverse_rms)


@kernel
def add_residual(hidden: Array, update: Array) -> None:
    """Compute `hidden += update`. Both are [token, hidden]."""
    for row in range(len(hidden)):
        for i in range(0, hidden.shape[1], LANES):
            store(hidden, (row, i), load(hidden, (row, i)) + load(update, (row, i)))


@kernel
def silu_and_mul(out: Array, gate_up: Array) -> None:
    """Set `out`, [token, width], to `silu(gate) * up`. `gate_up` is [token, 2 * width]."""
    width = out.shape[1]
    for row in range(len(out)):
        for i in range(0, width, LANES):
            gate = load(gate_up, (row, i))
            up = load(gate_up, (row, width + i))
            store(out, (row, i), gate * up / (1.0 + exp(0.0 - gate)))


@kernel
def silu_and_mul_backward(out: Array, grad_output: Array, gate_up: Array) -> None:
    """Set `out` to the gradient of `silu_and_mul` with respect to `gate_up`."""
    width = grad_output.shape[1]
    for row in range(len(out)):
        for i in range(0, width, LANES):
            gate = load(gate_up, (row, i))
            up = load(gate_up, (row, width + i))
            sigmoid = 1.0 / (1.0 + exp(0.0 - gate))
            scaled_grad = load(grad_output, (row, i)) * sigmoid
            store(out, (row, i), scaled_grad * up * (1.0 + gate * (1.0 - sigmoid)))
            store(out, (row, width + i), scaled_grad * gate)


@kernel
def apply_softmax(scores: Array, length: int, scale: float) -> None:
    """Set `scores` to the softmax of `scale` times its first `length` values, then about 0."""
    for i in range(length, len(scores)):
        scores[i] = -np.inf
    maxima = splat(-np.inf)
    for i in range(0, len(scores), LANES):
        maxima = maximum(maxima, load(scores, (i,)))
    max_score = reduce_max(maxima)
    sums = splat(0.0)
    for i in range(0, len(scores), LANES):
        exponentials = exp((load(scores, (i,)) - max_score) * scale)
        store(scores, (i,), exponentials)
        sums += exponentials
    inverse_sum = 1 / reduce_sum(sums)
    for i in range(0, len(scores), LANES):
        store(scores, (i,), load(scores, (i,)) * inverse_sum)


@allocating_kernel
def apply_rotary(
    qkv: Array, head_count: int, cos: Array, sin: Array, norm_weights: Array, epsilon: float
) -> None:
    """Apply RoPE in place to the first `head_count` heads of `qkv`, [token, head, head size].

    `cos` and `sin` are [token, head size], with the first half of `sin` negated. Unless
    `norm_weights`, [head, head size], is empty, RMSNorm is applied to each head first.
    """
    head_size = qkv.shape[2]
    heads = np.empty((head_count, head_size), np.float32)
    # Holds a head twice, so that a load from the middle swaps its halves.
    repeated = np.empty(2 * head_size, np.float32)
    for token in range(len(qkv)):
        copy_rows(heads, qkv[token, :head_count])
        for head in range(len(heads)):
            if len(norm_weights):
                head_row = heads[head : head + 1]
                rms_norm(head_row, head_row, norm_weights[head], epsilon)
            for i in range(0, head_size, LANES):
                store(repeated, (i,), load(heads, (head, i)))
                store(repeated, (head_size + i,), load(heads, (head, i)))
            for i in range(0, head_size, LANES):
                sin_term = load(repeated, (head_size // 2 + i,)) * load(sin, (token, i))
                cos_term = load(repeated, (i,)) * load(cos, (token, i))
                store(qkv, (token, head, i), cos_term + sin_term)
