"""How a round and chat share the CPU while chat keeps every core busy.

    python -m benchmarks.cpu_share [--standalone] [--cores 1] [--seconds 25]

The targets are 15% of the CPU for the worker, and 70% of its speed for chat. Needs Linux.
"""

import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import psutil
import typer

from app.data_directory import DATABASE_FILE
from benchmarks.load import ChatSession, run_load
from tests.support.scratch_service import (
    SMALL_MODEL,
    Service,
    build_environment,
    start_scratch_service,
)

_USERS_PER_CORE = 4
_RATING_COUNT = 8
# Without the auxiliary models, which only lengthen the start.
_SETTINGS = {"round_interval_seconds": 0, "abuse_model": "none", "reward_encoder": "none"}


@dataclass(frozen=True)
class Measurement:
    tokens_per_second: float
    api_cpu_fraction: float
    worker_cpu_fraction: float
    max_lock_wait_seconds: float

    def __str__(self) -> str:
        return (
            f"{self.tokens_per_second:.1f} tokens/s; CPU: API {self.api_cpu_fraction:.0%}, "
            f"worker {self.worker_cpu_fraction:.0%}; "
            f"longest wait for the write lock {1000 * self.max_lock_wait_seconds:.0f} ms"
        )


def create_chat_sessions(user_count: int) -> list[ChatSession]:
    return [ChatSession([], [f"Tell me about the number {index}."]) for index in range(user_count)]


def measure_lock_wait(service: Service, deadline: float) -> float:
    """Return the longest wait for SQLite's write lock, whichever process held it."""
    max_wait = 0.0
    path = service.data_directory / DATABASE_FILE
    with closing(sqlite3.connect(path, timeout=300, autocommit=True)) as database:
        while (start := time.monotonic()) < deadline:
            database.executescript("BEGIN IMMEDIATE; ROLLBACK")
            max_wait = max(max_wait, time.monotonic() - start)
            time.sleep(0.05)
    return max_wait


def measure_chat(service: Service, worker: psutil.Process, seconds: float) -> Measurement:
    def get_cpu_seconds() -> list[float]:
        return [sum(process.cpu_times()[:2]) for process in (service.process, worker)]

    core_count = len(os.sched_getaffinity(0))
    cpu_before = get_cpu_seconds()
    start = time.monotonic()
    token_count = 0
    with ThreadPoolExecutor(1) as pool:
        lock_wait = pool.submit(measure_lock_wait, service, start + seconds)
        while time.monotonic() < start + seconds:
            result = run_load(
                service.url, service.key, create_chat_sessions(_USERS_PER_CORE * core_count)
            )
            token_count += sum(stream.token_count for stream in result.streams)
    elapsed = time.monotonic() - start
    api_fraction, worker_fraction = (
        (after - before) / (elapsed * core_count)
        for before, after in zip(cpu_before, get_cpu_seconds(), strict=True)
    )
    return Measurement(token_count / elapsed, api_fraction, worker_fraction, lock_wait.result())


@contextmanager
def start_standalone_worker(service: Service, model: str) -> Iterator[psutil.Process]:
    variables = build_environment({"model": model, "data_dir": service.data_directory, **_SETTINGS})
    with subprocess.Popen([sys.executable, "-m", "app.cli", "worker"], env=variables) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.kill()


def main(
    model: str = SMALL_MODEL, standalone: bool = False, cores: int = 0, seconds: float = 25
) -> None:
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    with ExitStack() as stack:
        options = ["--no-worker"] if standalone else []
        service = stack.enter_context(start_scratch_service(model, *options, **_SETTINGS))
        if standalone:
            worker = stack.enter_context(start_standalone_worker(service, model))
        service.run_round()  # once this ends, the worker has started
        if not standalone:
            (worker,) = (
                child for child in service.process.children() if "worker" in child.cmdline()
            )
        streams = run_load(service.url, service.key, create_chat_sessions(_RATING_COUNT)).streams
        for index, stream in enumerate(streams):
            service.client.rate(stream.id, (-1) ** index)
        baseline = measure_chat(service, worker, seconds)
        print(f"Without a round: {baseline}", flush=True)
        round_id = service.admin.request_round()["id"]
        while (service.admin.round(round_id)["progress"] or 0) < 0.05:  # until it trains the model
            if service.admin.round(round_id)["finished_at"]:
                raise RuntimeError(f"Round {round_id} ended before it could be measured.")
            time.sleep(0.2)
        during_round = measure_chat(service, worker, seconds)
        if service.admin.round(round_id)["finished_at"]:
            raise RuntimeError(f"Round {round_id} ended within {seconds} s. Lower --seconds.")
        print(f"During a round: {during_round}")
        speed_ratio = during_round.tokens_per_second / baseline.tokens_per_second
        print(f"Chat keeps {speed_ratio:.0%} of its speed.")


if __name__ == "__main__":
    typer.run(main)
