"""Compiles the serving kernels in the background, so that no request waits for them.

Compilation holds the GIL, so a child process does it and leaves the result in Numba's disk cache.
"""

import logging
import subprocess
import sys
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from threading import Thread, get_ident

import numpy as np
from numba.core import event

from model.kernels import attention, decoder, integer_matmul, matmul, rowwise
from model.kernels.integer_simd import PAIRS_PER_GROUP
from model.kernels.simd import LANES

log = logging.getLogger(__name__)

# The KV cache's precision -> the array types of the activations and of the cache
_ARRAY_DTYPES = {
    "bfloat16": (np.int16, np.int16),
    "float16": (np.float32, np.uint16),
    "float32": (np.float32, np.float32),
}


class _CacheMissError(Exception):
    pass


class _CompilationGuard(event.Listener):
    """Raises `_CacheMissError` instead of compiling, in the thread that creates it."""

    def __init__(self) -> None:
        self._thread_id = get_ident()

    def on_start(self, _: event.Event) -> None:
        if get_ident() == self._thread_id:
            raise _CacheMissError

    def on_end(self, _: event.Event) -> None:
        pass


@cache
def compile_in_background(precision: str) -> Future[None]:
    """Start loading the kernels for `precision`, and compiling those that are not cached."""
    future: Future[None] = Future()

    def run_compilation() -> None:
        try:
            _load_or_compile_kernels(precision)
        except Exception as error:
            log.warning("The CPU kernels can't be compiled in the background: %r", error)
            future.set_exception(error)
        else:
            future.set_result(None)

    # Not an executor, whose thread would delay the process's exit.
    Thread(target=run_compilation, name="compiler", daemon=True).start()
    return future


def _load_or_compile_kernels(precision: str) -> None:
    with suppress(_CacheMissError), event.install_listener("numba:compile", _CompilationGuard()):
        warm_up_kernels(precision)
        return
    command = [sys.executable, "-P", "-m", __name__, precision]
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    warm_up_kernels(precision)


def warm_up_kernels(precision: str) -> None:
    """Call each serving kernel with a real step's dtypes and layouts, which Numba compiles for."""
    dtype, cache_dtype = _ARRAY_DTYPES[precision]
    rows = np.zeros((LANES, LANES), dtype)
    float_rows = np.zeros((LANES, LANES), np.float32)
    rowwise.rms_norm(rows, float_rows, float_rows[0], 1.0)
    rowwise.add_residual(float_rows, rows)
    rowwise.silu_and_mul(rows, np.zeros((LANES, 2 * LANES), dtype))

    multipliers = np.zeros((1, 1, LANES), np.uint8)
    for weight_dtype in (np.int8, np.int16) if precision != "bfloat16" else (np.int8,):
        values = np.zeros((1, 1, PAIRS_PER_GROUP, 2 * LANES), weight_dtype)
        weight = values, multipliers, float_rows[0], float_rows[0]
        integer_matmul.integer_matmul(rows.copy(), rows, *weight, 1)
    matmul.add_lora(
        rows.copy(), rows, (rows, rows[None].copy(), np.arange(1)), np.ones(LANES, np.bool)
    )

    qkv = np.zeros((2, 4, LANES), dtype)
    blocks = np.zeros((2, 2, 2, attention.BLOCK_SIZE, attention.BLOCK_SIZE), cache_dtype)
    slots = np.arange(2)
    spans = np.array([[0, 0, 2]])
    block_table = np.zeros((1, 1), np.intp)
    rowwise.apply_rotary(qkv, 2, float_rows, float_rows, float_rows[:0], 1.0)
    cache = blocks, blocks.copy()
    layout = slots, slots, spans, block_table
    attention.write_and_attend(qkv, cache, 0, layout, 1)

    if precision == "float16":
        int8_weight = values.astype(np.int8), multipliers, float_rows[0], float_rows[0]
        projection = decoder.ProjectionArrays(int8_weight, decoder.NO_LORA)
        norm = float_rows[0]
        layer = decoder.DecoderLayer(norm, projection, rows, projection, norm, *[projection] * 2)
        # Without tokens, no layer runs, so the sizes need not agree.
        step = decoder.Step(rows, rows, 2, 1.0, 1, cache, layout)
        decoder.forward_layers(step, decoder.create_layer_list([layer] * 2), rows[:0])


if __name__ == "__main__":
    warm_up_kernels(sys.argv[1])
