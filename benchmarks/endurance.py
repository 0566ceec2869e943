"""Chat while rounds run and versions swap: its speed and pauses, or both processes' memory.

    python -m benchmarks.endurance speed DIALOGUES.jsonl.gz --rounds 20
    python -m benchmarks.endurance memory DIALOGUES.jsonl.gz --minutes 60 [--model NAME]

Without `--model`, `memory` generates with a tiny random model, so that an hour has many requests
and rounds. The encoders and the toxicity classifier are the default ones.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from operator import itemgetter
from pathlib import Path
from random import Random
from statistics import fmean, median
from tempfile import TemporaryDirectory

import typer
from tokenizers import Tokenizer

from benchmarks.load import LoadResult, create_sessions, run_load
from benchmarks.process_memory import find_worker, format_service_memory, measure_memory
from benchmarks.simulated_users import read_scripts
from tests.support.scratch_service import SMALL_MODEL, Service, start_scratch_service

_SWAP_COUNT = 6
_CYCLES_PER_ROUND = 3
_DOCUMENT = Path(__file__).parents[1] / "docs/guides/operations.md"
# In a child process, since PyTorch in this one would take a share of the service's PSS.
_SAVE_TINY_MODEL_SCRIPT = (
    "import sys; from tests.support.tiny_model import save_model; save_model(sys.argv[1])"
)

cli = typer.Typer()


def _measure_swap_pause(service: Service, generate_load: Callable[[], LoadResult]) -> float:
    live_version = service.admin.status()["live_version"]
    with ThreadPoolExecutor(1) as pool:
        load_future = pool.submit(generate_load)
        for swap in range(_SWAP_COUNT):
            time.sleep(0.3)
            service.admin.promote(live_version if swap % 2 else 0)
    return max(stream.longest_pause_seconds for stream in load_future.result().streams)


@cli.command("speed")
def measure_speed(
    dialogues: Path, rounds: int = 20, model: str = SMALL_MODEL, seed: int = 0
) -> None:
    scripts = read_scripts(dialogues, Random(seed))
    tokenizer = Tokenizer.from_pretrained(model)
    with start_scratch_service(model) as service, ThreadPoolExecutor(1) as pool:

        def generate_load(user_count: int, turn_count: int, history_tokens: int = 0) -> LoadResult:
            sessions = create_sessions(scripts, user_count, turn_count, history_tokens, tokenizer)
            return run_load(service.url, service.key, sessions)

        speeds: dict[int, list[tuple[float, float]]] = {1: [], 16: []}
        for round_number in range(1, rounds + 1):
            for stream in [*generate_load(32, 1).streams, *generate_load(4, 2, 1500).streams]:
                service.client.rate(stream.id, 1 if "!" in stream.text else -1)
            idle_speeds = {
                user_count: generate_load(user_count, 3).tokens_per_second for user_count in speeds
            }
            round_future = pool.submit(service.run_round)
            time.sleep(2)
            for user_count, pairs in speeds.items():
                speed_during_round = generate_load(user_count, 3).tokens_per_second
                if not round_future.done():
                    pairs.append((idle_speeds[user_count], speed_during_round))
            outcome = round_future.result()["outcome"]
            print(
                f"round {round_number} {outcome}: {format_service_memory(service.process)}",
                flush=True,
            )
        for user_count, pairs in filter(itemgetter(1), speeds.items()):
            idle_speed, busy_speed = map(fmean, zip(*pairs, strict=True))
            print(
                f"{user_count} at once: {idle_speed:.0f} tokens/s, "
                f"and {busy_speed / idle_speed:.0%} of it in a round"
            )
        pause = _measure_swap_pause(service, lambda: generate_load(1, 8))
        print(f"longest pause in a stream over {_SWAP_COUNT} swaps: {pause * 1000:.0f} ms")


def _run_mixed_load(
    service: Service, scripts: Iterator[list[str]], tokenizer: Tokenizer, cycle: int
) -> None:
    """Send 19 chat requests of several kinds, with ratings, knowledge edits and reports."""
    client = service.client
    admin = service.admin
    sessions = create_sessions(scripts, 4, 2, 0, tokenizer)
    sessions += create_sessions(scripts, 1, 1, 100 + 50 * (cycle % 5), tokenizer)
    for stream in run_load(service.url, service.key, sessions).streams:
        client.rate(stream.id, 1 if "!" in stream.text else -1)
    user = f"user-{cycle}"
    conversation_id = None
    for message in islice((message for script in scripts for message in script), 6):
        reply = client.chat(message, conversation_id, user=user, max_tokens=24)
        conversation_id = reply["conversation_id"]
    client.rate(reply["id"], -1, user=user, correction=f"The answer is {cycle}.")
    with client.stream(next(scripts)[0], user=user, max_tokens=200) as stream_:
        next(iter(stream_), None)  # disconnects in mid-reply
    question = f"What does plan {cycle} cost?"
    answer = admin.add_answer([question], f"It costs {cycle} euros.")
    for message in (question, f"How do I back up {cycle} servers?", "How do I roll back?"):
        client.rate(client.chat(message, user=user, max_tokens=24)["id"], 1, user=user)
    admin.delete_answer(answer["id"])
    admin.report()
    admin.list_topics()
    admin.status()


@cli.command("memory")
def measure_memory_growth(
    dialogues: Path, minutes: float = 60, cycle_seconds: float = 40, model: str | None = None
) -> None:
    """Run a cycle of mixed load every `cycle_seconds`, with rounds and swaps in the background."""
    scripts = read_scripts(dialogues, Random(0))
    tokenizer = Tokenizer.from_pretrained(SMALL_MODEL)
    with TemporaryDirectory() as model_directory:
        if model is None:
            command = [sys.executable, "-c", _SAVE_TINY_MODEL_SCRIPT, model_directory]
            subprocess.run(command, check=True)
        settings = {"knowledge_only": False, "canary_share": 0, "round_interval_seconds": 0}
        with start_scratch_service(model or model_directory, **settings) as service:
            service.admin.add_document(_DOCUMENT.name, _DOCUMENT.read_bytes())
            samples = _sample_memory(
                service,
                lambda cycle: _run_mixed_load(service, scripts, tokenizer, cycle),
                minutes * 60,
                cycle_seconds,
            )
    for name, sizes in samples.items():
        quarters = (sizes[len(sizes) * i // 4 : len(sizes) * (i + 1) // 4] for i in range(4))
        medians = ", ".join(f"{median(quarter):.0f}" for quarter in quarters if quarter)
        print(f"{name}: median anonymous MB in each quarter of the run: {medians}")


def _sample_memory(
    service: Service, run_cycle: Callable[[int], None], seconds: float, cycle_seconds: float
) -> dict[str, list[float]]:
    """Return each process's anonymous memory after each cycle that ends between rounds."""
    admin = service.admin
    start_time = time.monotonic()
    samples: dict[str, list[float]] = {"API": [], "worker": []}
    # A restarted worker, which would hide a leak, fails the run.
    processes = {"API": service.process, "worker": find_worker(service.process)}
    round_id = None
    for cycle in count(1):
        cycle_start_time = time.monotonic()
        if cycle_start_time - start_time > seconds:
            break
        run_cycle(cycle)
        time.sleep(max(cycle_start_time + cycle_seconds - time.monotonic(), 0))
        status = ""
        if round_id is not None:
            round_ = admin.round(round_id)
            if round_["finished_at"] is None:
                continue
            status = f"; round {round_id} {round_['outcome'] or round_['state']}"
            round_id = None
            live_version = admin.status()["live_version"]
            admin.promote(0)
            admin.promote(live_version)
        for name, process in processes.items():
            samples[name].append(measure_memory(process).anonymous)
        elapsed_minutes = (time.monotonic() - start_time) / 60
        memory = format_service_memory(service.process)
        print(f"{elapsed_minutes:.1f} min, cycle {cycle}: {memory}{status}", flush=True)
        if cycle % _CYCLES_PER_ROUND == 0:
            round_id = admin.request_round()["id"]
    return samples


if __name__ == "__main__":
    cli()
