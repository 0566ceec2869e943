"""The watchdog ends its process, so each case runs in a child process."""

import subprocess
import sys

import pytest

from tests.support.server import build_environment
from tests.support.waiting import TIMEOUT_SECONDS

pytestmark = pytest.mark.slow

PROGRAM = """
import re, socket, time
from contextlib import suppress
from threading import Event
from app.training.priority import run_at_low_priority
from app.worker.timing import call_periodically
from app.worker.watchdog import Watchdog
from model.nn.progress import record_work_unit
lazy import httpx2

def renew_lease():
    pass

def block():
    Event().wait()

def poll():
    while True:
        time.sleep(0.05)

def spin():
    while True:
        pass

def hold_gil():
    re.match("(a+)+$", 100 * "a" + "b")

def report():
    while time.monotonic() < deadline:
        watchdog.record_progress()
        time.sleep(0.05)

def compute():
    code = "while time.monotonic() < deadline: pass"
    exec(code, {"__name__": "model.kernels", "time": time, "deadline": deadline})

def spin_in_model():
    exec("while True: pass", {"__name__": "model.kernels"})

def wait_in_driver():
    exec("Event().wait()", {"__name__": "psycopg.waiting", "Event": Event})

def train():
    while time.monotonic() < deadline + 2:
        record_work_unit()
        time.sleep(0.05)

def download():
    with socket.create_server(("127.0.0.1", 0)) as server, suppress(httpx2.ReadTimeout):
        httpx2.get(f"http://127.0.0.1:{server.getsockname()[1]}", timeout=2.5, trust_env=False)

watchdog, deadline = Watchdog(timeout_seconds=1, max_busy_seconds=3.5), time.monotonic() + 2.5
with watchdog.monitor_process(), call_periodically(renew_lease, 0.1):
    run_at_low_priority(WORKLOAD)
"""


def run_workload(name):
    command = [sys.executable, "-c", PROGRAM.replace("WORKLOAD", name)]
    return subprocess.run(
        command, env=build_environment({}), capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )


@pytest.mark.parametrize(
    "workload", ["block", "poll", "spin", "hold_gil", "spin_in_model", "wait_in_driver"]
)
def test_monitor_process_ends_stalled_process(workload):
    result = run_workload(workload)
    assert result.returncode == 1
    assert result.stderr.startswith("Timeout")
    assert f"in {workload}\n" in result.stderr


@pytest.mark.parametrize("workload", ["report", "compute", "train", "download"])
def test_monitor_process_spares_slow_process(workload):
    result = run_workload(workload)
    assert (result.returncode, result.stderr) == (0, "")
