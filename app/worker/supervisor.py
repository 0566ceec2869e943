"""Runs the worker as a child of the API process, restarts it, and ends it with the API."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Event, Thread

import psutil

from app.worker.fork import ForkedWorker

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 60  # with the watchdog's 90 s, a hung worker is replaced within 3 minutes
_BACKOFF_RESET_SECONDS = 600  # an exit after this uptime is not a startup failure
_STOP_TIMEOUT_SECONDS = 20  # short, since a stopped worker may hold the write lock


def get_worker_command() -> list[str]:
    # -P keeps an `app` package in the working directory from being imported instead of this one.
    return [sys.executable, "-P", "-m", "app.cli", "worker", "--parent", str(os.getpid())]


@contextmanager
def supervise_process(
    command: Sequence[str], forked: ForkedWorker | None = None, initial_backoff: float = 1.0
) -> Iterator[None]:
    """Run `command` for as long as the block does, and restart it with exponential backoff.

    `forked` replaces the first run. A stopped process is killed. One that hangs ends itself
    (`app.worker.watchdog`).
    """
    stop_event = Event()
    thread = Thread(
        target=_run_restart_loop,
        args=(command, forked, initial_backoff, stop_event),
        name="supervisor",
        daemon=True,
    )
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def _run_restart_loop(
    command: Sequence[str], forked: ForkedWorker | None, initial_backoff: float, stop_event: Event
) -> None:
    backoff = initial_backoff
    while not stop_event.is_set():
        started_at = time.monotonic()
        if forked:
            forked.resume()
            exit_description = _wait_for_exit(forked, stop_event)
            forked = None
        else:
            exit_description = _run_process(command, stop_event)
        if stop_event.is_set():
            return
        if time.monotonic() - started_at > _BACKOFF_RESET_SECONDS:
            backoff = initial_backoff
        log.warning("The worker %s. Starting it again in %g s.", exit_description, backoff)
        stop_event.wait(backoff)
        backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)


def _run_process(command: Sequence[str], stop_event: Event) -> str:
    try:
        process = _start_process(command)
    except OSError as error:  # usually a temporary lack of memory
        return f"could not be started ({error.strerror})"
    return _wait_for_exit(process, stop_event)


def _wait_for_exit(process: subprocess.Popen[bytes] | ForkedWorker, stop_event: Event) -> str:
    """Return a description of the exit of `process`, which is killed once `stop_event` is set."""
    stopped_seconds = 0.0
    while (exit_code := process.poll()) is None:
        # Counted in polls, since the clock also runs while this process is itself suspended.
        stopped_seconds = stopped_seconds + _POLL_SECONDS if _is_stopped(process.pid) else 0.0
        if stopped_seconds >= _STOP_TIMEOUT_SECONDS or stop_event.wait(_POLL_SECONDS):
            process.kill()  # a round is safe to kill at any point
            process.wait()
    if stopped_seconds >= _STOP_TIMEOUT_SECONDS:
        return f"was stopped for {_STOP_TIMEOUT_SECONDS:g} s, and has been killed"
    if exit_code < 0:
        return f"was killed by signal {-exit_code}"
    return f"ended with code {exit_code}"


def _is_stopped(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    return False


def _start_process(command: Sequence[str]) -> subprocess.Popen[bytes]:
    """Start `command` in a new process group, so that Ctrl-C is not mistaken for a crash."""
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, creationflags=flags)
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
