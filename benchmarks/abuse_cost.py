"""The cost of the abuse checks: two services, with and without them, alternate under one load.

    python -m benchmarks.abuse_cost DIALOGUES.jsonl.gz

Tokens per second are valid only on an idle machine. CPU time is less sensitive to other load.
"""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from random import Random

import psutil
import typer
from tokenizers import Tokenizer

from benchmarks.load import ChatSession, create_sessions, run_load
from benchmarks.simulated_users import read_scripts
from model.rewards.toxicity import DEFAULT_TOXICITY_MODEL
from tests.support.scratch_service import SMALL_MODEL, Service, start_scratch_service

_CLASSIFIERS = {"without": "none", "with": DEFAULT_TOXICITY_MODEL}


def get_cpu_seconds(*processes: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure_load(service: Service, sessions: list[ChatSession]) -> dict[str, float]:
    server = service.process
    workers = service.process.children(recursive=True)
    cpu_before = get_cpu_seconds(server), get_cpu_seconds(*workers)
    result = run_load(service.url, service.key, sessions)
    return {
        "tokens": sum(stream.token_count for stream in result.streams),
        "seconds": result.seconds,
        "server": get_cpu_seconds(server) - cpu_before[0],
        "worker": get_cpu_seconds(*workers) - cpu_before[1],
    }


def main(dialogues: Path, repeats: int = 4, turns: int = 3, model: str = SMALL_MODEL) -> None:
    scripts = read_scripts(dialogues, Random(0))
    tokenizer = Tokenizer.from_pretrained(model)
    with ExitStack() as stack:
        services = {
            name: stack.enter_context(start_scratch_service(model, abuse_model=classifier))
            for name, classifier in _CLASSIFIERS.items()
        }
        warm_up_sessions = create_sessions(scripts, 2, 4, 0, tokenizer)
        for service in services.values():
            run_load(service.url, service.key, warm_up_sessions)
        for user_count in (1, 16):
            totals: dict[str, Counter[str]] = {name: Counter() for name in services}
            for repeat in range(repeats):
                turn_count = 3 * turns if user_count == 1 else turns
                sessions = create_sessions(scripts, user_count, turn_count, 0, tokenizer)
                for name in sorted(services, reverse=bool(repeat % 2)):
                    totals[name].update(measure_load(services[name], sessions))
            for name, total in totals.items():
                server, worker = (
                    1000 * total[role] / total["tokens"] for role in ("server", "worker")
                )
                speed = total["tokens"] / total["seconds"]
                print(
                    f"{user_count} users, {name}: {speed:.1f} tokens/s; "
                    f"CPU a token: server {server:.2f} ms, worker {worker:.2f} ms; "
                    f"server {services[name].process.memory_info().rss >> 20} MB",
                    flush=True,
                )


if __name__ == "__main__":
    typer.run(main)
