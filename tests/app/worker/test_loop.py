"""The worker's tasks other than training: cleanup and the heartbeat."""

import os
from threading import Event

import pytest
from sqlalchemy.exc import OperationalError

from app.store import rounds
from app.store.artifacts import ADAPTER_FILE
from app.training.orphan_artifacts import OrphanArtifactCleaner
from app.worker import loop
from tests.support.waiting import TIMEOUT_SECONDS


class SimulatedKill(BaseException):
    pass


def list_artifact_keys(bot):
    return {path.name for path in (bot.runner.settings.data_dir / "versions").iterdir()}


def kill_round_after_artifact_write(bot, monkeypatch):
    def raise_kill(*_):
        raise SimulatedKill

    bot.add_rated_reply()
    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        patch.setattr("app.training.publish.Publisher._insert_version", raise_kill)
        bot.run_round()


def test_delete_orphans_deletes_only_killed_rounds_artifact(bot, monkeypatch):
    foreign_key, _ = bot.runner.artifacts.write_artifact({ADAPTER_FILE: b"another store's"})
    kill_round_after_artifact_write(bot, monkeypatch)
    assert len(list_artifact_keys(bot)) == 2
    assert bot.run_worker_iteration()["outcome"] == "promoted"
    assert list_artifact_keys(bot) == {foreign_key, bot.get_version(1).artifact}


def test_delete_orphans_ignores_other_database(start_bot, monkeypatch, tmp_path):
    bot = start_bot()
    other_bot = start_bot(database_url=f"sqlite:///{tmp_path / 'other.db'}")
    kill_round_after_artifact_write(bot, monkeypatch)
    other_bot.run_worker_iteration()
    assert len(list_artifact_keys(bot)) == 1


def test_delete_orphans_waits_for_running_round(bot, tmp_path):
    cleaner = OrphanArtifactCleaner(tmp_path / "markers")
    artifacts = bot.runner.artifacts
    bot.post_admin("rounds")
    with bot.database.write() as session:
        rounds.claim_round(session, "elsewhere 1 0")
    key, _ = artifacts.write_artifact({ADAPTER_FILE: b"weights"})
    cleaner.record_key(key)
    cleaner.delete_orphans(bot.database, artifacts)
    assert list_artifact_keys(bot) == {key}


def test_purge_deleted_data_daily_across_restarts(bot, monkeypatch):
    purge_calls = []
    monkeypatch.setattr(
        "app.store.erasure.purge_deleted_data",
        lambda _: purge_calls.append(1) or len(purge_calls) > 1,
    )
    for _ in range(4):
        bot.run_worker_iteration()
    assert len(purge_calls) == 2  # the first attempt was deferred
    (timestamp_file,) = bot.runner.settings.data_dir.glob("worker/*/scrubbed")
    os.utime(timestamp_file, (0, 0))
    bot.run_worker_iteration()
    assert len(purge_calls) == 3


def test_run_iteration_sends_heartbeat_unless_database_fails(bot, training, monkeypatch):
    def raise_database_error(*_):
        raise OperationalError(None, None, Exception())

    heartbeat = Event()
    heartbeats_in_round = []
    monkeypatch.setattr(loop, "_HEARTBEAT_INTERVAL_SECONDS", 0.01)
    training.during_training = lambda: heartbeats_in_round.append(heartbeat.wait(TIMEOUT_SECONDS))
    bot.add_rated_reply()
    bot.post_admin("rounds")
    worker = loop.Worker(bot.runner, heartbeat.set)
    worker.run_iteration()
    assert heartbeats_in_round == [True]
    heartbeat.clear()
    monkeypatch.setattr(loop, "get_next_round", raise_database_error)
    with pytest.raises(OperationalError):
        worker.run_iteration()
    assert not heartbeat.is_set()
