"""Ends a worker that makes no progress, which frees its locks and stops its lease and heartbeat.

Progress is a completed unit of work (`model.nn.progress`), a report from the worker's loop, or a
transfer that has its own timeout. Some steps report nothing, such as loading a model or running a
long query, so computing or querying extends the deadline, up to `MAX_BUSY_SECONDS` in total.
"""

import faulthandler
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType

from app.training.priority import LOW_PRIORITY_THREAD_NAME
from app.worker.timing import call_periodically
from model.nn.progress import work_completed

STALL_TIMEOUT_SECONDS = 90.0
MAX_BUSY_SECONDS = 600.0

_SAMPLES_PER_TIMEOUT = 18
_MIN_CPU_FRACTION = 0.01  # of one core; lease renewals and polling loops use less
# Downloads and uploads time out by themselves. A lost peer ends the whole launch. A file lock is
# held by a process that downloads or prepares a model.
_TRANSFER_PACKAGES = (
    "filelock.",
    "fsspec.asyn.",
    "httpx2.",
    "huggingface_hub.",
    "torch.distributed.",
)
_DATABASE_PACKAGES = ("psycopg.", "sqlalchemy.engine.")
# One native call of these, such as a matrix factorization, can outlast the timeout.
_NUMERICAL_PACKAGES = ("llvmlite.", "model.", "numpy.", "scipy.", "sklearn.", "torch.")


class Watchdog:
    def __init__(
        self,
        timeout_seconds: float = STALL_TIMEOUT_SECONDS,
        max_busy_seconds: float = MAX_BUSY_SECONDS,
    ) -> None:
        self._timeout_seconds = timeout_seconds
        self._max_busy_seconds = max_busy_seconds
        self._interval_seconds = timeout_seconds / _SAMPLES_PER_TIMEOUT
        self._progressed_at = time.monotonic()
        self._cpu_seconds = time.process_time()
        self._invocations: list[tuple[int, str]] = []

    @contextmanager
    def monitor_process(self) -> Iterator[None]:
        """After `timeout_seconds` without progress, print every stack and exit with code 1."""
        self._reset_deadline()
        try:
            with call_periodically(self._sample_progress, self._interval_seconds):
                yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    def record_progress(self) -> None:
        work_completed.set()

    def _reset_deadline(self) -> None:
        # faulthandler's timer is a native thread, so it also fires while the GIL is held.
        faulthandler.dump_traceback_later(self._timeout_seconds, file=2, exit=True)

    def _sample_progress(self) -> None:
        frames = _get_working_frames()
        is_computing = self._is_computing(frames)
        if work_completed.is_set() or _is_calling(frames, _TRANSFER_PACKAGES):
            work_completed.clear()
            self._progressed_at = time.monotonic()
            self._reset_deadline()
        elif is_computing or _is_calling(frames, _DATABASE_PACKAGES):
            next_deadline = time.monotonic() + self._timeout_seconds
            if next_deadline <= self._progressed_at + self._max_busy_seconds:
                self._reset_deadline()

    def _is_computing(self, frames: list[FrameType]) -> bool:
        """Whether CPU time was used since the last sample, other than by a loop in one function."""
        cpu_seconds = time.process_time()
        cpu_fraction = (cpu_seconds - self._cpu_seconds) / self._interval_seconds
        # Not the frames themselves, which would keep their tensors alive.
        invocations = [(id(frame), frame.f_code.co_qualname) for frame in frames]
        has_moved = invocations != self._invocations
        self._cpu_seconds = cpu_seconds
        self._invocations = invocations
        is_numerical = any(_is_in_packages(frame, _NUMERICAL_PACKAGES) for frame in frames)
        return cpu_fraction >= _MIN_CPU_FRACTION and (has_moved or is_numerical)


def _get_working_frames() -> list[FrameType]:
    """Return the innermost frames of the main thread and of the low-priority thread."""
    frames = sys._current_frames()
    return [
        frames[thread.ident]
        for thread in threading.enumerate()
        if thread.ident in frames
        and (thread is threading.main_thread() or thread.name.startswith(LOW_PRIORITY_THREAD_NAME))
    ]


def _is_calling(frames: list[FrameType], prefixes: tuple[str, ...]) -> bool:
    callers = (caller for frame in frames for caller, _ in walk_stack(frame))
    return any(_is_in_packages(caller, prefixes) for caller in callers)


def _is_in_packages(frame: FrameType, prefixes: tuple[str, ...]) -> bool:
    return f"{frame.f_globals.get('__name__')}.".startswith(prefixes)
