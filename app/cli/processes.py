"""`rapport serve` and `rapport worker`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from app.errors import exit_on_startup_error
from app.library_defaults import set_library_defaults
from app.logs import configure_logging
lazy from app.server.http_server import run_server
lazy from app.server.listener import open_listener
lazy from app.settings import Settings
lazy from app.worker.process import run_worker_process

PortOption = Annotated[int, typer.Option(ge=0, le=65535, description="0 selects a free port.")]


def start_server(
    host: Annotated[str, typer.Option(description="The address to listen on.")] = "127.0.0.1",
    port: PortOption = 8000,
    no_worker: Annotated[
        bool, typer.Option("--no-worker", description="Only serve; run `rapport worker` yourself.")
    ] = False,
) -> None:
    """Serve the chat page and the API, and train in the background."""
    with configure_service_process():
        settings = Settings.from_environment()
        with open_listener(host, port, loopback_only=settings.local_only) as listener:
            run_server(settings, listener, with_worker=not no_worker)


def start_worker(
    heartbeat_path: Annotated[
        Path | None,
        typer.Option(
            "--heartbeat", description="A file to touch periodically while it is healthy."
        ),
    ] = None,
    parent_pid: Annotated[int | None, typer.Option("--parent", hidden=True)] = None,
) -> None:
    """Run training rounds, without serving."""
    with configure_service_process():
        run_worker_process(heartbeat_path, parent_pid)


@contextmanager
def configure_service_process() -> Iterator[None]:
    """Configure libraries and logging. On a StartupError, print one line and exit with code 1."""
    set_library_defaults()
    configure_logging(as_json=os.environ.get("RAPPORT_LOG_FORMAT") == "json")
    with exit_on_startup_error():
        yield
