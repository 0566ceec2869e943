"""Decorators that compile a kernel on first use, release the GIL, and cache the code on disk."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, wraps
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import Any, cast

import numba
from numba.np.ufunc.parallel import threading_layer

_WORKQUEUE_LOCK = Lock()
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_SOURCE_DIGEST = sha256(_SOURCES).hexdigest()[:8]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that allocates no array.

    It counts no references, which would cost two atomic operations for each slice.
    """
    return _compile(function, _nrt=False)


def allocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    return _compile(function, _nrt=True)


def parallel_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function whose `prange` loops run on several threads."""
    return _guard_launch(_compile(function, parallel=True))


def launching_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that calls parallel kernels."""
    return _guard_launch(_compile(function, _nrt=True))


def _guard_launch[Function: Callable[..., Any]](compiled: Function) -> Function:
    @wraps(compiled, updated=())
    def launch(*arguments: Any) -> Any:
        with _get_launch_lock():
            return compiled(*arguments)

    launch._numba_type_ = numba.typeof(compiled)  # type: ignore[attr-defined]  # for other kernels
    return cast(Function, launch)


def _compile[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    # Numba names a cache file after the function, and invalidates it only if the function's own
    # file changes. A kernel also contains the code and constants of other files.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    njit: Any = numba.njit  # its type stubs lack some options
    compiled = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    with suppress(RuntimeError):  # without a writable cache directory, every process compiles
        compiled.enable_caching()
    return cast(Function, compiled)


@cache
def _get_launch_lock() -> AbstractContextManager[Any]:
    """Without OpenMP or TBB, Numba aborts the process if two threads launch kernels at once."""
    numba.get_num_threads()  # selects the threading layer
    return _WORKQUEUE_LOCK if threading_layer() == "workqueue" else nullcontext()
