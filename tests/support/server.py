"""A real `rapport serve` process on a free loopback port."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from app.store.artifacts import ArtifactStore
from app.store.database import Database
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

RAPPORT_COMMAND = [sys.executable, "-P", "-m", "app.cli"]
_SSL_CONTEXT = httpx.create_ssl_context()  # shared, since loading the CA bundle takes 20 ms


def build_environment(variables: Mapping[str, object]) -> dict[str, str]:
    """Return this process's environment, with `variables` as its only RAPPORT_* settings."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("RAPPORT_")
    }
    defaults = {
        "RAPPORT_REWARD_ENCODER": "none",
        "RAPPORT_ABUSE_MODEL": "none",
        "OMP_NUM_THREADS": "1",  # more threads only slow a tiny model down
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    return inherited | defaults | {name: str(value) for name, value in variables.items()}


class Server:
    """`http` calls it with no key, and `admin` with the admin key. Both outlive a restart."""

    def __init__(self, directory: Path, variables: Mapping[str, object], *, worker: bool) -> None:
        self.variables = {"RAPPORT_DATA_DIR": directory / "data", **variables}
        self.data_dir = Path(str(self.variables["RAPPORT_DATA_DIR"]))
        self.port = 0
        self._log_path = directory / "server.log"
        self._options: Sequence[str] = [] if worker else ["--no-worker"]

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self) -> str:
        """The output of the process and its worker since the last start."""
        return self._log_path.read_text(errors="replace")

    @contextmanager
    def run(self) -> Iterator[Server]:
        with ExitStack() as stack:
            stack.callback(self.stop)
            self.start()
            key = self.variables.get("RAPPORT_ADMIN_KEY")
            self.admin_key = str(key or (self.data_dir / "admin-key").read_text())
            self.http = stack.enter_context(create_client(self.url))
            self.http.headers["X-Rapport-Session"] = "1"  # as rapport_client does
            self.admin = stack.enter_context(create_client(self.url, self.admin_key))
            url = self.variables.get("RAPPORT_DATABASE_URL")
            self.database = Database(str(url) if url else self.data_dir / "rapport.db")
            stack.callback(self.database.close)
            self.artifacts = ArtifactStore(self.data_dir / "versions")
            yield self

    def start(self) -> None:
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*RAPPORT_COMMAND, "serve", "--port", str(self.port), *self._options],
                env=build_environment(self.variables),
                stdout=log,
                stderr=log,
            )

        def find_startup_line() -> re.Match[str] | None:
            assert self.process.poll() is None, f"the server ended:\n{self.log}"
            return re.search(r" at http://127\.0\.0\.1:(\d+)\n", self.log)

        self.port = int(wait_until(find_startup_line, "the server to start")[1])
        with create_client(self.url) as http:
            http.get("/readyz").raise_for_status()

    def stop(self) -> None:
        is_running = self.process.poll() is None
        children = psutil.Process(self.process.pid).children() if is_running else []
        self.process.terminate()
        try:
            self.process.wait(TIMEOUT_SECONDS)
        finally:
            self.process.kill()
            for child in children:  # the kernel compiler would run on until it has finished
                with suppress(psutil.NoSuchProcess):
                    child.kill()

    def restart(self, **changed_variables: object) -> None:
        """Restart with the same data directory and port."""
        self.stop()
        self.variables |= changed_variables
        self.start()


def create_client(url: str, key: str | None = None) -> httpx.Client:
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx.Client(
        base_url=url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False, verify=_SSL_CONTEXT
    )
