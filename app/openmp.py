"""Keeps the engine's OpenMP threads spinning between kernels.

Each thread that has run a parallel operation keeps a pool of OpenMP threads. Once all pools
together have more threads than the CPU has cores, GNU OpenMP ignores GOMP_SPINCOUNT and sleeps
after 1,000 spins, and waking a thread costs more than many kernels do.
"""

import ctypes
import os
import sys
from contextlib import suppress

_OMP_PAUSE_SOFT = 1


def release_openmp_pool() -> None:
    """End the calling thread's pool, if it has one. Its next parallel operation starts another."""
    if sys.platform == "linux":
        with suppress(OSError):  # GNU OpenMP is not loaded
            ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(_OMP_PAUSE_SOFT)
