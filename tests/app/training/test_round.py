"""When rounds run, what they build on, and how their result is published."""

from datetime import timedelta

import pytest
import torch

from app.store import rounds
from app.store.artifacts import ADAPTER_FILE
from app.store.columns import get_current_time
from model.rewards.preference.reward_model import RewardModelTrainer


@pytest.fixture
def timer_bot(start_bot):
    return start_bot(round_interval_seconds=3600, round_min_ratings=2)


def test_get_next_round_waits_for_ratings_then_interval(timer_bot):
    timer_bot.add_rated_reply()
    timer_bot.advance_time(minutes=30)
    assert timer_bot.get_status("learning") == "Waiting for 1 more rating."
    timer_bot.add_rated_reply()
    assert timer_bot.run_worker_iteration() is None
    assert timer_bot.get_status("learning").startswith("The next round starts in")
    timer_bot.advance_time(minutes=30)
    round_ = timer_bot.run_worker_iteration()
    assert (round_["trigger"], round_["outcome"]) == ("timer", "promoted")
    timer_bot.add_rated_reply()
    timer_bot.advance_time(days=9)
    assert timer_bot.run_worker_iteration()["id"] == round_["id"]


def test_get_next_round_is_due_after_restart(start_bot):
    stopped_bot = start_bot(round_min_ratings=1, round_interval_seconds=0)
    stopped_bot.add_rated_reply()
    stopped_bot.advance_time(days=1)
    assert stopped_bot.run_worker_iteration() is None
    assert start_bot(round_min_ratings=1).run_worker_iteration()["outcome"] == "promoted"


def test_get_next_round_pause_stops_only_timer(timer_bot):
    timer_bot.post_admin("pause")
    timer_bot.add_rated_reply()
    timer_bot.add_rated_reply()
    timer_bot.advance_time(days=1)
    assert timer_bot.run_worker_iteration() is None
    assert timer_bot.run_round()["version"] == 1
    timer_bot.add_rated_reply()
    timer_bot.add_rated_reply()
    timer_bot.advance_time(days=1)
    timer_bot.post_admin("resume")
    assert timer_bot.run_worker_iteration()["version"] == 2


def test_get_next_round_backs_off_after_rejection(timer_bot, training):
    training.gate_failure = "It drifted."
    timer_bot.add_rated_reply()
    timer_bot.add_rated_reply()
    timer_bot.advance_time(hours=1)
    assert timer_bot.run_worker_iteration()["outcome"] == "rejected"
    assert timer_bot.get_status("live_version", "new_ratings") == (0, 2)
    assert timer_bot.get_status("learning").endswith("Round 1 was rejected: It drifted.")
    for hours, expected_round_id in [(1, 1), (1, 2), (3, 2), (1, 3)]:
        timer_bot.advance_time(hours=hours)
        assert timer_bot.run_worker_iteration()["id"] == expected_round_id

    training.gate_failure = None
    timer_bot.add_rated_reply()
    timer_bot.add_rated_reply()  # enough new ratings end the back-off
    timer_bot.advance_time(hours=1)
    assert timer_bot.run_worker_iteration()["outcome"] == "promoted"
    assert [call.config.rejection_count for call in training.calls] == [0, 1, 2, 3]
    assert [row.is_new for row in training.dataset.rated] == [True] * 4
    assert "rejected" not in timer_bot.get_status("learning")


def test_run_round_failure_changes_nothing(bot, training):
    bot.add_rated_reply()
    training.during_training = lambda: 1 / 0
    assert bot.run_round()["state"] == "failed"
    assert bot.get_status("live_version", "new_ratings") == (0, 1)
    assert "Round 1 failed: ZeroDivisionError" in bot.get_status("learning")


def test_claim_round_fails_after_max_attempts(bot, training):
    bot.add_rated_reply()
    bot.post_admin("rounds")
    for _ in range(20):
        with bot.database.write() as session:
            rounds.claim_round(session)
    assert "The worker died" in bot.run_worker_iteration()["reason"]
    assert bot.run_round()["outcome"] == "promoted"


def test_run_round_trains_from_rollback_target(bot, training):
    for _ in range(2):
        bot.add_rated_reply()
        bot.run_round()
    assert bot.post_admin("rollback") == {"live_version": 1}
    bot.add_rated_reply()
    assert bot.get_version(bot.run_round()["version"]).parent == 1
    initial_weights = training.calls[-1].initial_state.adapter.state_dict()
    stored_weights = bot.load_adapter(1).state_dict()
    assert all(torch.equal(initial_weights[name], stored_weights[name]) for name in stored_weights)
    assert [row.is_new for row in training.dataset.rated] == [False, True, True]


