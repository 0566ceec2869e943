"""A worker of two CPU processes, started by Accelerate."""

import socket
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
import torch
from safetensors.torch import load_file

from tests.support.learning import Bot
from tests.support.server import build_environment
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.slow


@contextmanager
def launch_processes(module: str, *arguments: object, **variables: object):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # --multi_gpu is Accelerate's way to start processes without MPI, and it runs on CPUs too.
    command = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    command += ["--num_processes", "2", "--main_process_port", str(port), "--gpu_ids", "all"]
    variables |= {"RAPPORT_DEVICE": "cpu", "RAPPORT_PRECISION": "float32"}
    process = psutil.Popen(
        [*command, "-m", module, *map(str, arguments)], env=build_environment(variables)
    )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                member.kill()
        process.wait()


def test_init_distributed_update_equals_single_process(tiny_model, tmp_path):
    output_file = tmp_path / "updates.safetensors"
    with launch_processes(
        "tests.support.distributed_process", output_file, RAPPORT_MODEL=tiny_model
    ) as process:
        process.wait(2 * TIMEOUT_SECONDS)
    updates = load_file(output_file)
    distributed_update, local_update = (
        torch.cat(
            [
                update.flatten()
                for name, update in sorted(updates.items())
                if name.startswith(prefix)
            ]
        )
        for prefix in ("distributed/", "local/")
    )
    assert local_update.norm() > 0.01
    assert (distributed_update - local_update).norm() < 1e-3 * local_update.norm()


def test_init_distributed_runs_round_and_exits_if_a_process_dies(start_service):
    bot = Bot(start_service(max_reply_tokens=8))
    settings = bot.runner.settings
    for number in range(8):
        bot.add_rated_reply(score=(-1) ** number)
    round_id = bot.post_admin("rounds")["id"]
    variables = {"RAPPORT_MODEL": settings.model, "RAPPORT_DATA_DIR": settings.data_dir}
    with launch_processes("app.cli", "worker", RAPPORT_MAX_REPLY_TOKENS=8, **variables) as process:

        def get_finished_round():
            round_ = bot.service.admin.get(f"/v1/admin/rounds/{round_id}").json()
            return round_["finished_at"] and round_

        assert wait_until(get_finished_round, "the round")["checks"]
        process.children()[-1].kill()
        assert process.wait(TIMEOUT_SECONDS)
    bot.runner.database.close()
