"""Rapport's memory, and what it adds to the time to first token, in front of a backend.

The backend is a fake one that replies at once, so its own latency hides nothing.

    python -m benchmarks.backend
"""

import statistics
import tempfile
import time
from pathlib import Path

import httpx
import psutil

from app.settings import Settings
from app.worker.chat_activity import IDLE_SECONDS
from tests.support.backend import run_fake_backend
from tests.support.server import Server, create_client
from tests.support.waiting import wait_until

_REQUEST_COUNT = 60
_WARMUP_COUNT = 10
_SCREENING_SECONDS = 8
_DOCUMENT = Path(__file__).parents[1] / "docs/guides/operations.md"
_TOPICS = ("backups", "versions", "rounds", "logs", "metrics", "upgrades", "erasure")


def measure_first_token(client: httpx.Client, index: int) -> float:
    """Return the milliseconds until the reply's first text. No two indices share a question."""
    question = f"How do I manage {_TOPICS[index % len(_TOPICS)]} for my {index} servers?"
    body = {"messages": [{"role": "user", "content": question}], "stream": True}
    start_time = time.perf_counter()
    with client.stream("POST", "/v1/chat/completions", json=body) as response:
        lines = response.raise_for_status().iter_lines()
        next(line for line in lines if "Hello" in line)
        milliseconds = (time.perf_counter() - start_time) * 1000
        list(lines)
    return milliseconds


def report_latency(label: str, client: httpx.Client, process: psutil.Process) -> None:
    for index in range(_WARMUP_COUNT):
        measure_first_token(client, _REQUEST_COUNT + index)
    start_cpu_seconds = sum(process.cpu_times()[:2])
    latencies = [measure_first_token(client, index) for index in range(_REQUEST_COUNT)]
    cpu_milliseconds = (sum(process.cpu_times()[:2]) - start_cpu_seconds) * 1000 / _REQUEST_COUNT
    print(
        f"{label}: median {statistics.median(latencies):.1f} ms, "
        f"p95 {statistics.quantiles(latencies, n=20)[-1]:.1f} ms, "
        f"CPU {cpu_milliseconds:.1f} ms per request"
    )


def report_memory(process: psutil.Process) -> None:
    """PSS divides the pages that processes share, such as PyTorch's code, among them."""
    time.sleep(IDLE_SECONDS + _SCREENING_SECONDS)  # the worker then has loaded its encoders
    usages = [member.memory_full_info() for member in (process, *process.children(recursive=True))]
    resident_sizes = " + ".join(f"{usage.rss / 1e6:.0f}" for usage in usages)
    print(f"  RSS {resident_sizes} MB, total PSS {sum(usage.pss for usage in usages) / 1e6:.0f} MB")


def main() -> None:
    with run_fake_backend() as backend, tempfile.TemporaryDirectory() as directory:
        with create_client(backend.url.removesuffix("/v1")) as client:
            report_latency("backend alone", client, psutil.Process())
        variables = {
            "RAPPORT_BACKEND_URL": backend.url,
            "RAPPORT_KNOWLEDGE_ONLY": "false",
            "RAPPORT_REWARD_ENCODER": Settings.model_fields["reward_encoder"].default,
            "RAPPORT_ABUSE_MODEL": Settings.model_fields["abuse_model"].default,
            "OMP_NUM_THREADS": psutil.cpu_count(logical=False),
        }
        with Server(Path(directory), variables, worker=True).run() as server:
            wait_until(lambda: "The worker is ready" in server.log, "the worker to start")
            process = psutil.Process(server.process.pid)
            report_latency("through Rapport", server.http, process)
            report_memory(process)
            files = {"file": (_DOCUMENT.name, _DOCUMENT.read_bytes())}
            server.admin.post("/v1/admin/documents", files=files).raise_for_status()
            report_latency("with a document", server.http, process)
            report_memory(process)


if __name__ == "__main__":
    main()