def test_run_round_retires_corrupt_live_version(bot):
    bot.add_rated_reply()
    bot.run_round()
    artifact_directory = bot.runner.settings.data_dir / "versions" / bot.get_version(1).artifact
    (artifact_directory / ADAPTER_FILE).write_text("x")
    bot.add_rated_reply()
    assert "of version 1 fails its checksum" in bot.run_round()["reason"]
    assert bot.get_status("live_version", "new_ratings") == (0, 2)
    assert bot.run_round()["version"] == 2


def test_publish_result_leaves_concurrent_rating_pending(bot, training):
    bot.add_rated_reply()
    training.during_training = bot.add_rated_reply
    assert bot.run_round()["outcome"] == "promoted"
    assert bot.get_status("new_ratings") == 1


ACTION_BY_CONFLICT = {
    "went live": lambda bot: bot.service.promote_version(0),
    "paused": lambda bot: bot.post_admin("pause"),
    "blocked": lambda bot: bot.post_admin("raters", user="bob", standing="blocked"),
}


@pytest.mark.parametrize("conflict", ACTION_BY_CONFLICT)
def test_publish_result_skips_after_operator_action(timer_bot, training, conflict):
    timer_bot.add_rated_reply()
    timer_bot.add_rated_reply(user="bob")
    timer_bot.advance_time(hours=1)
    training.during_training = lambda: ACTION_BY_CONFLICT[conflict](timer_bot)
    round_ = timer_bot.run_worker_iteration()
    assert round_["outcome"] == "skipped"
    assert conflict in round_["reason"]
    assert timer_bot.get_status("live_version") == 0
    assert timer_bot.get_status("new_ratings") == timer_bot.get_status("ratings")
    assert not list((timer_bot.runner.settings.data_dir / "versions").iterdir())


def test_publish_result_holds_version_until_approval(start_bot, database_url):
    bot = start_bot(require_approval=True, database_url=database_url)
    bot.add_rated_reply()
    assert bot.run_round()["outcome"] == "held"
    assert bot.service.send_chat()["version"] == 0
    assert "Version 1 awaits approval." in bot.get_status("learning")
    bot.service.promote_version(1)
    assert bot.service.send_chat()["version"] == 1
    assert "approval" not in bot.get_status("learning")


def test_run_round_rebuild_starts_from_anchor_without_blocked_rater(bot, training):
    bot.add_rated_reply()
    bot.add_rated_reply(-1, user="troll")
    bot.run_round()
    assert (
        bot.post_admin("raters", user="troll", standing="blocked", rebuild=True)["withdrawn"] == 1
    )
    training.during_training = lambda: bot.post_admin("rollback")
    assert bot.run_worker_iteration()["version"] == bot.get_status("live_version") == 2
    assert training.calls[-1].initial_state.adapter is None
    assert [(row.rater, row.is_new) for row in training.dataset.rated] == [("ann", True)]
    assert (bot.get_version(2).parent, bot.get_version(2).rating_ids) == (0, [1])


def test_run_round_rebuild_without_ratings_restores_anchor(bot):
    bot.add_rated_reply(user="troll")
    bot.run_round()
    bot.post_admin("raters", user="troll", standing="blocked", rebuild=True)
    bot.run_worker_iteration()
    assert bot.get_status("live_version") == 0


def test_publish_result_requeues_rebuild_after_second_block(bot, training):
    for user in ("ann", "troll", "accomplice"):
        bot.add_rated_reply(user=user)
    bot.run_round()
    bot.post_admin("raters", user="troll", standing="blocked", rebuild=True)
    training.during_training = lambda: bot.post_admin(
        "raters", user="accomplice", standing="blocked"
    )
    bot.run_worker_iteration()
    assert bot.run_worker_iteration()["outcome"] == "promoted"
    assert bot.get_version(bot.get_status("live_version")).rating_ids == [1]


def test_get_status_reports_time_left(bot, training):
    def record_status():
        for progress in (0.03, 0.25):
            training.calls[-1].config.report_progress("Training", progress)
            with bot.database.write() as session:
                round_ = rounds.find_unfinished_round(session)
                round_.started_at = get_current_time() - timedelta(minutes=1)
            statuses.append((bot.get_status("last_round"), bot.get_status("learning")))

    statuses = []
    training.during_training = record_status
    bot.add_rated_reply()
    assert bot.run_round()["seconds_left"] is None
    (early_round, early_text), (later_round, later_text) = statuses
    assert (early_round["seconds_left"], early_text) == (None, "Round 1 is running.")
    assert later_round["seconds_left"] == pytest.approx(180, abs=25)
    assert later_text == "Round 1 is running, with about 3 min left."


def test_run_round_unloads_reward_model_afterwards(start_bot, monkeypatch):
    bot = start_bot()
    unloaded_trainers = []
    monkeypatch.setattr(
        RewardModelTrainer, "unload_models", lambda trainer: unloaded_trainers.append(trainer)
    )
    bot.runner.unload_models()
    assert unloaded_trainers == []
    bot.add_rated_reply()
    bot.run_round()
    assert unloaded_trainers == [bot.runner.reward_model_trainer]
