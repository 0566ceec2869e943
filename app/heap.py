"""Controls the garbage collector and the C allocator."""

import atexit
import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def freeze_allocations() -> Iterator[None]:
    """Disable garbage collection in the block, then exclude all live objects from collections.

    This is for imports: PyTorch and Transformers create many objects that are never
    freed. Load no model in the block, since a frozen reference cycle is never collected.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        # Triton's bindings print a leak report to stderr unless finalization collects them.
        atexit.register(gc.unfreeze)


def trim_heap() -> None:
    """Return freed memory to the OS: glibc retains hundreds of MB after hot swaps or a round."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
