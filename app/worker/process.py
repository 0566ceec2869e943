"""The entry point of the worker process."""

import multiprocessing
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread

import psutil

from app.heap import freeze_allocations
from app.worker.priority import lower_session_priority
from app.worker.watchdog import Watchdog
from model.nn.progress import install_module_hook
lazy from app.settings import Settings

_PARENT_POLL_SECONDS = 0.5


def run_worker_process(heartbeat_path: Path | None, parent_pid: int | None) -> None:
    """Run the worker at low priority, until a signal arrives or process `parent_pid` exits."""
    # A round is safe to kill at any point, and Python's handler would wait for PyTorch to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Otherwise Numba creates a named semaphore, which is reported as leaked at every shutdown.
    multiprocessing.set_start_method("spawn", force=True)
    lower_session_priority()
    if parent_pid is not None:
        _exit_with_parent(parent_pid)
    watchdog = Watchdog()
    with watchdog.monitor_process():
        settings = Settings.from_environment()  # validated before PyTorch is imported
        with freeze_allocations():
            from app.worker.loop import run_worker
        install_module_hook()
        run_worker(settings, heartbeat_path, watchdog.record_progress)


def _exit_with_parent(parent_pid: int) -> None:
    """Exit this process when `parent_pid` has exited, even if that was killed without cleanup."""

    def wait_for_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_PARENT_POLL_SECONDS)
        os._exit(0)

    Thread(target=wait_for_parent, name="parent-watch", daemon=True).start()
