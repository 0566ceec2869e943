"""The demo: the real service on temporary data, trained on ratings from simulated raters."""

import logging
import os
import secrets
import signal
from tempfile import TemporaryDirectory
from threading import Event, Thread

from app.demo.scenario import DemoReporter, ScenarioConfig, run_scenario
from app.server.http_server import run_server
from app.server.listener import get_browser_url, open_listener
from app.settings import Settings
from rapport_client import Admin, Client, RapportError

_INHERITED_VARIABLES = (
    "RAPPORT_MODEL",
    "RAPPORT_DEVICE",
    "RAPPORT_PRECISION",
    "RAPPORT_REWARD_ENCODER",
    "RAPPORT_ABUSE_MODEL",
    "RAPPORT_MODERATION_ENCODER",
)
_REQUEST_TIMEOUT_SECONDS = 3600  # the first requests wait for the models' download


def run_demo(
    port: int, config: ScenarioConfig, reporter: DemoReporter, *, keep_serving: bool
) -> bool:
    """Serve on `port` while the simulation runs, and until a signal if `keep_serving` is set.

    Return False if the server stopped before the simulation completed.
    """
    simulation_completed = Event()
    server_stopped = Event()

    def drive_server(url: str, admin_key: str) -> None:
        try:
            with (
                Client(url, admin_key, timeout=_REQUEST_TIMEOUT_SECONDS, trust_env=False) as client,
                Admin(url, admin_key, timeout=_REQUEST_TIMEOUT_SECONDS, trust_env=False) as admin,
            ):
                run_scenario(client, admin, config, reporter)
            simulation_completed.set()
        except RapportError as error:
            if not server_stopped.is_set():  # a server that failed to start reports its own error
                reporter.report_error(error)
        finally:
            if simulation_completed.is_set() and keep_serving:
                reporter.report_chat_url(f"{url}/#admin={admin_key}")
            elif not server_stopped.is_set():
                signal.raise_signal(signal.SIGTERM)

    logging.getLogger("app").setLevel(logging.WARNING)
    with (
        TemporaryDirectory(prefix="rapport-demo-") as data_directory,
        open_listener("127.0.0.1", port, loopback_only=True) as listener,
    ):
        admin_key = secrets.token_urlsafe()
        _set_environment(data_directory, admin_key)
        # The socket is already listening, so the first request waits for the model to load.
        arguments = (get_browser_url(listener), admin_key)
        Thread(target=drive_server, args=arguments, daemon=True).start()
        try:
            run_server(Settings.from_environment(), listener, with_worker=True)
        except SystemExit:  # raised on SIGTERM
            return simulation_completed.is_set()
        finally:
            server_stopped.set()
    return True


def _set_environment(data_directory: str, admin_key: str) -> None:
    """Replace the user's RAPPORT_* variables, which the worker process also reads."""
    for name in list(os.environ):
        if name.upper().startswith("RAPPORT_") and name not in _INHERITED_VARIABLES:
            del os.environ[name]
    os.environ.update(
        # Approved answers need neither model, and each is a large download.
        RAPPORT_MODEL=os.environ.get("RAPPORT_MODEL") or "none",
        RAPPORT_ABUSE_MODEL=os.environ.get("RAPPORT_ABUSE_MODEL") or "none",
        RAPPORT_DATA_DIR=data_directory,
        RAPPORT_ADMIN_KEY=admin_key,
        RAPPORT_ROUND_INTERVAL_SECONDS="0",
    )
