"""Environment variables that configure PyTorch, NumPy and the Hugging Face libraries."""

import os
import sys

_HUB_TIMEOUT_VARIABLE = "HF_HUB_ETAG_TIMEOUT"
_MAX_HUB_TIMEOUT_SECONDS = 86_400
_LIBRARY_DEFAULTS = {
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages for tensors; PyTorch reads it once, on import
    # Each matmul shape compiles a kernel, and by default both caches keep about 1,000 of them.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "128",
    "LRU_CACHE_CAPACITY": "128",
    # NumPy's BLAS threads otherwise spin for 2**28 cycles after a call, and slow the next kernels.
    "OPENBLAS_THREAD_TIMEOUT": "4",
    "TOKENIZERS_PARALLELISM": "false",  # its threads would compete with PyTorch's
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
}
if sys.platform == "linux":
    # GNU OpenMP's threads then spin briefly between kernels instead of sleeping.
    _LIBRARY_DEFAULTS |= {"OMP_WAIT_POLICY": "ACTIVE", "GOMP_SPINCOUNT": "10000"}


def set_library_defaults() -> None:
    """Set each variable that the user hasn't set. Call it before importing PyTorch."""
    for name, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(name, value)
    cap_hub_timeout()


def cap_hub_timeout() -> None:
    """Limit HF_HUB_ETAG_TIMEOUT to a day: the hub's client overflows on one of over 24 days."""
    if int(os.environ.get(_HUB_TIMEOUT_VARIABLE) or 0) > _MAX_HUB_TIMEOUT_SECONDS:
        os.environ[_HUB_TIMEOUT_VARIABLE] = str(_MAX_HUB_TIMEOUT_SECONDS)
