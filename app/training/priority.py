"""Shares the CPU with chat: computation runs at low priority, and transactions never do.

An unprivileged thread can't raise its priority again, so each priority has a thread of its own.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import get_native_id

LOW_PRIORITY_THREAD_NAME = "low-priority"
# Linux weighs niceness 6 at 272 and niceness 0 at 1024: 21% of a core that chat keeps busy.
NICENESS = 6


def lower_thread_priority() -> None:
    """Threads that the calling thread starts afterwards, such as OpenMP's, inherit the priority.

    Does nothing on Windows, where a thread of lower priority starves while every core is busy.
    """
    with suppress(OSError):  # a sandbox may forbid it
        if sys.platform == "linux":
            _raise_niceness(get_native_id())
        elif sys.platform != "win32":
            _raise_niceness(0)  # niceness belongs to the whole process here


_low_priority_executor = ThreadPoolExecutor(1, LOW_PRIORITY_THREAD_NAME, lower_thread_priority)
_normal_priority_executor = ThreadPoolExecutor(1, "normal-priority")


def run_at_low_priority[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `function`, which must write to the database only through `run_at_normal_priority`."""
    # Starts that executor's thread from this one, so that it inherits the normal priority.
    _normal_priority_executor.submit(int).result()
    return _low_priority_executor.submit(function, *args, **kwargs).result()


def run_at_normal_priority[**P, T](
    function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
) -> T:
    """Call `function`. The low-priority caller blocks, so it does not contend for the GIL."""
    return _normal_priority_executor.submit(function, *args, **kwargs).result()


if sys.platform != "win32":

    def _raise_niceness(task_id: int) -> None:
        niceness = max(os.getpriority(os.PRIO_PROCESS, task_id), NICENESS)
        os.setpriority(os.PRIO_PROCESS, task_id, niceness)
