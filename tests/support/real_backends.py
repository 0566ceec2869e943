"""Runs Ollama or llama-server, from PATH, on a GGUF file."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.object_store import find_free_ports
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

MODEL_NAME = "model"


@contextmanager
def run_real_backend(
    program: str, gguf_path: Path, directory: Path, context_length: int
) -> Iterator[str]:
    """Yield the URL of a single-threaded server that has `gguf_path` as `MODEL_NAME`."""
    (port,) = find_free_ports(1)
    url = f"http://127.0.0.1:{port}"
    environment = os.environ | {
        "HOME": str(directory),
        "OLLAMA_HOST": url,
        "OLLAMA_MODELS": str(directory / "models"),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_CONTEXT_LENGTH": str(context_length),
    }
    arguments = ["serve"]
    if program == "llama-server":
        arguments = ["--model", str(gguf_path), "--alias", MODEL_NAME, "--port", str(port)]
        arguments += ["--ctx-size", str(context_length), "--parallel", "1", "--threads", "1"]

    def is_ready() -> bool:
        assert process.poll() is None, log_path.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/v1/models", trust_env=False).is_success
        return False

    log_path = directory / f"{program}.log"
    with log_path.open("w") as log:
        process = subprocess.Popen([program, *arguments], env=environment, stdout=log, stderr=log)
    try:
        wait_until(is_ready, f"{program} to start")
        if program == "ollama":
            modelfile = directory / "Modelfile"
            modelfile.write_text(f"FROM {gguf_path}\nPARAMETER num_thread 1\n")
            command = [program, "create", MODEL_NAME, "-f", str(modelfile)]
            subprocess.run(command, env=environment, check=True, capture_output=True)
        yield url
    finally:
        process.terminate()
        process.wait(TIMEOUT_SECONDS)
