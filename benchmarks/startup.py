"""The time from `rapport serve` until it is ready, and the memory of the API and the worker.

    python -m benchmarks.startup time [--model NAME] [--backend] [--cold]
    python -m benchmarks.startup memory DIALOGUES.jsonl.gz [--model NAME] [--backend] [--round]

Settings are the defaults. `--backend` generates with a fake server that replies at once. The
benchmark imports no PyTorch, which would take a share of the service's PSS.
"""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import httpx
import psutil
import typer
from tokenizers import Tokenizer

from app.settings import Settings
from benchmarks.load import create_sessions, run_load
from benchmarks.process_memory import find_worker, format_service_memory
from benchmarks.simulated_users import read_scripts
from tests.support.backend import run_fake_backend
from tests.support.scratch_service import SMALL_MODEL, Service, start_scratch_service

_DEFAULT_MODEL: str = Settings.model_fields["model"].default
_DOCUMENT = Path(__file__).parents[1] / "docs/guides/operations.md"
_IDLE_SECONDS = 12  # longer than the worker's screening interval
_MAX_IDLE_CPU_SECONDS = 0.5

cli = typer.Typer()


@cli.command("time")
def measure_start_time(
    model: str = _DEFAULT_MODEL, backend: bool = False, cold: bool = False, starts: int = 3
) -> None:
    """Start `starts` times after a first start, which with `cold` has no prepared weights."""
    with TemporaryDirectory() as directory:
        if cold:
            os.environ["HF_ASSETS_CACHE"] = f"{directory}/assets"
        durations = []
        for index in range(starts + 1):
            start_time = time.perf_counter()
            with _start_service(model, backend, data_dir=f"{directory}/data") as service:
                httpx.get(f"{service.url}/readyz", trust_env=False).raise_for_status()
                ready_time = time.perf_counter()
                cpu_seconds = sum(service.process.cpu_times()[:4])
                service.client.chat("What is the capital of France?", max_tokens=1)
                reply_seconds = time.perf_counter() - ready_time
            durations.append(ready_time - start_time)
            print(
                f"start {index + 1}: ready in {durations[-1]:.1f} s (CPU {cpu_seconds:.1f} s), "
                f"then a one-token reply in {reply_seconds:.2f} s",
                flush=True,
            )
    print(f"median after the first: {median(durations[1:]):.1f} s")


@cli.command("memory")
def measure_service_memory(
    dialogues: Path,
    model: str = _DEFAULT_MODEL,
    backend: bool = False,
    with_round: Annotated[bool, typer.Option("--round")] = False,
) -> None:
    """Report the memory after the start, after load, and after a round on that load's replies."""
    scripts = read_scripts(dialogues, Random(0))
    tokenizer = Tokenizer.from_pretrained(SMALL_MODEL)
    with _start_service(model, backend, round_interval_seconds=0) as service:

        def report_memory(label: str) -> None:
            _wait_for_idle_worker(find_worker(service.process))
            print(f"{label}: {format_service_memory(service.process)}", flush=True)

        def generate_load(user_count: int, turn_count: int, history_tokens: int) -> list[str]:
            sessions = create_sessions(scripts, user_count, turn_count, history_tokens, tokenizer)
            return [stream.id for stream in run_load(service.url, service.key, sessions).streams]

        service.client.chat("Hello")
        report_memory("after one reply")
        reply_ids = generate_load(16, 3, 0)
        report_memory("after 16 users, 3 turns each")
        generate_load(4, 1, 1500)
        report_memory("after 4 more with 1,500 tokens of history")
        if with_round:
            for index, reply_id in enumerate(reply_ids[:24]):
                service.client.rate(reply_id, 1 if index % 2 else -1)
            report_memory(f"after a round on 24 ratings ({service.run_round()['outcome']})")
        service.admin.add_document(_DOCUMENT.name, _DOCUMENT.read_bytes())
        for topic in ("backups", "versions", "logs", "upgrades"):
            service.client.chat(f"How do I manage {topic}?", max_tokens=16)
        report_memory("after 4 questions about a document")


@contextmanager
def _start_service(model: str, backend: bool, **settings: object) -> Iterator[Service]:
    with ExitStack() as stack:
        if backend:
            settings["backend_url"] = stack.enter_context(run_fake_backend()).url
        yield stack.enter_context(start_scratch_service(model, **settings))


def _wait_for_idle_worker(worker: psutil.Process) -> None:
    while True:
        cpu_seconds = sum(worker.cpu_times()[:2])
        time.sleep(_IDLE_SECONDS)
        if sum(worker.cpu_times()[:2]) - cpu_seconds < _MAX_IDLE_CPU_SECONDS:
            return


if __name__ == "__main__":
    cli()
