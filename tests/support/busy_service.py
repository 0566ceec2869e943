"""An API and a worker process that can be killed, with clients that chat and rate continuously."""

import multiprocessing
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from random import Random
from threading import Event

from app.cli.main import cli
from rapport_client import Admin, Client, RapportError
from rapport_client.types import Status
from tests.support.object_store import find_free_ports
from tests.support.scratch_service import build_environment

_KEY = "for-this-run-only"
_CLIENT_COUNT = 4
_TIMEOUT_SECONDS = 600
# These imports dominate start-up, so each process is forked from a server that preloads them.
_PRELOADED_MODULES = ["app.main", "app.worker.loop", "model.policies.transformer.loading"]
# The timer triggers every round, so that no operator action affects the outcome.
_SETTINGS = {
    "api_key": _KEY,
    "admin_key": _KEY,
    "reward_encoder": "none",
    "abuse_model": "none",
    "max_reply_tokens": 8,
    "round_interval_seconds": 0.05,
    "round_min_ratings": 1,
    "canary_share": 0,
}


class BusyService:
    def __init__(self, settings: Mapping[str, object]) -> None:
        (port,) = find_free_ports(1)
        self._url = f"http://127.0.0.1:{port}"
        self._variables = build_environment({**_SETTINGS, **settings})
        self._commands = {"API": ["serve", "--no-worker", f"--port={port}"], "worker": ["worker"]}
        self._stop_event = Event()
        self.processes: dict[str, BaseProcess] = {}
        self.acknowledged_scores: dict[str, float] = {}  # by reply id
        self.served_versions: list[int] = []  # the version of each reply
        self.error_counts = Counter[int | None]()  # by HTTP status; None for no response

    @contextmanager
    def run(self) -> Iterator[None]:
        with ThreadPoolExecutor(_CLIENT_COUNT) as pool:
            client_results = pool.map(self._run_client, range(_CLIENT_COUNT))
            try:
                for name in self._commands:
                    self.start(name)
                yield
            finally:
                self._stop_event.set()
                for name in list(self.processes):
                    self.kill(name)
            list(client_results)

    def start(self, name: str) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED_MODULES)
        process = context.Process(target=_run_cli, args=(self._commands[name], self._variables))
        process.start()
        self.processes[name] = process

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        process.kill()
        process.join()

    def wait_until(self, condition: Callable[[], object], description: str) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            if exited_names := [
                name for name, process in self.processes.items() if not process.is_alive()
            ]:
                raise AssertionError(f"the {exited_names[0]} process exited unexpectedly")
            with suppress(RapportError):
                if condition():
                    return
            time.sleep(0.2)
        raise TimeoutError(f"timed out after {_TIMEOUT_SECONDS} s waiting for {description}")

    def wait_for_status(self, condition: Callable[[Status], object], description: str) -> None:
        with Admin(self._url, _KEY, trust_env=False) as admin:
            self.wait_until(lambda: condition(admin.status()), description)

    def wait_for_activity(self) -> None:
        """Wait until a new rating is acknowledged and a new round has started."""
        initial_count = len(self.acknowledged_scores)
        round_start_times = set()

        def is_active(status: Status) -> bool:
            last_round = status["last_round"]
            round_start_times.add(last_round and last_round["started_at"])
            return len(round_start_times) > 1 and len(self.acknowledged_scores) > initial_count

        self.wait_for_status(is_active, "a rating and a round")

    def wait_for_new_version(self) -> None:
        """Wait until a client gets a reply from a version newer than all that were served."""
        newest_version = max(self.served_versions, default=0)
        self.wait_until(
            lambda: max(self.served_versions, default=0) > newest_version, "a new version"
        )

    def _run_client(self, client_index: int) -> None:
        rng = Random(client_index)
        user = f"user-{client_index}"
        with Client(self._url, _KEY, trust_env=False) as client:
            # The pauses leave CPU time for the worker.
            while not self._stop_event.wait(rng.uniform(0, 1)):
                try:
                    reply = client.chat("Hello", user=user)
                    score = rng.choice([-1, 1])
                    self.served_versions.append(reply["version"])
                    client.rate(reply["id"], score, user=user)
                    self.acknowledged_scores[reply["id"]] = score
                except RapportError as error:
                    self.error_counts[error.status] += 1


def _run_cli(arguments: list[str], variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)
    os.dup2(2, 1)  # stdout is reserved for the results
    cli(arguments)
