"""Causal attention over a paged KV cache, and its gradient.

A block holds `BLOCK_SIZE` tokens. So that both matrix products load whole vectors, the two caches
have different layouts:

    key_cache    [block, layer, kv head, head size, token]
    value_cache  [block, layer, kv head, token, head size]

`spans` is [sequence, 3]: the batch index of a sequence's first new token, that token's position,
and the number of new tokens. `block_table` is [sequence, block].
"""

import numpy as np
from numba import prange
from numba.extending import register_jitable

from model.kernels.jit import allocating_kernel, kernel, parallel_kernel
from model.kernels.matmul import TILE_ROWS, add_matmul, copy_rows
from model.kernels.rowwise import apply_softmax
from model.kernels.simd import LANES, Array, load, prefetch, reduce_sum, splat, store
from model.kernels.tasks import claim_task, create_task_counters

BLOCK_SIZE = 32  # tokens
_QUERY_TILE_TOKENS = 8  # query tokens that share one read of a block

# The batch indices of the tokens to write, their cache slots, the spans and the block table.
TokenLayout = tuple[Array, Array, Array, Array]


@allocating_kernel
def _write_token(
    key_block: Array, value_block: Array, offset: int, heads: Array, first_heads: tuple[int, int]
) -> None:
    """Copy one token's keys and values from `heads`, [head, head size], to `offset` in a block."""
    head_count, head_size = key_block.shape[:2]
    first_key, first_value = first_heads
    for head in range(head_count):
        for i in range(head_size):
            prefetch(key_block, (head, i, 0))
    keys = np.empty((head_count, head_size), key_block.dtype)
    copy_rows(keys, heads[first_key : first_key + head_count])
    for head in range(head_count):
        for i in range(head_size):
            key_block[head, i, offset] = keys[head, i]
    copy_rows(value_block[:, offset], heads[first_value : first_value + head_count])


@parallel_kernel
def write_kv_cache(
    key_cache: Array,
    value_cache: Array,
    layer: int,
    qkv: Array,
    first_heads: tuple[int, int],
    token_indices: Array,
    slots: Array,
) -> None:
    """Write `qkv[token_indices[i]]` to the cache slot `slots[i]`, `block * BLOCK_SIZE + offset`.

    `qkv` is [token, head, head size]. `first_heads` gives the first head to write to `key_cache`,
    and the first to write to `value_cache`.
    """
    for i in prange(len(token_indices)):
        heads = qkv[token_indices[i]]
        block, offset = divmod(slots[i], BLOCK_SIZE)
        _write_token(key_cache[block, layer], value_cache[block, layer], offset, heads, first_heads)


