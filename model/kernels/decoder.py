"""The order of a Llama layer's operations, and a kernel that runs all layers of a step on int8.

A step takes about 400 operations. Called from Python, each finds its code evicted from the cache by
the weights and has to retake the GIL, which adds a third to the time of a single stream.
"""

from collections.abc import Sequence
from functools import wraps
from inspect import isfunction
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload_method, register_jitable
from numba.typed import List

from model.kernels import attention, matmul, rowwise
from model.kernels.integer_matmul import integer_matmul
from model.kernels.jit import allocating_kernel, launching_kernel
from model.kernels.simd import Array


class DecoderLayer[Weight, Projection](NamedTuple):
    attention_norm: Weight
    qkv_proj: Projection
    qk_norm: Weight  # [query + key heads, head size] in Qwen3, and otherwise [0, head size]
    o_proj: Projection
    mlp_norm: Weight
    gate_up_proj: Projection
    down_proj: Projection


class ProjectionArrays(NamedTuple):
    weight: tuple[Array, Array, Array, Array]  # `integer_matmul`'s values to bias, unpadded
    lora: matmul.LoraArrays  # in float16; empty without an adapter


LayerArrays = DecoderLayer[Array, ProjectionArrays]
NO_LORA = np.empty((0, 0), np.uint16), np.empty((0, 0, 0), np.uint16), np.empty(0, np.intp)


def forward_layer(ops: Any, layer: DecoderLayer[Any, Any], index: int, hidden: Any) -> Any:
    """Return `hidden` after `layer`. `ops` is a `model.nn.operations.Operations`, or a `Step`."""
    qkv = ops.apply_projection(layer.qkv_proj, ops.rms_norm(hidden, layer.attention_norm))
    attended = ops.apply_attention(index, ops.apply_rotary(qkv, layer.qk_norm))
    hidden = ops.add_residual(hidden, ops.apply_projection(layer.o_proj, attended))
    gate_up = ops.apply_projection(layer.gate_up_proj, ops.rms_norm(hidden, layer.mlp_norm))
    mlp_output = ops.apply_projection(layer.down_proj, ops.silu_and_mul(gate_up))
    return ops.add_residual(hidden, mlp_output)


class Step(NamedTuple):
    """The inputs of one engine step, whose methods exist in compiled code too."""

    cos: Array
    sin: Array
    rotary_head_count: int
    epsilon: float
    thread_count: int
    cache: tuple[Array, Array]
    layout: attention.TokenLayout

    def rms_norm(self, hidden: Array, weight: Array) -> Array:
        out = np.empty_like(hidden)
        rowwise.rms_norm(out, hidden, weight, self.epsilon)
        return out

    def apply_projection(self, projection: ProjectionArrays, inputs: Array) -> Array:
        values, multipliers, scales, bias = projection.weight
        out = np.empty((len(inputs), len(bias)), np.float32)
        integer_matmul(out, inputs, values, multipliers, scales, bias, self.thread_count)
        if len(projection.lora[0]):
            matmul.add_lora(out, inputs, projection.lora, np.ones(len(inputs), np.bool))
        return out

    def apply_rotary(self, qkv: Array, qk_norm: Array) -> Array:
        heads = qkv.reshape(len(qkv), -1, self.cos.shape[1])
        rowwise.apply_rotary(
            heads, self.rotary_head_count, self.cos, self.sin, qk_norm, self.epsilon
        )
        return heads

    def apply_attention(self, layer: int, qkv: Array) -> Array:
        out = attention.write_and_attend(qkv, self.cache, layer, self.layout, self.thread_count)
        return out.reshape(len(qkv), -1)

    def silu_and_mul(self, gate_up: Array) -> Array:
        out = np.empty((len(gate_up), gate_up.shape[1] // 2), np.float32)
        rowwise.silu_and_mul(out, gate_up)
        return out

    def add_residual(self, hidden: Array, update: Array) -> Array:
        rowwise.add_residual(hidden, update)
        return hidden


def _register_method(name: str, method: Any) -> None:
    @wraps(method)  # Numba requires the same signature
    def select_implementation(step: Any, *_: Any) -> Any:
        return method if step.instance_class is Step else None

    register: Any = overload_method  # its type stubs lack `strict`
    register(types.NamedTuple, name, strict=False)(select_implementation)


register_jitable(forward_layer)
for _name, _member in vars(Step).items():
    if isfunction(_member) and not _name.startswith("_"):
        _register_method(_name, _member)


@launching_kernel
def forward_layers(step: Step, layers: Sequence[LayerArrays], hidden: Array) -> None:
    """Apply `layers`, from `create_layer_list`, in place to `hidden`, [token, hidden]."""
    if not len(hidden):  # a call that only compiles
        return
    for index in range(len(layers)):
        forward_layer(step, layers[index], index, hidden)


def create_layer_list(layers: Sequence[LayerArrays]) -> Sequence[LayerArrays]:
    """Return `layers` as a typed list, through cached kernels: its own methods are not cached."""
    layer_list = _start_list(layers[0])
    for layer in layers[1:]:
        _append_layer(layer_list, layer)
    return layer_list


@allocating_kernel
def _start_list(layer: LayerArrays) -> list[LayerArrays]:
    layers: list[LayerArrays] = List()
    layers.append(layer)
    return layers


@allocating_kernel
def _append_layer(layers: list[LayerArrays], layer: LayerArrays) -> None:
    layers.append(layer)
