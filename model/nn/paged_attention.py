"""Attention for one engine step: writes the new tokens to the KV cache, and attends over it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from model.kernels.attention import TokenLayout
from model.kernels.simd import Array
from model.nn.kv_cache import BLOCK_SIZE, KVCache, count_blocks

_MAX_GATHERED_BLOCKS = 1024  # per call, because PyTorch's attention needs a contiguous copy


class _AttentionCall(NamedTuple):
    """The inputs of one SDPA call, for sequences with equally many query tokens."""

    tokens: slice
    block_table: Tensor  # [sequence, block]
    mask: Tensor  # [sequence, 1, query token, key position]


@dataclass(frozen=True)
class PagedAttention:
    cache: KVCache
    query_lengths: Sequence[int]  # new tokens per sequence; those with length 1 must come first
    positions: Tensor  # [token], including the batch's padding
    block_table: Tensor  # [sequence, block]

    def attend_arrays(self, layer: int, qkv: Array) -> Array:
        return self.cache.attend(layer, qkv, self.token_layout)

    def attend_tensors(self, layer: int, qkv: Tensor) -> Tensor:
        kv_head_count = self.cache.shape.head_count
        query_head_count = qkv.shape[1] - 2 * kv_head_count
        group_size = query_head_count // kv_head_count
        queries, keys, values = qkv.split([query_head_count, kv_head_count, kv_head_count], 1)
        blocks, offsets = self._slots
        self.cache.keys[blocks, layer, :, :, offsets] = keys[: len(blocks)]
        self.cache.values[blocks, layer, :, offsets] = values[: len(blocks)]
        outputs = torch.zeros_like(queries)
        for tokens, block_table, mask in self._attention_calls:
            # The query heads of one kv head are folded into the query axis.
            grouped_queries = queries[tokens].unflatten(0, (len(block_table), -1))
            grouped_queries = grouped_queries.unflatten(2, (kv_head_count, group_size))
            # The first three arguments are [sequence, kv head, query or key, head size].
            grouped_outputs = scaled_dot_product_attention(
                grouped_queries.permute(0, 2, 3, 1, 4).flatten(2, 3),
                self.cache.keys[block_table, layer]
                .permute(0, 2, 1, 4, 3)
                .flatten(2, 3)
                .contiguous(),
                self.cache.values[block_table, layer].transpose(1, 2).flatten(2, 3),
                mask.repeat(1, 1, group_size, 1),
            )
            head_outputs = grouped_outputs.unflatten(2, (group_size, -1)).flatten(1, 2)
            outputs[tokens] = head_outputs.transpose(1, 2).flatten(0, 1)
        return outputs

    @cached_property
    def _slots(self) -> tuple[Tensor, Tensor]:
        """The block and the offset in it of each new token, both [token]."""
        positions = self.positions[: sum(self.query_lengths)]
        token_table = self.block_table
        if len(positions) > len(token_table):
            repeats = token_table.new_tensor(self.query_lengths)
            token_table = token_table.repeat_interleave(repeats, 0)
        blocks = token_table.gather(1, positions[:, None] // BLOCK_SIZE)[:, 0]
        return blocks, positions % BLOCK_SIZE

    @cached_property
    def token_layout(self) -> TokenLayout:
        blocks, offsets = self._slots
        slots = (blocks * BLOCK_SIZE + offsets).numpy()
        lengths = np.array(self.query_lengths)
        first_tokens = lengths.cumsum() - lengths
        spans = np.stack([first_tokens, self.positions.numpy()[first_tokens], lengths], 1)
        return np.arange(len(slots)), slots, spans, self.block_table.numpy()

    @cached_property
    def _attention_calls(self) -> list[_AttentionCall]:
        """Decoding sequences share calls, and each prefill has a call of its own."""
        calls = []
        decode_count = self.query_lengths.count(1)
        sequences_per_call = max(_MAX_GATHERED_BLOCKS // self.block_table.shape[1], 1)
        for start in range(0, decode_count, sequences_per_call):
            tokens = slice(start, min(start + sequences_per_call, decode_count))
            calls.append(self._build_call(tokens, self.block_table[tokens]))
        first_token = decode_count
        for row, length in enumerate(self.query_lengths[decode_count:], decode_count):
            block_count = count_blocks(int(self.positions[first_token]) + length)
            tokens = slice(first_token, first_token + length)
            calls.append(self._build_call(tokens, self.block_table[row : row + 1, :block_count]))
            first_token += length
        return calls

    def _build_call(self, tokens: slice, block_table: Tensor) -> _AttentionCall:
        key_positions = torch.arange(block_table.shape[1] * BLOCK_SIZE, device=block_table.device)
        query_positions = self.positions[tokens].view(len(block_table), 1, -1, 1)
        return _AttentionCall(tokens, block_table, key_positions <= query_positions)
