"""The service on a CUDA GPU: its speed, and whether a model serves and trains in a memory limit.

python -m benchmarks.gpu speed DIALOGUES.jsonl.gz MODEL
python -m benchmarks.gpu memory DIALOGUES.jsonl.gz MODEL --gigabytes 24
"""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any
from unittest.mock import patch

import torch
import typer
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.load import REPLY_TOKENS, ChatSession, create_sessions, run_load
from benchmarks.serving import CASES, LoadCase, format_result
from benchmarks.simulated_users import read_scripts
from tests.support.scratch_service import Service, start_scratch_service

_DISABLE_GRAPHS_SOURCE = """
from app.library_defaults import set_library_defaults
set_library_defaults()
from model.engine.model_runner import PagedModelRunner
PagedModelRunner._should_use_graph = lambda *_: False
"""
# The toxicity classifier and the encoders run on the CPU, so they are left out.
_SETTINGS = {"max_reply_tokens": REPLY_TOKENS, "abuse_model": "none", "reward_encoder": "none"}

cli = typer.Typer()


class LoadGenerator:
    def __init__(self, dialogues: Path, model: str) -> None:
        self._scripts = read_scripts(dialogues, Random(0))
        self.tokenizer: Any = AutoTokenizer.from_pretrained(model, padding_side="left")

    def build_sessions(self, case: LoadCase) -> list[ChatSession]:
        tokenizer = self.tokenizer.backend_tokenizer
        return create_sessions(
            self._scripts, case.user_count, case.turn_count, case.history_tokens, tokenizer
        )

    def measure_case(self, service: Service, case: LoadCase) -> str:
        return format_result(run_load(service.url, service.key, self.build_sessions(case)))

    def train_version(self, service: Service, case: LoadCase) -> None:
        """Train on arbitrary ratings, and promote the version whatever the gate's result."""
        streams = run_load(service.url, service.key, self.build_sessions(case)).streams
        for index, stream in enumerate(streams):
            service.client.rate(stream.id, 1 if index % 2 else -1)
        start_time = time.perf_counter()
        round_result = service.run_round()
        seconds = time.perf_counter() - start_time
        print(
            f"A round of {seconds:.0f} s: {round_result['outcome']}. {round_result['reason']}",
            flush=True,
        )
        if round_result["version"] is None:
            raise RuntimeError("the round made no version")
        service.admin.promote(round_result["version"])


@contextmanager
def disable_cuda_graphs() -> Iterator[None]:
    """Disable CUDA graphs in the subprocesses that start within this context."""
    with TemporaryDirectory() as directory:
        Path(directory, "sitecustomize.py").write_text(_DISABLE_GRAPHS_SOURCE)
        with patch.dict(os.environ, PYTHONPATH=os.pathsep.join([directory, *_get_python_path()])):
            yield


def _get_python_path() -> list[str]:
    return [str(Path.cwd()), *filter(None, [os.environ.get("PYTHONPATH")])]


def measure_transformers_speed(model: Any, tokenizer: Any, sessions: list[ChatSession]) -> float:
    """Return the tokens per second of transformers' `generate`, with one batch per turn."""
    conversations = [list(session.history) for session in sessions]
    turn_count = len(sessions[0].messages)
    start_time = time.perf_counter()
    for turn in range(turn_count):
        for conversation, session in zip(conversations, sessions, strict=True):
            conversation.append({"role": "user", "content": session.messages[turn]})
        inputs = tokenizer.apply_chat_template(
            conversations, add_generation_prompt=True, padding=True, return_tensors="pt"
        ).to(model.device)
        lengths = {"min_new_tokens": REPLY_TOKENS, "max_new_tokens": REPLY_TOKENS}
        output_ids = model.generate(**inputs, **lengths, do_sample=True, temperature=0.8, top_k=0)
        for conversation, ids in zip(
            conversations, output_ids[:, -REPLY_TOKENS:].tolist(), strict=True
        ):
            conversation.append({"role": "assistant", "content": tokenizer.decode(ids)})
    return len(sessions) * turn_count * REPLY_TOKENS / (time.perf_counter() - start_time)


@cli.command("speed")
def measure_speed(dialogues: Path, model: str) -> None:
    """Run each case twice, since the first run also captures CUDA graphs."""
    generator = LoadGenerator(dialogues, model)
    with TemporaryDirectory() as directory:
        with start_scratch_service(model, data_dir=directory, **_SETTINGS) as service:
            generator.train_version(service, LoadCase(16, 2))
            for case in CASES.values():
                for run in ("first", "again"):
                    print(
                        f"{case}, graphs, {run}: {generator.measure_case(service, case)}",
                        flush=True,
                    )
        with (
            disable_cuda_graphs(),
            start_scratch_service(model, "--no-worker", data_dir=directory, **_SETTINGS) as service,
        ):
            generator.measure_case(service, LoadCase(2, 1))
            for case in CASES.values():
                print(f"{case}, no graphs: {generator.measure_case(service, case)}", flush=True)
    transformers_model: Any = AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16)
    # cuDNN's attention is planned anew for each length, which would make this peer far too slow.
    torch.backends.cuda.enable_cudnn_sdp(False)
    measure_transformers_speed(
        transformers_model.cuda(), generator.tokenizer, generator.build_sessions(LoadCase(2, 1))
    )
    for case in CASES.values():
        tokens_per_second = measure_transformers_speed(
            transformers_model, generator.tokenizer, generator.build_sessions(case)
        )
        print(f"{case}, transformers: {tokens_per_second:.1f} tokens/s", flush=True)


@cli.command("memory")
def measure_memory(dialogues: Path, model: str, gigabytes: float = 24) -> None:
    """Serve and train with all but `gigabytes` of the GPU's memory reserved by this process."""
    generator = LoadGenerator(dialogues, model)
    finished = Event()
    excess_bytes = torch.cuda.mem_get_info()[0] - int(gigabytes * 1e9)
    reserved_tensor = torch.empty(max(excess_bytes, 0), dtype=torch.uint8, device="cuda")
    free_bytes = torch.cuda.mem_get_info()[0]
    print(
        f"{free_bytes / 1e9:.1f} GB are free, beside {len(reserved_tensor) / 1e9:.1f} held here",
        flush=True,
    )

    def measure_peak_gigabytes() -> float:
        min_free_bytes = free_bytes
        while not finished.wait(0.02):
            min_free_bytes = min(min_free_bytes, torch.cuda.mem_get_info()[0])
        return (free_bytes - min_free_bytes) / 1e9

    with ThreadPoolExecutor(1) as pool:
        peak_future = pool.submit(measure_peak_gigabytes)
        try:
            with start_scratch_service(model, precision="int8", **_SETTINGS) as service:
                for case in LoadCase(16, 1), LoadCase(2, 1, 3500):
                    generator.train_version(service, case)
                    print(torch.cuda.list_gpu_processes(), flush=True)
                for case in LoadCase(1, 2), LoadCase(16, 2):
                    generator.measure_case(service, case)
                    print(f"{case}: {generator.measure_case(service, case)}", flush=True)
        finally:
            finished.set()
            print(f"The API and the worker together peaked at {peak_future.result():.1f} GB")


if __name__ == "__main__":
    cli()
