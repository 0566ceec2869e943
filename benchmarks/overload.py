"""Sends 10 times the API's capacity, then oversized bodies under a memory limit. Linux only.

python -m benchmarks.overload [--model MODEL] [--waves 3]
"""

import resource
from statistics import median

import typer

from app.settings import Settings
from benchmarks.load import REPLY_TOKENS
from tests.support.overload import send_flood, send_oversized_bodies
from tests.support.scratch_service import SMALL_MODEL, start_scratch_service


def main(model: str = SMALL_MODEL, waves: int = 3) -> None:
    _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    capacity = sum(Settings.model_fields[name].default for name in ("slots", "queue_size"))
    with start_scratch_service(model, "--no-worker") as service:
        service.client.chat("Hello", max_tokens=1)
        print(f"idle: {service.process.memory_info().rss >> 20} MB")
        for large in [False] * waves + [True] * waves:
            result = send_flood(service, capacity, large=large, max_tokens=REPLY_TOKENS)
            seconds = result.rating_seconds
            print(
                f"{'large' if large else 'small'} bodies: {dict(result.statuses)}, "
                f"peak {result.peak_mb} MB, {len(seconds)} ratings in a median of "
                f"{median(seconds):.3f} s and at most {max(seconds):.2f} s, "
                f"next reply in {result.next_reply_seconds:.2f} s"
            )
        for name, (status, elapsed) in send_oversized_bodies(service).items():
            print(f"{name}: {status} in {elapsed:.3f} s")


if __name__ == "__main__":
    typer.run(main)
