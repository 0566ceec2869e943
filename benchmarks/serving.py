"""Rapport, with a trained adapter live, and then llama-server, under the same load.

    python -m benchmarks.serving DIALOGUES.jsonl.gz --peer llama-server --gguf f16.gguf

Give `--gguf` once for each file of the same model, and `--case` to run only some cases.
`--no-adapter` serves the base model, as before the first round.
"""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

import httpx
import torch
import typer
from tokenizers import Tokenizer

from benchmarks.load import ChatSession, LoadResult, create_sessions, run_load
from benchmarks.simulated_users import read_scripts
from tests.support.scratch_service import SMALL_MODEL, Service, start_scratch_service

_PEER_SLOTS = 16
_PEER_TOKENS_PER_SLOT = 1024  # beside the history


@dataclass(frozen=True)
class LoadCase:
    user_count: int
    turn_count: int
    history_tokens: int = 0


CASES = {
    "1": LoadCase(1, 5),
    "16": LoadCase(16, 5),
    "64": LoadCase(64, 2),
    "long": LoadCase(16, 2, 1500),
}


def train_once(service: Service, sessions: list[ChatSession]) -> None:
    """Train and promote an adapter on arbitrary ratings, which don't affect its speed."""
    for index, stream in enumerate(run_load(service.url, service.key, sessions).streams):
        service.client.rate(stream.id, 1 if index % 2 else -1)
    if (round_result := service.run_round())["outcome"] != "promoted":
        raise RuntimeError(f"no adapter went live: {round_result['reason']}")


@contextmanager
def start_llama_server(program: Path, gguf: Path, case: LoadCase) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    slot_count = max(case.user_count, _PEER_SLOTS)
    context_length = slot_count * (_PEER_TOKENS_PER_SLOT + case.history_tokens)
    options = {"-m": gguf, "-t": torch.get_num_threads(), "-np": slot_count, "-c": context_length}
    command = [program, "--port", port, *(part for pair in options.items() for part in pair)]
    url = f"http://127.0.0.1:{port}"
    devnull = subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=devnull, stderr=devnull) as process:
        try:
            while not _is_healthy(url):
                if process.poll() is not None:
                    raise RuntimeError(f"{program} did not start")
                time.sleep(0.2)
            yield url
        finally:
            process.terminate()


def _is_healthy(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).is_success
    return False


def format_result(result: LoadResult) -> str:
    return f"{result.tokens_per_second:.1f} tokens/s, first in {result.first_token_seconds:.3f} s"


def main(
    dialogues: Path,
    peer: Path = Path("llama-server"),
    gguf: list[Path] | None = None,
    case: list[str] | None = None,
    model: str = SMALL_MODEL,
    seed: int = 0,
    turns: int = 5,
    adapter: bool = True,
) -> None:
    if not set(case or ()) <= set(CASES):
        raise typer.BadParameter(f"the cases are {', '.join(CASES)}")
    scripts = read_scripts(dialogues, Random(seed))
    tokenizer = Tokenizer.from_pretrained(model)
    warm_up_sessions = create_sessions(scripts, 1, 1, 0, tokenizer)
    load_cases = {name: CASES[name] for name in case or CASES}
    sessions = {
        name: create_sessions(
            scripts,
            load_case.user_count,
            min(load_case.turn_count, turns),
            load_case.history_tokens,
            tokenizer,
        )
        for name, load_case in load_cases.items()
    }

    def measure_case(label: str, url: str, key: str, name: str) -> LoadResult:
        run_load(url, key, warm_up_sessions)
        result = run_load(url, key, sessions[name])
        print(f"{label}, case {name}: {format_result(result)}", flush=True)
        return result

    # Rapport stops before the peer starts, since its worker screens the replies afterwards.
    with start_scratch_service(model) as service:
        if adapter:
            train_once(service, create_sessions(scripts, 8, 1, 0, tokenizer))
        else:
            service.run_round()  # trains nothing, and ends once the worker has started
        results = {
            name: measure_case("Rapport", service.url, service.key, name) for name in sessions
        }
    for file in gguf or ():
        for name, load_case in load_cases.items():
            with start_llama_server(peer, file, load_case) as url:
                peer_result = measure_case(file.name, url, "none", name)
            speed_ratio = results[name].tokens_per_second / peer_result.tokens_per_second
            latency_ratio = results[name].first_token_seconds / peer_result.first_token_seconds
            print(f"  Rapport has {speed_ratio:.2f}x its speed and {latency_ratio:.2f}x its wait")


if __name__ == "__main__":
    typer.run(main)
