import re
import sys

import psutil
import pytest

from app.worker.supervisor import supervise_process
from tests.support.waiting import wait_until


def make_python_command(code):
    return [sys.executable, "-c", code]


def test_supervise_process_restarts_with_backoff(caplog):
    with supervise_process(make_python_command("raise SystemExit(3)"), initial_backoff=0.01):
        wait_until(lambda: len(caplog.messages) >= 3, "three restarts")
    backoffs = re.findall(r"ended with code 3\. Starting it again in (\S+) s", caplog.text)
    assert backoffs[:3] == ["0.01", "0.02", "0.04"]


def test_supervise_process_retries_failed_start(caplog, tmp_path):
    with supervise_process([str(tmp_path / "missing")], initial_backoff=0.01):
        wait_until(lambda: caplog.text.count("could not be started") >= 2, "a second try")


def test_supervise_process_kills_process_on_exit(tmp_path, caplog):
    pid_file = tmp_path / "pid"
    pid_file.touch()
    code = f"import os, time; print(os.getpid(), file=open({str(pid_file)!r}, 'w'), flush=True); "
    with supervise_process(make_python_command(code + "time.sleep(600)")):
        process = psutil.Process(int(wait_until(pid_file.read_text, "the process to start")))
    assert not process.is_running()
    assert caplog.messages == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
@pytest.mark.slow
def test_supervise_process_replaces_stopped_process(tmp_path, caplog, monkeypatch):
    def wait_for_process(index):
        pids = wait_until(lambda: pid_file.read_text().split()[index:], "the process to start")
        return psutil.Process(int(pids[0]))

    monkeypatch.setattr("app.worker.supervisor._STOP_TIMEOUT_SECONDS", 0.4)
    pid_file = tmp_path / "pids"
    pid_file.touch()
    code = f"import os, time; print(os.getpid(), file=open({str(pid_file)!r}, 'a'), flush=True); "
    with supervise_process(make_python_command(code + "time.sleep(600)"), initial_backoff=0.01):
        stopped_process = wait_for_process(0)
        stopped_process.suspend()
        assert wait_for_process(1).is_running()
        assert not stopped_process.is_running()
    assert "was stopped for 0.4 s, and has been killed" in caplog.text
