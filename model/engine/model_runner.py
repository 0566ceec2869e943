"""Runs prefill and decode for all sequences in one forward pass, over a paged KV cache."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from weakref import ref

import numpy as np
import torch
from torch import Tensor

from model.engine.block_manager import Block, BlockManager
from model.engine.cuda_graphs import CudaGraphCache
from model.nn.batch import Batch, to_padded_tensor
from model.nn.kv_cache import BLOCK_SIZE, KVCache, KVShape, count_blocks
from model.nn.lora import LoraAdapter
from model.nn.paged_attention import PagedAttention
from model.nn.protocols import CacheBudget, Chunk

_DEFAULT_CPU_IDLE_TOKENS = 8192
_MIN_GRAPH_TABLE_WIDTH = 8  # blocks
# In a graph, each token copies its sequence's blocks. Above this size, eager prefill is faster.
_MAX_GRAPH_COPY_BYTES = 4 << 30
_MIN_GRAPH_LOGIT_ROWS = 64


@dataclass
class _SequenceState:
    adapter: LoraAdapter | None
    reserved_block_count: int  # enough for the sequence's maximum length
    blocks: list[Block] = field(default_factory=list)
    length: int = 0

    @property
    def adapter_key(self) -> Hashable:
        return _get_adapter_key(self.adapter)


@dataclass
class _StepInputs:
    """The inputs of one step. The last four lists have one entry per token."""

    adapters: list[LoraAdapter | None]
    token_ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    adapter_indices: list[int] = field(default_factory=list)  # into `adapters`
    sequence_indices: list[int] = field(default_factory=list)  # into the block table


class PagedModelRunner:
    """A `ModelRunner` with prefix caching, and with CUDA graphs on a GPU."""

    def __init__(
        self,
        forward: Callable[[Batch], Tensor],
        shape: KVShape,
        budget: CacheBudget,
        context_length: int,
    ) -> None:
        self._forward = forward
        self._device = shape.device
        budget_block_count = budget.total_bytes // shape.block_bytes
        self._block_count = max(budget_block_count, count_blocks(context_length))
        self._cache = KVCache(shape, self._block_count)
        if budget.idle_bytes is not None:
            max_idle_blocks = budget.idle_bytes // shape.block_bytes
        elif self._cache.keys.is_cpu:  # only on a CPU do unused blocks cost no memory
            max_idle_blocks = count_blocks(_DEFAULT_CPU_IDLE_TOKENS)
        else:
            max_idle_blocks = self._block_count
        self._max_idle_blocks = min(max_idle_blocks, self._block_count)
        self.cuda_graphs = CudaGraphCache() if shape.device.type == "cuda" else None
        self.reset()

    def reset(self) -> None:
        self._unreserved_block_count = self._block_count
        self._block_manager = BlockManager(self._max_idle_blocks)
        self._sequences: dict[int, _SequenceState] = {}

    def add_sequence(
        self,
        sequence_id: int,
        adapter: LoraAdapter | None,
        prefix_ids: Sequence[int],
        max_length: int,
    ) -> int | None:
        block_count = count_blocks(max_length)
        if block_count > self._unreserved_block_count:
            return None
        self._unreserved_block_count -= block_count
        state = self._sequences[sequence_id] = _SequenceState(adapter, block_count)
        matches = list(self._block_manager.match_prefix(state.adapter_key, prefix_ids))
        for block, match_length in matches:
            if match_length == BLOCK_SIZE:
                self._block_manager.add_reference(block)
                state.blocks.append(block)
            else:  # copy on write: this sequence will overwrite the rest of the block
                block_copy = self._append_block(state)
                self._cache.copy_block(block.index, block_copy.index)
                block_copy.token_ids += block.token_ids[:match_length]
            state.length += match_length
        return state.length

    def step(self, chunks: Sequence[Chunk]) -> Tensor:
        # `PagedAttention` requires the single-token chunks to come first.
        sorted_chunks = sorted(chunks, key=lambda chunk: len(chunk.token_ids) > 1)
        states = [self._sequences[chunk.sequence_id] for chunk in sorted_chunks]
        # A fixed adapter order maps the same set of adapters to the same CUDA graph.
        inputs = _StepInputs(sorted({state.adapter for state in states}, key=id))
        last_token_indices: dict[int, int] = {}
        for sequence_index, (chunk, state) in enumerate(zip(sorted_chunks, states, strict=True)):
            token_count = len(chunk.token_ids)
            inputs.token_ids += chunk.token_ids
            inputs.positions += range(state.length, state.length + token_count)
            inputs.adapter_indices += [inputs.adapters.index(state.adapter)] * token_count
            inputs.sequence_indices += [sequence_index] * token_count
            last_token_indices[chunk.sequence_id] = len(inputs.token_ids) - 1
            self._append_tokens(state, chunk.token_ids)
        logit_indices = [last_token_indices[chunk.sequence_id] for chunk in chunks]
        if self.cuda_graphs and self._should_use_graph(len(inputs.token_ids), states):
            return self._run_graph(self.cuda_graphs, inputs, logit_indices, states)

        to_tensor = partial(to_padded_tensor, device=self._device, dtype=self._cache.shape.dtype)
        positions = to_tensor(inputs.positions)
        query_lengths = [len(chunk.token_ids) for chunk in sorted_chunks]
        block_table = torch.tensor(_build_block_table(states), device=self._device)
        batch = Batch(
            token_ids=to_tensor(inputs.token_ids),
            positions=positions,
            adapters=inputs.adapters,
            attention=PagedAttention(self._cache, query_lengths, positions, block_table),
            logit_indices=to_tensor(logit_indices),
            exact=any(chunk.is_deterministic for chunk in chunks),
            adapter_indices=to_tensor(inputs.adapter_indices),
        )
        return self._forward(batch)[: len(chunks)]

    def remove_sequence(self, sequence_id: int) -> None:
        state = self._sequences.pop(sequence_id)
        self._block_manager.free_blocks(state.blocks)
        self._unreserved_block_count += state.reserved_block_count
        if not self._sequences:  # otherwise one burst's peak would stay resident for good
            for index in self._block_manager.release_free_blocks():
                self._cache.release_block(index)

    def _append_tokens(self, state: _SequenceState, token_ids: list[int]) -> None:
        for token_id in token_ids:
            if state.length % BLOCK_SIZE == 0:
                self._cache.clear_block(self._append_block(state).index)
            state.blocks[-1].token_ids.append(token_id)
            state.length += 1

    def _append_block(self, state: _SequenceState) -> Block:
        parent = state.blocks[-1] if state.blocks else state.adapter_key
        block = self._block_manager.allocate(parent)
        state.blocks.append(block)
        return block

    def _should_use_graph(self, token_count: int, states: Sequence[_SequenceState]) -> bool:
        is_decode_only = token_count == len(states)
        copied_blocks = _round_up_to_power_of_two(token_count) * _get_graph_table_width(states)
        copied_bytes = copied_blocks * self._cache.shape.block_bytes
        return is_decode_only or copied_bytes <= _MAX_GRAPH_COPY_BYTES

    def _run_graph(
        self,
        cuda_graphs: CudaGraphCache,
        inputs: _StepInputs,
        logit_indices: list[int],
        states: Sequence[_SequenceState],
    ) -> Tensor:
        """Return the logits at `logit_indices`, [sequence, vocabulary], from a CUDA graph.

        To keep the number of graphs small, each token attends as a sequence of its own, and sizes
        are rounded up to powers of two by repeating the first row.
        """
        batch_size = _round_up_to_power_of_two(len(inputs.token_ids))
        logit_row_count = _round_up_to_power_of_two(len(logit_indices))
        logit_row_count = min(batch_size, max(_MIN_GRAPH_LOGIT_ROWS, logit_row_count))

        def run_forward(token_inputs: Tensor, block_table: Tensor, logit_rows: Tensor) -> Tensor:
            token_ids, positions, adapter_indices = token_inputs
            batch = Batch(
                token_ids=token_ids,
                positions=positions,
                adapters=inputs.adapters,
                attention=PagedAttention(self._cache, [1] * batch_size, positions, block_table),
                logit_indices=logit_rows,
                adapter_indices=adapter_indices,
            )
            return self._forward(batch)

        token_inputs = [
            _pad_with_first(values, batch_size)
            for values in (inputs.token_ids, inputs.positions, inputs.adapter_indices)
        ]
        sequence_table = np.array(_build_block_table(states, _get_graph_table_width(states)))
        token_table = sequence_table[_pad_with_first(inputs.sequence_indices, batch_size)]
        logit_rows = _pad_with_first(logit_indices, logit_row_count)
        tensors = [
            torch.tensor(values, device=self._device)
            for values in (token_inputs, token_table, logit_rows)
        ]
        graph_key = tuple(map(_get_adapter_key, inputs.adapters))
        return cuda_graphs.run(graph_key, run_forward, tensors)[: len(logit_indices)]


def _get_adapter_key(adapter: LoraAdapter | None) -> Hashable:
    """Return a cache key for `adapter` that does not keep it alive."""
    return adapter and ref(adapter)


def _build_block_table(states: Sequence[_SequenceState], min_width: int = 0) -> list[list[int]]:
    """Return block indices, [sequence, block]. Attention masks the padding of short rows."""
    width = max(min_width, *(len(state.blocks) for state in states))
    return [_pad_with_first([block.index for block in state.blocks], width) for state in states]


def _pad_with_first(values: list[int], length: int) -> list[int]:
    return values + values[:1] * (length - len(values))


def _get_graph_table_width(states: Sequence[_SequenceState]) -> int:
    width = max(_MIN_GRAPH_TABLE_WIDTH, *(len(state.blocks) for state in states))
    return _round_up_to_power_of_two(width)


def _round_up_to_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()
