"""Forks the first worker from the API, so that the two share the memory of the imported libraries.

PyTorch and the other libraries allocate about 0.4 GB on import, and take seconds of CPU time.
"""

import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

lazy from setproctitle import getproctitle, setproctitle

from app.errors import exit_on_startup_error
from app.worker.process import run_worker_process


class ForkedWorker:
    """A worker that waits for `resume`. Its other members are those of `subprocess.Popen`."""

    def __init__(self, listener: socket.socket) -> None:
        context = multiprocessing.get_context("fork")
        self._reader, self._writer = context.Pipe(duplex=False)
        self._process = context.Process(target=self._run_child, args=(listener, os.getpid()))
        self._process.start()
        assert self._process.pid is not None
        self.pid = self._process.pid

    def resume(self) -> None:
        self._writer.send(None)

    def poll(self) -> int | None:
        return self._process.exitcode

    def kill(self) -> None:
        self._process.kill()

    def wait(self) -> None:
        self._process.join()

    def close(self) -> None:
        self.kill()
        self.wait()

    def _run_child(self, listener: socket.socket, parent_pid: int) -> None:
        os.setpgid(0, 0)  # so that Ctrl-C is not mistaken for a crash
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        setproctitle(f"rapport worker of {getproctitle()}")
        listener.close()
        self._writer.close()
        try:
            self._reader.recv()
        except EOFError:  # the API was killed while it was starting
            return
        with exit_on_startup_error():
            run_worker_process(None, parent_pid)


@contextmanager
def fork_worker(listener: socket.socket) -> Iterator[ForkedWorker | None]:
    """Yield a worker that ends with the block, or None where a fork is unsafe or fails.

    Call it before any model loads: neither OpenMP's threads nor CUDA survive a fork.
    """
    with ExitStack() as stack:
        worker = None
        # macOS's system libraries are not fork-safe, and another thread may hold a lock.
        if sys.platform == "linux" and threading.active_count() == 1:
            with suppress(OSError):  # the supervisor then retries, and logs the cause
                worker = stack.enter_context(closing(ForkedWorker(listener)))
        yield worker
