"""The time, memory and progress reports of a new service's first round, over HTTP.

    python -m benchmarks.first_round PROMPTS.txt [--source-directory CHECKOUT]

PROMPTS has one opening message a line. `--source-directory` measures another commit. It runs on
Linux. For one core, prefix it with `OMP_NUM_THREADS=1 taskset -c 0`.
"""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from random import Random

import psutil
import typer

from tests.support.scratch_service import start_scratch_service

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
POLL_INTERVAL_SECONDS = 0.5


def get_cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def get_peak_rss_gigabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e9


def main(
    prompts: Path,
    source_directory: Path = Path(),
    model: str = DEFAULT_MODEL,
    rating_count: int = 24,
    seed: int = 0,
) -> None:
    rng = Random(seed)
    messages = rng.sample(prompts.read_text(encoding="utf-8").splitlines(), rating_count)
    os.environ["PYTHONPATH"] = str(source_directory.resolve())
    with chdir(source_directory), start_scratch_service(model) as service:
        client = service.client
        with ThreadPoolExecutor(rating_count) as pool:
            replies = list(pool.map(lambda message: client.chat(message, user="ann"), messages))
        for reply in replies:
            client.rate(reply["id"], rng.choice([-1, 1]), user="ann")
        word_count = sum(len(reply["reply"].split()) for reply in replies) / rating_count
        print(f"{rating_count} replies of {word_count:.0f} words on average", flush=True)

        workers = service.process.children(recursive=True)
        start_cpu_seconds = get_cpu_seconds(workers)
        start_time = time.monotonic()
        round_ = service.admin.request_round()
        reports = []
        stage_start_seconds: dict[str | None, float] = {}
        while round_["state"] in ("queued", "running"):
            time.sleep(POLL_INTERVAL_SECONDS)
            round_ = service.admin.round(round_["id"])
            stage_start_seconds.setdefault(
                round_["stage"], round(get_cpu_seconds(workers) - start_cpu_seconds)
            )
            if round_["progress"] is not None:
                reports.append((time.monotonic() - start_time, round_["progress"]))
        seconds = time.monotonic() - start_time
        cpu_seconds = get_cpu_seconds(workers) - start_cpu_seconds
        peak_gigabytes = max(map(get_peak_rss_gigabytes, workers))

    progress_error = max(abs(progress - elapsed / seconds) for elapsed, progress in reports)
    print(f"{round_['outcome'] or round_['state']}: {round_['reason']}")
    for check in round_["checks"]:
        print(f"  {check['name']}: {check['detail']}")
    print(f"CPU seconds at the start of each stage: {stage_start_seconds}")
    print(f"{seconds:.0f} s, {cpu_seconds:.0f} s of CPU time, peak RSS {peak_gigabytes:.2f} GB")
    print(f"Progress is within {progress_error:.0%} of the fraction of time that has elapsed")


if __name__ == "__main__":
    typer.run(main)
