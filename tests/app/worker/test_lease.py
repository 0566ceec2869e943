"""Several workers on one store."""

import socket
from datetime import timedelta

import pytest

from app.store import rounds
from app.store.columns import get_current_time
from app.worker import lease
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def bot(start_bot, database_url):
    bot = start_bot(database_url=database_url)
    bot.add_rated_reply()
    return bot


def claim_round_as(bot, holder):
    with bot.database.write() as session:
        return rounds.claim_round(session, holder)


def test_is_claimable_only_after_lease_expiry(bot, training):
    bot.post_admin("rounds")
    claim_round_as(bot, "elsewhere 1 0")
    assert bot.run_worker_iteration()["state"] == "running"
    assert not training.calls
    with bot.database.write() as session:
        rounds.get_round(session, 1).leased_until = get_current_time() - timedelta(seconds=1)
    assert bot.run_worker_iteration()["outcome"] == "promoted"


def test_is_claimable_if_local_holder_has_exited(bot):
    bot.post_admin("rounds")
    claim_round_as(bot, f"{socket.gethostname()} 1 0")  # process 1 was not created at time 0
    assert bot.run_worker_iteration()["outcome"] == "promoted"


@pytest.mark.parametrize("should_raise", [False, True])
def test_publish_result_changes_nothing_after_takeover(bot, training, monkeypatch, should_raise):
    def lose_lease(*arguments):
        claim_round_as(bot, "elsewhere 1 0")
        if should_raise:
            raise ValueError
        return write_artifact(*arguments)

    write_artifact = bot.runner.artifacts.write_artifact  # the last call before publishing
    monkeypatch.setattr(bot.runner.artifacts, "write_artifact", lose_lease)
    assert bot.run_round()["state"] == "running"
    assert bot.get_status("live_version", "new_ratings") == (0, 1)
    assert not list((bot.runner.settings.data_dir / "versions").iterdir())


def test_keep_lease_renewed_during_training(bot, training, monkeypatch):
    def get_lease_expiry():
        with bot.database.read() as session:
            return rounds.get_round(session, 1).leased_until

    def wait_for_renewal():
        initial_expiry = get_lease_expiry()
        wait_until(lambda: get_lease_expiry() > initial_expiry, "a renewal")

    monkeypatch.setattr(lease, "_RENEWALS_PER_LEASE", 1000)
    training.during_training = wait_for_renewal
    assert bot.run_round()["outcome"] == "promoted"
