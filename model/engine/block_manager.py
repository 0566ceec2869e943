"""Block allocation and prefix caching for the paged KV cache. Holds no tensors.

Blocks form one prefix tree per adapter, so a cached prefix is never reused across versions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq

from model.nn.kv_cache import BLOCK_SIZE


@dataclass(eq=False)
class Block:
    index: int  # in the KV cache
    parent: object  # the preceding block, or the adapter's key for a sequence's first block
    token_ids: list[int] = field(default_factory=list)
    ref_count: int = 1

    def count_matching_tokens(self, token_ids: Sequence[int]) -> int:
        """Return the length of the common prefix of this block's tokens and `token_ids`."""
        return sum(takewhile(bool, map(eq, self.token_ids, token_ids, strict=False)))


class BlockManager:
    """Allocates blocks, and keeps up to `max_idle_blocks` unreferenced ones as the prefix cache.

    Once `max_idle_blocks` blocks are in use, an idle block is evicted in preference to using a
    new one, which would take more resident memory.
    """

    def __init__(self, max_idle_blocks: int) -> None:
        self._max_idle_blocks = max_idle_blocks
        self._used_block_count = 0
        self._free_indices: list[int] = []
        self._released_indices: list[int] = []  # also free, but without resident memory
        self._idle_blocks: dict[Block, None] = {}  # in eviction order: children before parents
        self._children: dict[object, list[Block]] = {}

    def match_prefix(
        self, adapter_key: object, token_ids: Sequence[int]
    ) -> Iterator[tuple[Block, int]]:
        """Yield (block, matching token count) for the longest cached prefix of `token_ids`."""
        parent = adapter_key
        for start in range(0, len(token_ids), BLOCK_SIZE):
            block_token_ids = token_ids[start : start + BLOCK_SIZE]
            children = self._children.get(parent, [])
            match_lengths = [block.count_matching_tokens(block_token_ids) for block in children]
            match_length = max(match_lengths, default=0)
            if not match_length:
                return
            block = children[match_lengths.index(match_length)]
            yield block, match_length
            if match_length < BLOCK_SIZE:
                return
            parent = block

    def add_reference(self, block: Block) -> None:
        block.ref_count += 1
        self._idle_blocks.pop(block, None)

    def allocate(self, parent: object) -> Block:
        """Return an empty block that follows `parent`, with a reference count of 1."""
        resident_count = self._used_block_count - len(self._released_indices)
        prefers_eviction = self._idle_blocks and resident_count >= self._max_idle_blocks
        if not self._free_indices and prefers_eviction:
            self._evict_oldest_block()
        if not self._free_indices and self._released_indices:
            self._free_indices.append(self._released_indices.pop())
        if not self._free_indices:
            self._free_indices.append(self._used_block_count)
            self._used_block_count += 1
        block = Block(self._free_indices.pop(), parent)
        self._children.setdefault(parent, []).append(block)
        return block

    def free_blocks(self, blocks: Sequence[Block]) -> None:
        """Drop one reference to each of a sequence's `blocks`. Unreferenced ones become idle."""
        for block in reversed(blocks):
            block.ref_count -= 1
            if not block.ref_count:
                self._idle_blocks[block] = None
        while len(self._idle_blocks) > self._max_idle_blocks:
            self._evict_oldest_block()

    def release_free_blocks(self) -> list[int]:
        """Return the free blocks' indices whose memory the caller is to release."""
        indices = self._free_indices
        self._free_indices = []
        self._released_indices += indices
        return indices

    def _evict_oldest_block(self) -> None:
        block = next(iter(self._idle_blocks))
        del self._idle_blocks[block]
        self._children[block.parent].remove(block)
        if not self._children[block.parent]:
            del self._children[block.parent]
        self._free_indices.append(block.index)
