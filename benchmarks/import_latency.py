"""Chat latency on SQLite during an import and its undo, and how long they hold the write lock.

python -m benchmarks.import_latency [--rows N] [--raters N] [--model NAME] [--upload]

With --upload, they run through the routes that the dashboard calls.
"""

import csv
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

import httpx
import typer
from sqlalchemy.orm import Session

from app.data_directory import DATABASE_FILE
from app.data_io.importer import ImportOptions, import_files
from app.store import counters
from app.store.database import Database
from benchmarks.data_io import generate_rows
from tests.support.scratch_service import SMALL_MODEL, Service, start_scratch_service

_CHAT_INTERVAL_SECONDS = 0.2


class _TimedDatabase(Database):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.wall_seconds: list[float] = []
        self.cpu_seconds: list[float] = []

    @contextmanager
    def write(self, timeout: float | None = None) -> Iterator[Session]:
        with super().write(timeout) as session:
            session.connection()  # takes the lock
            wall_start = time.monotonic()
            cpu_start = time.process_time()
            yield session
        self.wall_seconds.append(time.monotonic() - wall_start)
        self.cpu_seconds.append(time.process_time() - cpu_start)


def _run_import(data_directory: Path, path: Path, undo: bool) -> str:
    started_at = time.monotonic()
    with closing(_TimedDatabase(data_directory / DATABASE_FILE)) as database:
        summary = import_files(database, [path], ImportOptions(undo=undo))
        counters.compact_counters(database)  # as the worker does next
    return (
        f"{summary.changed_counts['reply']} replies in {time.monotonic() - started_at:.0f} s "
        f"({time.process_time():.0f} s of CPU), {len(database.wall_seconds)} transactions, the "
        f"longest {max(database.wall_seconds):.2f} s ({max(database.cpu_seconds):.2f} s of CPU)"
    )


def _run_upload(service: Service, path: Path, undo: bool) -> str:
    started_at = time.monotonic()
    response = httpx.post(
        f"{service.url}/v1/admin/imports{'/1/undo' if undo else ''}",
        files=None if undo else {"file": (path.name, path.read_bytes())},
        headers={"Authorization": f"Bearer {service.key}"},
        timeout=None,
        trust_env=False,
    )
    response.raise_for_status()
    return f"{time.monotonic() - started_at:.0f} s"


def _time_chat(service: Service) -> float:
    time.sleep(_CHAT_INTERVAL_SECONDS)
    started_at = time.monotonic()
    service.client.chat("Hi", max_tokens=1)
    return time.monotonic() - started_at


def _format_latencies(seconds: list[float]) -> str:
    return f"{len(seconds)} chats, median {median(seconds):.2f} s, maximum {max(seconds):.2f} s"


def measure_latency(
    rows: int = 100_000, raters: int = 1000, model: str = SMALL_MODEL, upload: bool = False
) -> None:
    with start_scratch_service(model, "--no-worker", abuse_model="none") as service:
        path = service.data_directory / "rows.csv"
        with path.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(("prompt", "response", "stars", "user"))
            for index, row in enumerate(generate_rows(rows)):
                writer.writerow((*row, f"user-{index % raters}"))
        _time_chat(service)  # warm-up
        print(f"idle: {_format_latencies([_time_chat(service) for _ in range(20)])}", flush=True)
        for name, undo in (("import", False), ("undo", True)):
            with ThreadPoolExecutor(1) if upload else ProcessPoolExecutor(1) as pool:
                if upload:
                    future = pool.submit(_run_upload, service, path, undo)
                else:
                    future = pool.submit(_run_import, service.data_directory, path, undo)
                latencies = []
                while not future.done():
                    latencies.append(_time_chat(service))
            print(f"{name}: {future.result()}; {_format_latencies(latencies)}", flush=True)


if __name__ == "__main__":
    typer.run(measure_latency)
