"""A killable S3 store: SeaweedFS on a temporary directory and free loopback ports."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from fsspec import filesystem

_KEY = "for-this-run-only"
_START_TIMEOUT_SECONDS = 180
_SERVER_OPTIONS = ["-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]


def find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


class ObjectStore:
    """Needs `weed` on PATH. It has one bucket, `bucket`, whose data survives `kill`."""

    def __init__(self, directory: Path) -> None:
        components = "s3", "master", "volume", "filer"
        names = [
            f"{component}.port{suffix}" for component in components for suffix in ("", ".grpc")
        ]
        ports = dict(zip(names, find_free_ports(len(names)), strict=True))
        self._options = [f"-dir={directory}", *(f"-{name}={port}" for name, port in ports.items())]
        self._directory = directory
        directory.mkdir()
        url = f"http://127.0.0.1:{ports['s3.port']}"
        self.variables = {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _KEY,
        }
        self.files = filesystem(
            "s3", endpoint_url=url, key=_KEY, secret=_KEY, use_listings_cache=False
        )

    def start(self) -> None:
        command = ["weed", "server", "-s3", "-ip=127.0.0.1", *self._options, *_SERVER_OPTIONS]
        variables = os.environ | self.variables  # SeaweedFS reads its only account from these
        self._process = subprocess.Popen(
            command, cwd=self._directory, env=variables, stderr=subprocess.DEVNULL
        )
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            with suppress(Exception):
                self.files.makedirs("bucket", exist_ok=True)
                self.files.pipe_file("bucket/probe", b"x")
                return
            time.sleep(0.2)
        raise TimeoutError("SeaweedFS did not start")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
