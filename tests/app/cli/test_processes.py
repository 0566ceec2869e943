"""`rapport serve` and `rapport worker`, as real processes."""

import os
import signal
import socket
import stat
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support.server import RAPPORT_COMMAND, build_environment
from tests.support.tiny_model import build_tokenizer, save_model
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.slow
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and modes")


@pytest.fixture
def variables(tiny_model, tmp_path):
    return {"RAPPORT_MODEL": tiny_model, "RAPPORT_DATA_DIR": tmp_path / "data", "HF_HUB_OFFLINE": 1}


@pytest.fixture
def run_failing_command(variables):
    """A function that runs a command, asserts that it fails with one line, and returns it."""

    def run_failing_command(*arguments, **changes):
        result = subprocess.run(
            [*RAPPORT_COMMAND, *(arguments or ["serve", "--port", "0"])],
            env=build_environment(variables | changes),
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        assert result.stderr.count("\n") == 1, result.stderr
        return result.stderr

    return run_failing_command


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for_worker(server, excluded_worker=None):
    def find_worker():
        for child in psutil.Process(server.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if child != excluded_worker and "worker" in child.cmdline():
                    return child
        return None

    return wait_until(find_worker, "a worker")


def test_serve_port_in_use_fails_before_opening_the_store(run_failing_command, variables):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = str(occupied_socket.getsockname()[1])
        assert f"Port {port} is in use" in run_failing_command("serve", "--port", port)
    assert not variables["RAPPORT_DATA_DIR"].exists()


def test_serve_public_address_requires_a_key(run_failing_command):
    assert "Set RAPPORT_API_KEY" in run_failing_command("serve", "--host", "0.0.0.0", "--port", "0")


@pytest.mark.parametrize("arguments", [(), ("worker",)])
def test_serve_and_worker_name_an_invalid_setting(run_failing_command, arguments):
    assert "RAPPORT_SLOTS" in run_failing_command(*arguments, RAPPORT_SLOTS="many")


def test_serve_unwritable_data_directory(run_failing_command, tmp_path):
    (tmp_path / "file").touch()
    assert "Set RAPPORT_DATA_DIR" in run_failing_command(
        RAPPORT_DATA_DIR=tmp_path / "file" / "data"
    )


def test_serve_unreachable_database_hides_the_password(run_failing_command):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        line = run_failing_command(
            RAPPORT_DATABASE_URL=f"postgresql://ann:hunter2@{address}/rapport"
        )
    assert address in line
    assert "RAPPORT_DATABASE_URL" in line
    assert "hunter2" not in line


def test_serve_unsupported_database_url(run_failing_command):
    assert "postgresql://" in run_failing_command(RAPPORT_DATABASE_URL="sqlite://")


def test_serve_unknown_model(run_failing_command):
    assert "Set RAPPORT_MODEL" in run_failing_command(RAPPORT_MODEL="nobody/nothing")


def test_serve_model_without_chat_template(run_failing_command, tmp_path):
    model_directory = save_model(tmp_path / "model", tokenizer=build_tokenizer(None))
    assert "has no chat template" in run_failing_command(RAPPORT_MODEL=model_directory)


@posix_only
def test_serve_supervises_the_worker_across_signals_and_restarts(start_server):
    """Several cases share one test, since each start imports PyTorch."""
    server = start_server(worker=True, RAPPORT_DATABASE_URL="", RAPPORT_MAX_REPLY_TOKENS=4)
    assert f"{server.url}/#admin={server.admin_key}\n" in server.log
    assert stat.S_IMODE((server.data_dir / "admin-key").stat().st_mode) == 0o600
    reply = server.http.post("/v1/chat", json={"message": "private words"}).json()
    path = f"/v1/conversations/{reply['conversation_id']}"

    first = wait_for_worker(server)
    first.kill()
    second = wait_for_worker(server, excluded_worker=first)
    server.process.send_signal(signal.SIGINT)
    server.process.wait(TIMEOUT_SECONDS)
    assert has_exited(second)
    assert "Traceback" not in server.log
    assert "private words" not in server.log

    server.restart(RAPPORT_ADMIN_KEY="chosen-key")
    assert "chosen-key" not in server.log
    assert server.http.get(path).json()["turns"][0]["reply"] == reply["reply"]
    third = wait_for_worker(server)
    server.process.kill()
    wait_until(lambda: has_exited(third), "the orphaned worker to end")


@posix_only
def test_serve_sigterm_drains_replies_and_stops_the_worker(start_server):
    server = start_server(worker=True)
    worker = wait_for_worker(server)
    messages = [{"role": "user", "content": "hi"}]
    body = {"messages": messages, "stream": True, "ignore_eos": True, "max_tokens": 100}
    with server.http.stream("POST", "/v1/chat/completions", json=body) as response:
        server.process.terminate()
        assert response.read().endswith(b"data: [DONE]\n\n")
    assert server.process.wait(TIMEOUT_SECONDS) == 0
    assert has_exited(worker)


@posix_only
def test_worker_exits_quietly_on_sigint(variables):
    command = [*RAPPORT_COMMAND, "worker"]
    with subprocess.Popen(
        command, env=build_environment(variables), stderr=subprocess.PIPE
    ) as worker:
        try:
            wait_until(variables["RAPPORT_DATA_DIR"].exists, "the worker to start")
            worker.send_signal(signal.SIGINT)
            assert worker.communicate(timeout=TIMEOUT_SECONDS)[1] == b""
        finally:
            worker.kill()


def test_help_imports_no_heavy_library():
    code = (
        "import sys, rapport_client; from app.cli.main import cli; "
        "cli(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    module_names = subprocess.check_output(
        [sys.executable, "-c", code], env=build_environment({}), text=True
    )
    assert "Usage:" in module_names
    assert not {"torch", "numpy", "sqlalchemy", "fastapi", "pydantic"} & set(module_names.split())
