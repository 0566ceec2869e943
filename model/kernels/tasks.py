"""Atomic counters from which threads claim tasks.

With a fixed split, a kernel would run at the speed of its slowest thread: one on an efficiency
core, one that shares its core, or one that wakes late.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from model.kernels.jit import allocating_kernel
from model.kernels.simd import Array, get_element_pointer, primitive

_COUNTER_STRIDE = 16  # 128 bytes, so that no two counters share a cache line


@allocating_kernel
def create_task_counters(count: int) -> Array:
    return np.zeros((count, _COUNTER_STRIDE), np.intp)


@primitive
def claim_task(_: Any, counters: Any, index: Any) -> Any:
    """Increment counter `index` of `counters`, and return its previous value."""

    def generate_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        position = [arguments[1], cgutils.intp_t(0)]
        pointer = get_element_pointer(
            context, builder, counters, arguments[0], position, cgutils.intp_t
        )
        return builder.atomic_rmw("add", pointer, cgutils.intp_t(1), "monotonic")

    return types.intp(counters, types.intp), generate_ir
