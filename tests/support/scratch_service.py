"""A `rapport serve` subprocess on a temporary data directory."""

import os
import re
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from rapport_client import Admin, Client
from rapport_client.types import Round

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Service:
    url: str
    key: str
    client: Client
    admin: Admin
    data_directory: Path
    process: psutil.Process

    def run_round(self) -> Round:
        return self.admin.wait_for_round(self.admin.request_round()["id"])


def build_environment(settings: Mapping[str, object]) -> dict[str, str]:
    """Return `os.environ` with its RAPPORT_* variables replaced by those for `settings`."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("RAPPORT_")
    }
    overrides = {
        f"RAPPORT_{name.upper()}": str(value)
        for name, value in settings.items()
        if value is not None
    }
    return inherited | overrides


@contextmanager
def start_scratch_service(
    model: str = SMALL_MODEL, *options: str, **settings: object
) -> Iterator[Service]:
    """Run `rapport serve` with the command-line `options`. Omitted `settings` keep defaults."""
    key = secrets.token_urlsafe()
    with TemporaryDirectory() as data_directory:
        all_settings = {
            "model": model,
            "data_dir": data_directory,
            "api_key": key,
            "admin_key": key,
            **settings,
        }
        variables = build_environment(all_settings)
        command = [sys.executable, "-m", "app.cli", "serve", "--port", "0", *options]
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
            try:
                first_line = process.stdout.readline() if process.stdout else ""
                url_match = re.search(r"http://\S+", first_line)
                if not url_match:
                    raise RuntimeError("the service did not start")
                url = url_match[0]
                with (
                    Client(url, key, trust_env=False) as client,
                    Admin(url, key, trust_env=False) as admin,
                ):
                    yield Service(
                        url, key, client, admin, Path(data_directory), psutil.Process(process.pid)
                    )
            finally:
                process.terminate()
