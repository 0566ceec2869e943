"""The intrinsics of the integer matrix product. `integer_matmul` describes the weights' layout."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from model.kernels.simd import (
    FLOAT_VECTOR,
    INT_VECTOR,
    LANES,
    VECTOR_TYPE,
    broadcast_scalar,
    get_element_pointer,
    primitive,
)

GROUP_SIZE = 32
PAIRS_PER_GROUP = GROUP_SIZE // 2

_INT16_PAIRS = ir.VectorType(ir.IntType(16), 2 * LANES)
_INT32_PAIRS = ir.VectorType(ir.IntType(32), 2 * LANES)

IntegerVector = Any  # exists only inside a kernel


class _IntegerVectorType(types.Type):
    pass


_INTEGER_VECTOR_TYPE = _IntegerVectorType("IntegerVector")
register_model(_IntegerVectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, INT_VECTOR)
)


@primitive
def make_zeros(_: Any) -> Any:
    return _INTEGER_VECTOR_TYPE(), lambda *_: INT_VECTOR(None)


@primitive
def convert_to_float(_: Any, vector: Any) -> Any:
    def generate_ir(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.sitofp(arguments[0], FLOAT_VECTOR)

    return VECTOR_TYPE(vector), generate_ir


def _get_group_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: list[Any], target_type: Any
) -> Any:
    """Return the address of `array[index]`, with zeros for the axes that `index` leaves out."""
    full_index = index + [cgutils.intp_t(0)] * (array_type.ndim - len(index))
    return get_element_pointer(context, builder, array_type, array, full_index, target_type)


def _load_at(builder: Any, pointer: Any, offset: int) -> Any:
    return builder.load(builder.gep(pointer, [cgutils.intp_t(offset)]), align=1)


def _get_stored_weights(context: Any, builder: Any, panel_type: Any, panel: Any, group: Any) -> Any:
    """Return the address of the values of `group` in `panel`, one vector per input pair."""
    vector_type = ir.VectorType(context.get_data_type(panel_type[0].dtype), 2 * LANES)
    values = builder.extract_value(panel, 0)
    return _get_group_pointer(context, builder, panel_type[0], values, [group], vector_type)


def _load_multipliers(context: Any, builder: Any, panel_type: Any, panel: Any, group: Any) -> Any:
    """Return the multipliers of `group` in `panel`, or None if its values are int16."""
    if panel_type[0].dtype == types.int16:
        return None
    vector_type = ir.VectorType(ir.IntType(8), LANES)
    array = builder.extract_value(panel, 1)
    pointer = _get_group_pointer(context, builder, panel_type[1], array, [group], vector_type)
    return _load_at(builder, pointer, 0)


def _load_weights(builder: Any, pointer: Any, multipliers: Any) -> Iterator[Any]:
    """Yield each input pair's int16 values at `pointer`, times `multipliers` unless None."""
    if multipliers:
        each_twice = _INT32_PAIRS([lane // 2 for lane in range(2 * LANES)])
        repeated = builder.shuffle_vector(multipliers, multipliers, each_twice)
        multipliers = builder.zext(repeated, _INT16_PAIRS)
    for pair in range(PAIRS_PER_GROUP):
        weights = builder.sext(_load_at(builder, pointer, pair), _INT16_PAIRS)
        yield builder.mul(weights, multipliers) if multipliers else weights


def _add_pair_products(builder: Any, sums: Any, weights: Any, input_pair: Any) -> Any:
    """Return `sums` plus `weights` times `input_pair`. The pair's product is one instruction."""
    inputs = builder.bitcast(broadcast_scalar(builder, input_pair), _INT16_PAIRS)
    products = builder.mul(builder.sext(weights, _INT32_PAIRS), builder.sext(inputs, _INT32_PAIRS))
    even = builder.shuffle_vector(products, products, INT_VECTOR(list(range(0, 2 * LANES, 2))))
    odd = builder.shuffle_vector(products, products, INT_VECTOR(list(range(1, 2 * LANES, 2))))
    new_sums = builder.add(sums, builder.add(even, odd))
    # Without a fence, LLVM reassociates a group's additions, and spills the products.
    fence_type = ir.FunctionType(FLOAT_VECTOR, [FLOAT_VECTOR])
    fence_name = f"llvm.arithmetic.fence.v{LANES}f32"
    fence = cgutils.get_or_insert_function(builder.module, fence_type, fence_name)
    fenced_sums = builder.call(fence, [builder.bitcast(new_sums, FLOAT_VECTOR)])
    return builder.bitcast(fenced_sums, INT_VECTOR)


@primitive
def copy_group(_: Any, target: Any, panel: Any, group: Any) -> Any:
    """Set `target`, [pair, column * 2], to the int16 weights of `group` in `panel`."""

    def generate_ir(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pointer = _get_group_pointer(context, builder, target, arguments[0], [], _INT16_PAIRS)
        source = _get_stored_weights(context, builder, panel, *arguments[1:])
        multipliers = _load_multipliers(context, builder, panel, *arguments[1:])
        for pair, weights in enumerate(_load_weights(builder, source, multipliers)):
            builder.store(weights, builder.gep(pointer, [cgutils.intp_t(pair)]), align=1)

    return types.void(target, panel, types.intp), generate_ir


@primitive
def add_group_products(_: Any, sums: Any, inputs: Any, panel: Any, group: Any) -> Any:
    """Return `sums`, one vector per row of `inputs`, plus the products of the inputs in `group`."""

    def generate_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        row_sums = cgutils.unpack_tuple(builder, arguments[0])
        indices = ([cgutils.intp_t(row), arguments[3]] for row in range(len(row_sums)))
        rows = [
            _get_group_pointer(context, builder, inputs, arguments[1], index, ir.IntType(32))
            for index in indices
        ]
        source = _get_stored_weights(context, builder, panel, *arguments[2:])
        multipliers = _load_multipliers(context, builder, panel, *arguments[2:])
        if multipliers and len(rows) == 1:  # multiplying the sum is cheaper than each weight
            total = INT_VECTOR(None)
            for pair, weights in enumerate(_load_weights(builder, source, None)):
                total = _add_pair_products(
                    builder, total, weights, _load_at(builder, rows[0], pair)
                )
            total = builder.mul(total, builder.zext(multipliers, INT_VECTOR))
            return context.make_tuple(builder, sums, [builder.add(row_sums[0], total)])
        for pair, weights in enumerate(_load_weights(builder, source, multipliers)):
            row_sums = [
                _add_pair_products(builder, total, weights, _load_at(builder, row, pair))
                for total, row in zip(row_sums, rows, strict=True)
            ]
        return context.make_tuple(builder, sums, row_sums)

    return sums(sums, inputs, panel, types.intp), generate_ir


@primitive
def store_integers(_: Any, target: Any, offset: Any, vector: Any) -> Any:
    """Store the integral `vector` in the int16 array `target`, at `offset`."""

    def generate_ir(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        int16_vector = ir.VectorType(ir.IntType(16), LANES)
        index = [arguments[1]]
        pointer = get_element_pointer(context, builder, target, arguments[0], index, int16_vector)
        builder.store(builder.fptosi(arguments[2], int16_vector), pointer, align=1)

    return types.void(target, types.intp, vector), generate_ir
