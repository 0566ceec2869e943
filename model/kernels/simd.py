"""A SIMD vector of `LANES` floats as a Numba type, which LLVM maps to the CPU's vector registers.

Numba's auto-vectorizer cannot keep a tile of accumulators in registers, and has no 16-bit
floats: here, an int16 array holds bfloat16 values, and a uint16 array holds float16 values.
"""

import operator
from collections.abc import Callable
from math import factorial, log
from typing import Any, cast

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

from model.kernels.jit import kernel

# NUMBA_CPU_FEATURES may be empty, for a generic CPU.
_CONFIGURED_FEATURES = cast(Any, config).CPU_FEATURES
_CPU_FEATURES = get_host_cpu_features() if _CONFIGURED_FEATURES is None else _CONFIGURED_FEATURES
# Two of AVX-512's or AVX2's registers, so that a tile of accumulators fits in the register file.
LANES = 32 if "+avx512bw" in _CPU_FEATURES else 16
# Elsewhere, as on Arm, an int16 product is no faster than the float32 one of a BLAS library.
HAS_AVX2 = "+avx2" in _CPU_FEATURES and "+f16c" in _CPU_FEATURES
# What a layer's sizes must be a multiple of, on every CPU.
SIZE_MULTIPLE = 32

Array = NDArray[Any]
Vector = Any  # exists only inside a kernel

FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
INT_VECTOR = ir.VectorType(ir.IntType(32), LANES)
_HALF_VECTOR = ir.VectorType(ir.HalfType(), LANES)
# The Taylor series of 2**x, highest order first.
_EXP2_COEFFICIENTS = tuple(log(2) ** n / factorial(n) for n in range(6, -1, -1))


class _VectorType(types.Type):
    pass


VECTOR_TYPE = _VectorType("Vector")
primitive: Callable[[Callable[..., Any]], Callable[..., Any]] = cast(Any, intrinsic)
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, FLOAT_VECTOR)
)


def _make_int_vector(value: int) -> Any:
    return ir.Constant(INT_VECTOR, [value] * LANES)


def get_element_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, target_type: Any
) -> Any:
    """Return the address of `array[index]`, cast to a pointer to `target_type`."""
    array_struct = context.make_array(array_type)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, array_type, array_struct, index)
    return builder.bitcast(pointer, target_type.as_pointer())


def _get_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return a vector pointer for an intrinsic whose `arguments` begin with (array, index)."""
    array_type = signature.args[0]
    index = cgutils.unpack_tuple(builder, arguments[1])
    vector_type = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
    return get_element_pointer(context, builder, array_type, arguments[0], index, vector_type)


@primitive
def load(_: Any, array: Any, index: Any) -> Any:
    """Load `LANES` values from `index` along the last axis. No bounds check."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(_get_vector_pointer(context, builder, signature, arguments), align=1)
        if array.dtype == types.int16:
            float_bits = builder.shl(builder.zext(values, INT_VECTOR), _make_int_vector(16))
            return builder.bitcast(float_bits, FLOAT_VECTOR)
        if array.dtype == types.uint16:
            return builder.fpext(builder.bitcast(values, _HALF_VECTOR), FLOAT_VECTOR)
        return values

    return VECTOR_TYPE(array, types.UniTuple(types.intp, array.ndim)), generate_ir


