"""The paged KV cache: keys and values in blocks that sequences can share."""

import ctypes
import mmap
import sys
from dataclasses import dataclass

import torch

from model.kernels import attention
from model.kernels.arrays import as_array
from model.kernels.simd import Array

BLOCK_SIZE = attention.BLOCK_SIZE


def count_blocks(token_count: int) -> int:
    """Return the number of blocks that `token_count` tokens need."""
    return -(-token_count // BLOCK_SIZE)


@dataclass(frozen=True)
class KVShape:
    layer_count: int
    head_count: int  # of key-value heads
    head_size: int
    dtype: torch.dtype
    device: torch.device

    @property
    def block_bytes(self) -> int:
        values_per_token = 2 * self.layer_count * self.head_count * self.head_size
        return values_per_token * BLOCK_SIZE * self.dtype.itemsize


class KVCache:
    """On a CPU, a block takes no resident memory until it is first written."""

    def __init__(self, shape: KVShape, block_count: int) -> None:
        self.shape = shape
        outer_sizes = (block_count, shape.layer_count, shape.head_count)
        self.keys = torch.empty(
            (*outer_sizes, shape.head_size, BLOCK_SIZE), dtype=shape.dtype, device=shape.device
        )
        self.values = self.keys.new_empty((*outer_sizes, BLOCK_SIZE, shape.head_size))
        if self.keys.is_cpu:
            self.arrays = as_array(self.keys), as_array(self.values)

    def clear_block(self, index: int | slice) -> None:
        """Zero a block. Attention reads whole blocks, and a NaN propagates even if it is masked."""
        self.keys[index] = 0
        self.values[index] = 0

    def release_block(self, index: int) -> None:
        """Return a block's memory to the OS, on Linux. Its content is then undefined."""
        if self.keys.is_cpu:
            _release_pages(self.keys[index])
            _release_pages(self.values[index])

    def copy_block(self, source: int, target: int) -> None:
        self.keys[target] = self.keys[source]
        self.values[target] = self.values[source]

    def attend(self, layer: int, qkv: Array, layout: attention.TokenLayout) -> Array:
        """Write the keys and values of `qkv`, and return the attention output. CPU only."""
        return attention.write_and_attend(qkv, self.arrays, layer, layout, torch.get_num_threads())


def _release_pages(tensor: torch.Tensor) -> None:
    """Discard the pages that lie entirely within the contiguous `tensor`."""
    start = tensor.data_ptr() + -tensor.data_ptr() % mmap.PAGESIZE
    length = (tensor.data_ptr() + tensor.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if sys.platform == "linux" and length > 0:
        libc = ctypes.CDLL(None)
        libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
