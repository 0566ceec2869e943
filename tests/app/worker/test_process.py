"""A real `rapport serve`, with its worker. Each start imports PyTorch, so tests are few."""

import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import psutil
import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def get_status(server):
    return server.admin.get("/v1/admin/status").raise_for_status().json()


def add_rated_reply(server, user, score=1):
    reply = server.http.post("/v1/chat", json={"message": "hi", "user": user}).raise_for_status()
    rating = {"reply_id": reply.json()["id"], "user": user, "score": score}
    server.http.post("/v1/ratings", json=rating).raise_for_status()
    return reply.json()["version"]


def run_cli(server, *arguments):
    env = {"RAPPORT_URL": server.url, "RAPPORT_ADMIN_KEY": server.admin_key}
    result = CliRunner().invoke(cli, arguments, env=env, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_run_worker_finishes_timer_round_after_kill(start_server):
    server = start_server(
        worker=True, RAPPORT_MAX_REPLY_TOKENS=8, RAPPORT_ROUND_INTERVAL_SECONDS=0.1
    )
    children = psutil.Process(server.process.pid).children  # one may be compiling kernels
    (worker,) = wait_until(
        lambda: [child for child in children() if "worker" in child.cmdline()], "the worker"
    )
    cases_file = server.data_dir / "cases.yaml"
    os.mkfifo(cases_file)  # the round can't end before the kill, since reading this blocks
    for _ in range(20):
        add_rated_reply(server, "ann")
    wait_until(lambda: "Round 1 starts" in server.log, "the timer")
    status_in_round = get_status(server)
    worker.kill()
    cases_file.unlink()
    assert (status_in_round["live_version"], status_in_round["new_ratings"]) == (0, 20)
    assert status_in_round["last_round"]["state"] == "running"

    wait_until(lambda: get_status(server)["live_version"], "a new version")
    assert server.log.count("Round 1 starts") == 2
    assert get_status(server)["last_round"]["trigger"] == "timer"
    server.restart()
    assert add_rated_reply(server, "ann") == 1


def test_run_worker_rebuilds_under_concurrent_traffic(start_server):
    server = start_server(worker=True, RAPPORT_MAX_REPLY_TOKENS=8, RAPPORT_ROUND_INTERVAL_SECONDS=0)
    add_rated_reply(server, "troll", -1)
    output = run_cli(server, "round")
    assert "Round 1: promoted, version 1. Learned from 1 rating." in output
    assert "knowledge" in output

    add_rated_reply(server, "ann")
    stop_event = Event()

    def run_client(index):
        """Return how many ratings were given."""
        rating_count = 0
        while not stop_event.wait(1 if rating_count else 0):
            add_rated_reply(server, f"user-{index}")
            rating_count += 1
        return rating_count

    with ThreadPoolExecutor(20) as pool:
        rating_counts = pool.map(run_client, range(20))
        try:
            output = run_cli(server, "block", "troll", "--rebuild")
        finally:
            stop_event.set()
    assert "Round 2: promoted, version 2." in output
    assert get_status(server)["ratings"] == 1 + sum(rating_counts)
    latest_version = server.admin.get("/v1/admin/versions").json()["data"][0]
    assert (latest_version["number"], latest_version["parent"], latest_version["live"]) == (
        2,
        0,
        True,
    )
    assert "locked" not in server.log
    assert "Traceback" not in server.log
