"""Packs training examples into a prefix tree, so that a shared prompt is computed once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from model.kernels import attention
from model.kernels.arrays import apply_with_gradient, as_array, as_tensor
from model.kernels.simd import Array
from model.nn.kv_cache import BLOCK_SIZE, KVCache, KVShape, count_blocks
from model.types import TokenizedExample

_ROOT_NODE = -1


class PackedExamples:
    """The batch has one token per tree node. Attention unpacks it to [example, position] slots."""

    def __init__(
        self, examples: Sequence[TokenizedExample], shape: KVShape, *, use_kernels: bool
    ) -> None:
        self.token_ids: list[int] = []
        self.positions: list[int] = []
        self.logit_indices: list[int] = []  # the nodes whose logits predict reply tokens
        self._shape = replace(shape, layer_count=1)
        self._use_kernels = use_kernels
        width = BLOCK_SIZE * count_blocks(max(len(example.input_ids) for example in examples))
        self._node_grid = np.zeros((len(examples), width), np.intp)  # the node in each slot
        self._spans = np.zeros((len(examples), 3), np.intp)  # the nodes that each example adds
        nodes: dict[tuple[int, int], int] = {}  # (parent node, token id) -> node
        for row, example in enumerate(examples):
            input_ids = example.input_ids
            first_new_node = len(nodes)
            path = [_ROOT_NODE]
            for token_id in input_ids:
                path.append(nodes.setdefault((path[-1], token_id), len(nodes)))
            new_count = len(nodes) - first_new_node
            shared_count = len(input_ids) - new_count
            self.token_ids += input_ids[shared_count:]
            self.positions += range(shared_count, len(input_ids))
            self.logit_indices += path[len(example.prompt_ids) :]
            self._node_grid[row, : len(input_ids)] = path[1:]
            self._spans[row] = first_new_node, shared_count, new_count
        lengths = self._spans[:, 1:].sum(1)
        self._slots = np.flatnonzero(np.arange(width) < lengths[:, None])  # without padding
        self._slot_nodes = self._node_grid.ravel()[self._slots]
        block_count = self._node_grid.size // BLOCK_SIZE
        self._block_table = np.arange(block_count).reshape(len(examples), -1)

    def attend_arrays(self, layer: int, qkv: Array) -> Array:
        layout = self._slot_nodes, self._slots, self._spans, self._block_table
        return self._cache.attend(0, qkv, layout)

    def attend_tensors(self, layer: int, qkv: Tensor) -> Tensor:
        if self._use_kernels:
            forward = partial(self.attend_arrays, layer)
            return apply_with_gradient(qkv, forward, self._compute_qkv_gradient)
        kv_head_count = self._shape.head_count
        head_counts = [qkv.shape[1] - 2 * kv_head_count, kv_head_count, kv_head_count]
        # On a CPU, attention's backward pass is twice as fast in float32.
        unpacked = (qkv.float() if qkv.is_cpu else qkv).index_select(0, self._unpack_indices)
        # [example, head, position, head size]
        unpacked = unpacked.unflatten(0, self._node_grid.shape).transpose(1, 2)
        queries, keys, values = unpacked.split(head_counts, 1)
        outputs = scaled_dot_product_attention(
            queries, keys, values, is_causal=True, enable_gqa=True
        )
        slot_outputs = outputs.transpose(1, 2).flatten(0, 1)
        node_outputs = slot_outputs.index_select(0, self._pack_indices).to(qkv.dtype)
        return pad(node_outputs, (0, 0, 0, 0, 0, len(qkv) - len(node_outputs)))

    def _compute_qkv_gradient(self, grad_output: Array, qkv: Array) -> Array:
        """Return the gradient of `attend_arrays` with respect to `qkv`, in float32."""
        first_key_head = grad_output.shape[1]
        first_value_head = first_key_head + self._shape.head_count
        first_heads = first_key_head, first_value_head
        attention.write_kv_cache(
            *self._cache.arrays, 0, qkv, first_heads, self._slot_nodes, self._slots
        )
        # The backward kernel also needs the values in the key layout, and the reverse.
        transposed_values = as_array(self._transposed_cache.keys)
        transposed_keys = as_array(self._transposed_cache.values)
        attention.write_kv_cache(
            transposed_values,
            transposed_keys,
            0,
            qkv,
            (first_value_head, first_key_head),
            self._slot_nodes,
            self._slots,
        )
        grad_qkv = np.zeros(qkv.shape, np.float32)
        grad_keys, grad_values = np.zeros((2, *transposed_keys[:, 0].shape), np.float32)
        caches = as_array(self._cache.keys)[:, 0], transposed_keys[:, 0], transposed_values[:, 0]
        gradients = grad_qkv, grad_keys, grad_values
        attention.paged_attention_backward(
            gradients, grad_output, qkv, caches, self._spans, self._block_table
        )
        # A node that several examples share gets the sum of its slots' gradients.
        block_grads = as_tensor(np.concatenate([grad_keys, grad_values], 1))
        slot_grads = block_grads.transpose(1, 2).flatten(0, 1)  # [slot, key + value heads, size]
        node_grads = slot_grads.new_zeros(len(qkv), *slot_grads.shape[1:])
        node_grads.index_add_(0, self._unpack_indices, slot_grads)
        grad_qkv[:, first_key_head:] = node_grads.numpy()
        return grad_qkv

    @cached_property
    def _cache(self) -> KVCache:
        return self._create_cache()

    @cached_property
    def _transposed_cache(self) -> KVCache:
        return self._create_cache()

    def _create_cache(self) -> KVCache:
        cache = KVCache(self._shape, self._block_table.size)
        cache.clear_block(slice(None))
        return cache

    @cached_property
    def _unpack_indices(self) -> Tensor:
        """The node of each slot, including padding slots."""
        return torch.tensor(self._node_grid.ravel(), device=self._shape.device)

    @cached_property
    def _pack_indices(self) -> Tensor:
        """The first slot of each node."""
        _, first_occurrences = np.unique(self._slot_nodes, return_index=True)
        return torch.tensor(self._slots[first_occurrences], device=self._shape.device)
