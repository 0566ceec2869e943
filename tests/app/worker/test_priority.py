import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import get_native_id

import pytest
from sqlalchemy import event

from app.training.priority import NICENESS
from tests.support.server import build_environment

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a niceness for each thread")


def get_niceness():
    return os.getpriority(os.PRIO_PROCESS, get_native_id())


def test_run_round_computes_at_low_priority_and_writes_at_normal_priority(bot, training):
    def compute_and_report():
        with ThreadPoolExecutor(1) as intra_op_pool:
            compute_niceness.extend([get_niceness(), intra_op_pool.submit(get_niceness).result()])
        training.calls[-1].config.report_progress("Training", 0.5)
        assert bot.get_status("last_round")["progress"] == 0.5

    @event.listens_for(bot.runner.database.engine, "before_cursor_execute")
    def record_write(connection, cursor, statement, *_):
        if statement == "BEGIN IMMEDIATE":
            write_niceness.add(get_niceness())

    compute_niceness = []
    write_niceness = set()
    initial_niceness = get_niceness()
    training.during_training = compute_and_report
    bot.add_rated_reply()
    assert bot.run_round()["outcome"] == "promoted"
    assert compute_niceness == 2 * [max(NICENESS, initial_niceness)]
    assert write_niceness == {initial_niceness}


@pytest.mark.skipif(not Path("/proc/self/autogroup").exists(), reason="needs autogroups")
@pytest.mark.slow
def test_lower_session_priority_changes_only_own_session():
    member_code = "from app.worker.priority import *; lower_session_priority(); "
    member_code += "print(Path('/proc/self/autogroup').read_text().split()[-1], flush=True)"
    leader_code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {member_code!r}])"
    leader_code += f"; {member_code}"
    output = subprocess.check_output(
        [sys.executable, "-c", leader_code],
        env=build_environment({}),
        start_new_session=True,
        text=True,
    )
    assert output.split() == ["0", str(NICENESS)]
