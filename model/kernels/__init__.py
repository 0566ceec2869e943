"""Numba CPU kernels for operations that PyTorch runs slowly or as many small calls.

They operate on NumPy arrays, in which int16 represents bfloat16.
"""

import os

# Numba shares PyTorch's thread pool, and resizes it to NUMBA_NUM_THREADS, which it reads on import.
if "NUMBA_NUM_THREADS" not in os.environ:
    import torch

    os.environ["NUMBA_NUM_THREADS"] = str(torch.get_num_threads())
