"""Runs the API under uvicorn, and supervises the worker process."""

import asyncio
import signal
import socket
import sys
from contextlib import nullcontext

import uvicorn
from fastapi import FastAPI

from app import keys
from app.heap import freeze_allocations, trim_heap
from app.openmp import release_openmp_pool
from app.server.http_protocol import HttpProtocol
from app.server.listener import BACKLOG, get_browser_url
from app.settings import Settings
from app.store.opening import open_store
from app.training.gate_cases import read_cases
from app.worker.fork import fork_worker
from app.worker.supervisor import get_worker_command, supervise_process

_DRAIN_SECONDS = 6
_SHUTDOWN_SECONDS = 9  # Docker kills a container 10 s after asking it to stop
_KEEP_ALIVE_SECONDS = 75  # longer than clients' and proxies' own, so that they close first
# asyncio accepts `backlog` connections at once, before the connection limit can see any of them.
_ACCEPT_BATCH_SIZE = 16
_TICKS_PER_TIMEOUT_CHECK = 5  # uvicorn ticks every 0.1 s
_TICKS_PER_IDLE_CHECK = 20


def run_server(settings: Settings, listener: socket.socket, *, with_worker: bool) -> None:
    """Serve until Ctrl-C or SIGTERM."""
    # uvicorn raises the signal again once it has drained, which by default skips all clean-up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # A problem with the store or the cases is reported before PyTorch's slow import.
    database, _ = open_store(settings)
    database.close()
    read_cases(settings)
    if sys.stdout.isatty():
        print("Loading the model...")
    with freeze_allocations():
        from app.main import create_app
    with fork_worker(listener) if with_worker else nullcontext() as forked:
        app = create_app(settings)
        release_openmp_pool()
        server = HttpServer(app)
        _print_urls(settings, listener, app.state.services.model_name)
        # The worker starts last, so that the model is already downloaded.
        with supervise_process(get_worker_command(), forked) if with_worker else nullcontext():
            server.run([listener])


def _print_urls(settings: Settings, listener: socket.socket, model_name: str) -> None:
    url = str(settings.public_url or get_browser_url(listener)).rstrip("/")
    print(f"Rapport is serving {model_name} at {url}", flush=True)
    if settings.admin_key is None:
        print(f"Sign in as the admin: {url}/#admin={keys.load_admin_key(settings)}", flush=True)


class HttpServer(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        config = uvicorn.Config(
            app,
            http=HttpProtocol,
            backlog=_ACCEPT_BATCH_SIZE,
            proxy_headers=False,  # a header must not make a remote client look local
            access_log=False,  # query strings contain user names
            log_config=None,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        super().__init__(config)
        self._backend = app.state.services.chat.backend
        self._checked_request_count = 0
        self._trimmed_request_count = 0

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(BACKLOG)  # asyncio has also set the kernel's queue to the batch size

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_PER_TIMEOUT_CHECK == 0:
            for connection in list(self.server_state.connections):
                if isinstance(connection, HttpProtocol):
                    connection.enforce_timeouts()
        if counter % _TICKS_PER_IDLE_CHECK == 0:
            self._trim_heap_if_idle()
        return await super().on_tick(counter)

    def _trim_heap_if_idle(self) -> None:
        """Trim once after each burst of requests: during one, the pages would be needed again."""
        request_count = self.server_state.total_requests
        is_idle = request_count == self._checked_request_count and not self.server_state.tasks
        self._checked_request_count = request_count
        if is_idle and request_count != self._trimmed_request_count:
            self._trimmed_request_count = request_count
            asyncio.get_running_loop().run_in_executor(None, trim_heap)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Cancel and store the replies that outlast `_DRAIN_SECONDS`, before uvicorn's timeout."""
        loop = asyncio.get_running_loop()
        loop.call_later(_DRAIN_SECONDS, loop.run_in_executor, None, self._backend.close)
        await super().shutdown(sockets)
