"""Runs all layers of an engine step in one kernel call, on the int8 weights."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import torch

from model.kernels import decoder
from model.kernels.simd import Array
from model.nn.lora import LoraAdapter
from model.nn.operations import ForwardContext, FusedAdapter, Layer, Projection
from model.nn.paged_attention import PagedAttention
from model.nn.progress import record_work_unit


class CompiledLayers:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._base_list = _create_layer_list(layers, None)
        self._adapted_lists: WeakKeyDictionary[LoraAdapter, Sequence[decoder.LayerArrays]]
        self._adapted_lists = WeakKeyDictionary()

    def forward(self, context: ForwardContext, attention: PagedAttention, hidden: Array) -> None:
        """Apply the layers in place to `hidden`, for a batch that has only one version."""
        step = decoder.Step(
            context.cos.numpy(),
            context.sin.numpy(),
            context.rotary_head_count,
            context.epsilon,
            torch.get_num_threads(),
            attention.cache.arrays,
            attention.token_layout,
        )
        decoder.forward_layers(step, self._get_layer_list(context), hidden)
        record_work_unit()

    def _get_layer_list(self, context: ForwardContext) -> Sequence[decoder.LayerArrays]:
        (adapter,) = context.batch.adapters
        if adapter is None:
            return self._base_list
        if adapter in self._adapted_lists:
            return self._adapted_lists[adapter]
        ((fused_adapter, _),) = context.adapters
        layer_list = _create_layer_list(self._layers, fused_adapter)
        if not adapter.is_trainable:
            self._adapted_lists[adapter] = layer_list
        return layer_list


def _create_layer_list(
    layers: Sequence[Layer], adapter: FusedAdapter | None
) -> Sequence[decoder.LayerArrays]:
    def get_arrays(projection: Projection) -> decoder.ProjectionArrays:
        assert projection.base.int8
        # In float32, the factors would add a tenth to the bytes that a step reads.
        lora = adapter[projection].build_arrays(torch.float16) if adapter else decoder.NO_LORA
        return decoder.ProjectionArrays(projection.base.int8.arrays, lora)

    return decoder.create_layer_list(
        [
            decoder.DecoderLayer(
                layer.attention_norm.numpy(),
                get_arrays(layer.qkv_proj),
                layer.qk_norm.numpy(),
                get_arrays(layer.o_proj),
                layer.mlp_norm.numpy(),
                get_arrays(layer.gate_up_proj),
                get_arrays(layer.down_proj),
            )
            for layer in layers
        ]
    )