@allocating_kernel
def _flatten_heads(heads: Array) -> Array:
    """Return `heads`, [token, head, size], as float32 rows, padded to a multiple of `TILE_ROWS`."""
    token_count, group_size, head_size = heads.shape
    row_count = -(-token_count * group_size // TILE_ROWS) * TILE_ROWS
    rows = np.zeros((row_count, head_size), np.float32)
    for token in range(token_count):
        copy_rows(rows[token * group_size :], heads[token])
    return rows


@kernel
def _add_scores(scores: Array, rows: Array, keys: Array, blocks: Array) -> None:
    for index in range(len(blocks)):
        columns = slice(index * BLOCK_SIZE, (index + 1) * BLOCK_SIZE)
        next_block = blocks[min(index + 1, len(blocks) - 1)]
        add_matmul(scores[:, columns], rows, keys[blocks[index]], keys[next_block])


@kernel
def _add_weighted_values(sums: Array, weights: Array, values: Array, blocks: Array) -> None:
    for index in range(len(blocks)):
        columns = slice(index * BLOCK_SIZE, (index + 1) * BLOCK_SIZE)
        next_block = blocks[min(index + 1, len(blocks) - 1)]
        add_matmul(sums, weights[:, columns], values[blocks[index]], values[next_block])


@allocating_kernel
def _compute_scores(rows: Array, keys: Array, blocks: Array) -> Array:
    """Return the products of `rows` with the keys in `blocks`, as [row, key position]."""
    scores = np.zeros((len(rows), len(blocks) * BLOCK_SIZE), np.float32)
    _add_scores(scores, rows, keys, blocks)
    return scores


@allocating_kernel
def _sum_values(out: Array, weights: Array, values: Array, blocks: Array) -> None:
    """Set `out`, [token, head, size], to the values in `blocks` summed with `weights`."""
    token_count, group_size, head_size = out.shape
    sums = np.zeros((len(weights), head_size), np.float32)
    _add_weighted_values(sums, weights, values, blocks)
    for token in range(token_count):
        copy_rows(out[token], sums[token * group_size : (token + 1) * group_size])


@allocating_kernel
def _compute_weights(queries: Array, position: int, keys: Array, blocks: Array) -> Array:
    """Return the causal softmax, [row, key position], of `queries` that start at `position`."""
    token_count, group_size, head_size = queries.shape
    weights = _compute_scores(_flatten_heads(queries), keys, blocks)
    for row in range(token_count * group_size):
        apply_softmax(weights[row], position + row // group_size + 1, head_size**-0.5)
    return weights


@allocating_kernel
def _attend_tasks(
    out: Array,
    queries: Array,
    keys: Array,
    values: Array,
    spans: Array,
    block_table: Array,
    counters: Array,
) -> None:
    """Compute the (query tile, kv head) tasks that this thread claims from `counters`."""
    group_size = out.shape[1] // keys.shape[1]
    task = 0
    claimed_task = claim_task(counters, 0)
    for sequence in range(len(spans)):
        first_token = spans[sequence, 0]
        position = spans[sequence, 1]
        token_count = spans[sequence, 2]
        for start in range(0, token_count, _QUERY_TILE_TOKENS):
            end = min(start + _QUERY_TILE_TOKENS, token_count)
            tokens = slice(first_token + start, first_token + end)
            blocks = block_table[sequence, : -(-(position + end) // BLOCK_SIZE)]
            for kv_head in range(keys.shape[1]):
                if task == claimed_task:
                    heads = slice(kv_head * group_size, (kv_head + 1) * group_size)
                    weights = _compute_weights(
                        queries[tokens, heads], position + start, keys[:, kv_head], blocks
                    )
                    _sum_values(out[tokens, heads], weights, values[:, kv_head], blocks)
                    claimed_task = claim_task(counters, 0)
                task += 1


@parallel_kernel
def paged_attention(
    out: Array,
    qkv: Array,
    key_cache: Array,
    value_cache: Array,
    layer: int,
    spans: Array,
    block_table: Array,
    thread_count: int,
) -> None:
    """Set `out`, [token, query head, head size], to the attention output of `qkv`'s queries."""
    counters = create_task_counters(1)
    for _ in prange(thread_count):
        _attend_tasks(
            out, qkv, key_cache[:, layer], value_cache[:, layer], spans, block_table, counters
        )


@register_jitable
def write_and_attend(
    qkv: Array, cache: tuple[Array, Array], layer: int, layout: TokenLayout, thread_count: int
) -> Array:
    """Write the keys and values of `qkv` to `cache`, and return [token, query head, head size]."""
    keys, values = cache
    token_indices, slots, spans, block_table = layout
    first_key_head = qkv.shape[1] - 2 * keys.shape[2]
    first_heads = first_key_head, first_key_head + keys.shape[2]
    write_kv_cache(keys, values, layer, qkv, first_heads, token_indices, slots)
    out = np.zeros((len(qkv), first_key_head, qkv.shape[2]), qkv.dtype)
    paged_attention(out, qkv, keys, values, layer, spans, block_table, thread_count)
    return out


@allocating_kernel
def _backpropagate_tile(
    gradients: tuple[Array, Array, Array],
    grad_output: Array,
    queries: Array,
    position: int,
    caches: tuple[Array, Array, Array],
    blocks: Array,
) -> None:
    grad_queries, grad_keys, grad_values = gradients
    keys, transposed_keys, transposed_values = caches
    weights = _compute_weights(queries, position, keys, blocks)
    query_rows = _flatten_heads(queries)
    grad_rows = _flatten_heads(grad_output)
    # Holds the weights' gradient until the loop applies the softmax's Jacobian in place.
    grad_scores = _compute_scores(grad_rows, transposed_values, blocks)
    scale = queries.shape[2] ** -0.5
    for row in range(len(grad_scores)):
        sums = splat(0.0)
        for i in range(0, grad_scores.shape[1], LANES):
            sums += load(weights, (row, i)) * load(grad_scores, (row, i))
        mean = reduce_sum(sums)
        for i in range(0, grad_scores.shape[1], LANES):
            centered = load(grad_scores, (row, i)) - mean
            store(grad_scores, (row, i), load(weights, (row, i)) * centered * scale)
    _sum_values(grad_queries, grad_scores, transposed_keys, blocks)
    for index in range(len(blocks)):
        columns = slice(index * BLOCK_SIZE, (index + 1) * BLOCK_SIZE)
        add_matmul(grad_keys[blocks[index]], grad_scores[:, columns].T, query_rows, query_rows)
        add_matmul(grad_values[blocks[index]], weights[:, columns].T, grad_rows, grad_rows)


@allocating_kernel
def _backpropagate_head(
    gradients: tuple[Array, Array, Array],
    grad_output: Array,
    queries: Array,
    caches: tuple[Array, Array, Array],
    span: Array,
    blocks: Array,
    kv_head: np.intp,
) -> None:
    grad_queries, grad_keys, grad_values = gradients
    first_token, position, token_count = span[0], span[1], span[2]
    group_size = grad_output.shape[1] // caches[0].shape[1]
    heads = slice(kv_head * group_size, (kv_head + 1) * group_size)
    for start in range(0, token_count, 2 * _QUERY_TILE_TOKENS):
        end = min(start + 2 * _QUERY_TILE_TOKENS, token_count)
        tokens = slice(first_token + start, first_token + end)
        _backpropagate_tile(
            (grad_queries[tokens, heads], grad_keys[:, kv_head], grad_values[:, kv_head]),
            grad_output[tokens, heads],
            queries[tokens, heads],
            position + start,
            (caches[0][:, kv_head], caches[1][:, kv_head], caches[2][:, kv_head]),
            blocks[: -(-(position + end) // BLOCK_SIZE)],
        )


@parallel_kernel
def paged_attention_backward(
    gradients: tuple[Array, Array, Array],
    grad_output: Array,
    qkv: Array,
    caches: tuple[Array, Array, Array],
    spans: Array,
    block_table: Array,
) -> None:
    """Write the query gradient, and accumulate the key and value gradients, into `gradients`.

    The query gradient is [token, head, head size], and the other two have the value layout.
    `caches` holds one layer's keys in the key layout, its keys in the value layout, and its values
    in the key layout. Sequences must not share blocks.
    """
    kv_head_count = caches[0].shape[1]
    for task in prange(len(spans) * kv_head_count):
        kv_head, sequence = divmod(np.intp(task), len(spans))
        _backpropagate_head(
            gradients, grad_output, qkv, caches, spans[sequence], block_table[sequence], kv_head
        )
