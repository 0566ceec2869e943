"""How often an exported GGUF gives the server's greedy reply, in llama.cpp and in Ollama.

    python -m benchmarks.gguf_export PROMPTS.txt [--llama-server PATH] [--ollama PATH]

The version has a random adapter. Its agreement with version 0 shows how much that adapter matters.
"""

import os
import socket
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from operator import eq
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import httpx
import typer

from app.data_io.model_export import export_version
from app.settings import Settings
from app.store.adapter_files import serialize_adapter
from app.store.artifacts import ArtifactStore
from app.store.version_parts import VersionPart, write_version
from tests.support.adapters import create_random_adapter
from tests.support.scratch_service import SMALL_MODEL
from tests.support.service import Service, run_service
from tests.support.waiting import wait_until

_MODEL_NAME = "rapport"


def main(
    prompts_file: Path,
    llama_server: str = "llama-server",
    ollama: str = "ollama",
    model: str = SMALL_MODEL,
    prompt_count: int = 20,
    max_tokens: int = 48,
    adapter_scale: float = 0.02,
    thread_count: int = 1,
) -> None:
    prompts = Random(0).sample(prompts_file.read_text().splitlines(), prompt_count)

    def generate_replies(http: httpx.Client, system_prompt: str | None = None) -> list[str]:
        system_messages = [{"role": "system", "content": system_prompt}] if system_prompt else []

        def generate_reply(prompt: str) -> str:
            messages = [*system_messages, {"role": "user", "content": prompt}]
            body = {"messages": messages, "temperature": 0, "max_tokens": max_tokens}
            response = http.post(
                "/v1/chat/completions", json=body | {"model": _MODEL_NAME}, timeout=None
            )
            return str(response.raise_for_status().json()["choices"][0]["message"]["content"])

        with ThreadPoolExecutor(prompt_count) as pool:
            return [reply.strip() for reply in pool.map(generate_reply, prompts)]

    def print_agreement(name: str, replies: Sequence[str]) -> None:
        equal_count = sum(map(eq, replies, expected, strict=True))
        print(f"{name}: {equal_count} of {prompt_count} equal", flush=True)

    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        export_directory = directory / "export"
        settings = Settings(
            model=model,
            data_dir=directory / "data",
            abuse_model="none",
            reward_encoder="none",
            moderation_encoder="none",
            context_tokens=512,
        )
        with run_service(settings) as service:
            base_replies = generate_replies(service.http)
            _export_random_version(service, adapter_scale, export_directory)
            expected = generate_replies(service.http)
        print("examples:", expected[:3])
        print_agreement("version 0", base_replies)

        with _run_ollama(ollama, export_directory, thread_count) as http:
            print_agreement("Ollama", generate_replies(http))  # with the Modelfile's system prompt
        port = _find_free_port()
        command = [llama_server, "-m", str(export_directory / "model.gguf"), "--port", str(port)]
        command += ["--threads", str(thread_count), "--parallel", "10", "--ctx-size", "5120"]
        with _run_server(command, port, {}) as http:
            print_agreement("llama-server", generate_replies(http, settings.system_prompt))


def _export_random_version(service: Service, adapter_scale: float, output_directory: Path) -> None:
    """Store, promote and export a version."""
    services = service.services
    adapter = create_random_adapter(services.policy, 0, adapter_scale)
    artifacts = ArtifactStore(services.settings.data_dir / "versions")
    part = VersionPart(serialize_adapter(adapter, services.settings.model))
    version = write_version(artifacts, part, [], base=services.base, parent=0, anchor=0)
    with services.database.write() as session:
        session.add(version)
    service.promote_version(version.number)
    export_version(services.database, artifacts, services.settings, None, output_directory, "gguf")


@contextmanager
def _run_ollama(program: str, export_directory: Path, thread_count: int) -> Iterator[httpx.Client]:
    modelfile = export_directory / "Modelfile"
    modelfile.write_text(f"{modelfile.read_text()}PARAMETER num_thread {thread_count}\n")
    port = _find_free_port()
    variables = {
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(export_directory.parent / "ollama"),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_NUM_PARALLEL": "10",
    }
    with _run_server([program, "serve"], port, variables) as http:
        command = [program, "create", _MODEL_NAME, "-f", str(modelfile)]
        subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
        yield http


@contextmanager
def _run_server(command: list[str], port: int, variables: dict[str, str]) -> Iterator[httpx.Client]:
    with (
        subprocess.Popen(
            command,
            env=os.environ | variables,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
    ):

        def is_ready() -> bool:
            with suppress(httpx.TransportError):
                return http.get("/v1/models").is_success
            return False

        try:
            wait_until(is_ready, f"{command[0]} to start")
            yield http
        finally:
            process.terminate()


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


if __name__ == "__main__":
    typer.run(main)
