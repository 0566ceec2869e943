"""The worker that `rapport serve` forks, to share the memory of its imports."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.server import build_environment
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="no fork")]

# A forked process can't use CUDA once its parent has counted the devices, and hangs in OpenMP
# once its parent has started a thread pool.
FORK_SCRIPT = """
import os, signal, sys, threading, torch
torch._C._cuda_getDeviceCount = torch.cuda._lazy_init = None
import app.server.http_server, app.main, numba
assert threading.active_count() == 1
assert not numba.np.ufunc.parallel._is_initialized
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(60)
torch.ones(1 << 20).exp()
os._exit(0)
"""


def get_rollup_kibibytes(process, field):
    report = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return int(report.partition(f"\n{field}:")[2].split()[0])


def test_import_of_the_api_is_safe_to_fork():
    variables = build_environment({"OMP_NUM_THREADS": 2})
    subprocess.run([sys.executable, "-c", FORK_SCRIPT], env=variables, check=True)


def test_fork_worker_shares_memory_but_not_the_listener(start_server):
    server = start_server(worker=True)
    wait_until(lambda: "The worker is ready" in server.log, "the worker")
    children = psutil.Process(server.process.pid).children()
    (worker,) = (child for child in children if "worker" in child.cmdline())
    shared = get_rollup_kibibytes(worker, "Anonymous") - get_rollup_kibibytes(worker, "Pss_Anon")
    assert shared > 50_000
    assert psutil.CONN_LISTEN not in [socket.status for socket in worker.net_connections()]