@primitive
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` at `index`, rounded to the format of `array`. No bounds check."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_vector_pointer(context, builder, signature, arguments)
        values = arguments[2]
        if array.dtype == types.int16:
            rounded = builder.add(builder.bitcast(values, INT_VECTOR), _make_int_vector(0x8000))
            high_bits = builder.lshr(rounded, _make_int_vector(16))
            values = builder.trunc(high_bits, pointer.type.pointee)
        elif array.dtype == types.uint16:
            values = builder.bitcast(builder.fptrunc(values, _HALF_VECTOR), pointer.type.pointee)
        builder.store(values, pointer, align=1)

    return types.void(array, types.UniTuple(types.intp, array.ndim), vector), generate_ir


@primitive
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch the cache line of `array[index]`. An index that is out of bounds is harmless."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_vector_pointer(context, builder, signature, arguments)
        address = builder.bitcast(pointer, cgutils.voidptr_t)
        operands = [address, *map(ir.IntType(32), (0, 3, 1))]  # read, highest locality, data cache
        function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, operands)

    return types.void(array, types.UniTuple(types.intp, array.ndim)), generate_ir


def broadcast_scalar(builder: Any, value: Any) -> Any:
    """Return the IR `value` repeated in every lane, or unchanged if it is a float vector."""
    if value.type == FLOAT_VECTOR:
        return value
    zeros = ir.VectorType(value.type, LANES)(None)
    vector = builder.insert_element(zeros, value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, _make_int_vector(0))


def _define_binary_operation(
    build_ir: Callable[[Any, Any, Any], Any],
) -> Callable[[Vector, Vector], Vector]:
    """Return an intrinsic for `build_ir(builder, left, right)` that broadcasts scalar operands."""

    def resolve_types(_: Any, left: Any, right: Any) -> Any:
        def generate_ir(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
            return build_ir(builder, *(broadcast_scalar(builder, value) for value in arguments))

        operand_types = (
            operand if operand == VECTOR_TYPE else types.float32 for operand in (left, right)
        )
        return VECTOR_TYPE(*operand_types), generate_ir

    return primitive(resolve_types)


def _overload_operator(python_operator: Callable[..., Any], instruction: str) -> None:
    operation = _define_binary_operation(
        lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"])
    )

    # Not annotated: Numba requires the same annotations as the lambda's.
    def select_implementation(left, right):  # type: ignore[no-untyped-def]
        if VECTOR_TYPE in (left, right):
            return lambda left, right: operation(left, right)
        return None

    overload(python_operator)(select_implementation)


_overload_operator(operator.add, "fadd")
_overload_operator(operator.iadd, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")

# A NaN in the second operand propagates, so that a diverged model yields NaN logits.
maximum = _define_binary_operation(
    lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right)
)
minimum = _define_binary_operation(
    lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), left, right)
)


def _wrap_llvm_intrinsic(name: str, return_type: Any, *constants: Any) -> Callable[[Vector], Any]:
    """Return an intrinsic that calls the LLVM function `name` on `constants` and a vector."""

    def resolve_types(_: Any, vector: Any) -> Any:
        def generate_ir(context: Any, builder: Any, __: Any, arguments: Any) -> Any:
            operands = [*constants, *arguments]
            operand_types = [operand.type for operand in operands]
            function_type = ir.FunctionType(context.get_value_type(return_type), operand_types)
            full_name = f"{name}.v{LANES}f32"
            function = cgutils.get_or_insert_function(builder.module, function_type, full_name)
            return builder.call(function, operands, fastmath=["reassoc"])

        return return_type(vector), generate_ir

    return primitive(resolve_types)


reduce_sum = _wrap_llvm_intrinsic("llvm.vector.reduce.fadd", types.float32, ir.FloatType()(0))
reduce_max = _wrap_llvm_intrinsic("llvm.vector.reduce.fmax", types.float32)
round_nearest = _wrap_llvm_intrinsic("llvm.rint", VECTOR_TYPE)


@primitive
def splat(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""

    def generate_ir(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return broadcast_scalar(builder, arguments[0])

    return VECTOR_TYPE(types.float32), generate_ir


@primitive
def _exp2_integer(_: Any, exponents: Any) -> Any:
    """Return `2**exponents` for integral `exponents`, by writing float32's exponent bits."""

    def generate_ir(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        biased = builder.add(builder.fptosi(arguments[0], INT_VECTOR), _make_int_vector(127))
        return builder.bitcast(builder.shl(biased, _make_int_vector(23)), FLOAT_VECTOR)

    return VECTOR_TYPE(exponents), generate_ir


@kernel
def exp(vector: Vector) -> Vector:
    """Return `e**vector`, clamped to [2**-60, 2**60], because subnormal arithmetic is slow."""
    exponent = maximum(-60.0, minimum(60.0, vector * (1 / log(2))))
    integer_part = round_nearest(exponent)
    series = splat(0.0)
    for coefficient in _EXP2_COEFFICIENTS:
        series = series * (exponent - integer_part) + coefficient
    return series * _exp2_integer(integer_part)
