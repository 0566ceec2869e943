"""Canaries, and rollback by the live ratings."""

from uuid import uuid4

import numpy as np
import pytest

from model.policies.selector.types import Decision
from tests.support.log import add_ratings

pytestmark = pytest.mark.slow


def make_votes(up_count, down_count):
    """Return (rater, score) pairs of distinct raters, with the two scores evenly interleaved."""
    total = up_count + down_count
    scores = [
        1 if (index + 1) * up_count // total > index * up_count // total else -1
        for index in range(total)
    ]
    return [(uuid4().hex, score) for score in scores]


def run_timer_round(bot):
    bot.add_rated_reply()
    bot.advance_time(hours=1)
    return bot.run_worker_iteration()


@pytest.fixture
def bot(start_bot):
    return start_bot(round_min_ratings=1, canary_share=0.5)


@pytest.fixture
def canary_bot(bot):
    """Version 1 is the canary."""
    add_ratings(bot.database, 0, make_votes(50, 50))
    assert run_timer_round(bot)["outcome"] == "canary"
    return bot


@pytest.fixture
def promoted_bot(bot):
    """Version 1 is live, by a round."""
    bot.add_rated_reply()
    bot.run_round()
    return bot


def rate_and_evaluate(bot, version, votes):
    """Add `votes` for `version`, run the worker once, and return the live version."""
    add_ratings(bot.database, version, votes)
    bot.run_worker_iteration()
    return bot.get_status("live_version")


@pytest.mark.parametrize(
    "traffic", [make_votes(5, 5), [("ann", 1)] * 200], ids=["thin", "one user"]
)
def test_has_enough_canary_traffic_false_promotes_directly(bot, traffic):
    add_ratings(bot.database, 0, traffic)
    assert run_timer_round(bot)["outcome"] == "promoted"


def test_run_round_on_request_withdraws_canary(canary_bot):
    assert run_timer_round(canary_bot)["id"] == 1
    assert "canary, version 1" in canary_bot.get_status("learning")
    assert canary_bot.run_round()["outcome"] == "promoted"
    assert canary_bot.get_status("live_version", "canary_version") == (2, None)
    assert [change["action"] for change in canary_bot.list_admin("changes")] == [
        "promoted",
        "withdrawn",
        "canary",
    ]


def test_canary_routing_is_consistent_across_replicas(canary_bot, start_service):
    replica = start_service(canary_share=0.5)
    version_pairs = set()
    for _ in range(24):
        first = canary_bot.service.send_chat(max_tokens=1)
        second = replica.send_chat(conversation_id=first["conversation_id"], max_tokens=1)
        version_pairs.add((first["version"], second["version"]))
    assert version_pairs == {(0, 0), (1, 1)}


@pytest.mark.parametrize(
    ("vote_counts", "expected_versions", "expected_action"),
    [
        ((15, 0), (1, None), "promoted"),
        ((0, 15), (0, None), "withdrawn"),
        ((6, 6), (0, 1), "canary"),
        ((30, 30), (1, None), "promoted"),
    ],
    ids=["better", "worse", "too early", "no worse"],
)
def test_evaluate_deployment_decides_canary_by_ratings(
    canary_bot, vote_counts, expected_versions, expected_action
):
    add_ratings(canary_bot.database, 0, make_votes(40, 40))
    rate_and_evaluate(canary_bot, 1, make_votes(*vote_counts))
    assert canary_bot.get_status("live_version", "canary_version") == expected_versions
    assert canary_bot.get_status("last_change")["action"] == expected_action


def test_evaluate_deployment_promotes_expired_canary_unless_paused(canary_bot):
    canary_bot.post_admin("pause")
    canary_bot.advance_time(hours=25)
    canary_bot.run_worker_iteration()
    assert canary_bot.get_status("live_version", "canary_version") == (0, 1)
    canary_bot.post_admin("resume")
    canary_bot.run_worker_iteration()
    assert canary_bot.get_status("live_version", "canary_version") == (1, None)


@pytest.mark.parametrize("score", [1, -1])
def test_evaluate_deployment_ignores_single_rater_on_canary(canary_bot, score):
    add_ratings(canary_bot.database, 0, make_votes(40, 40))
    rate_and_evaluate(canary_bot, 1, [("troll", score)] * 200)
    assert canary_bot.get_status("live_version", "canary_version") == (0, 1)


def test_evaluate_deployment_rolls_back_unless_promoted_manually(start_bot, database_url):
    bot = start_bot(database_url=database_url)
    add_ratings(bot.database, 0, make_votes(80, 20))
    bot.add_rated_reply()
    bot.run_round()
    assert rate_and_evaluate(bot, 1, make_votes(8, 32)) == 0
    change = bot.get_status("last_change")
    assert change["action"] == "rolled_back"
    assert "95% interval" in change["reason"]
    bot.service.promote_version(1)
    assert rate_and_evaluate(bot, 1, make_votes(8, 32)) == 1


@pytest.mark.parametrize(("is_explored", "expected_version"), [(True, 1), (False, 0)])
def test_evaluate_deployment_discounts_explored_replies(
    start_bot, database_url, is_explored, expected_version
):
    bot = start_bot(database_url=database_url)
    add_ratings(bot.database, 0, make_votes(60, 40))
    bot.add_rated_reply()
    bot.run_round()
    decision = Decision("hello", (), 0.0, None, is_explored).to_json()
    add_ratings(bot.database, 1, make_votes(0, 60), decision=decision)
    assert rate_and_evaluate(bot, 1, make_votes(40, 20)) == expected_version


def test_evaluate_deployment_rolls_back_for_sole_user(promoted_bot):
    add_ratings(promoted_bot.database, 0, [("ann", score) for _, score in make_votes(50, 10)])
    assert rate_and_evaluate(promoted_bot, 1, [("ann", -1)] * 20) == 0


@pytest.mark.parametrize(
    ("old_approval", "new_approval", "complaint_bias"),
    [(0.7, 0.7, 1), (0.8, 0.8, 10), (0.8, 0.9, 10)],
)
def test_evaluate_deployment_keeps_version_with_steady_approval(
    promoted_bot, old_approval, new_approval, complaint_bias
):
    rng = np.random.default_rng(0)

    def sample_votes(approval, count):
        up_probability = approval / (approval + complaint_bias * (1 - approval))
        return [(uuid4().hex, 1 if rng.random() < up_probability else -1) for _ in range(count)]

    add_ratings(promoted_bot.database, 0, sample_votes(old_approval, 150))
    for _ in range(15):
        assert rate_and_evaluate(promoted_bot, 1, sample_votes(new_approval, 10)) == 1


def test_evaluate_deployment_ignores_single_rater_on_live_version(promoted_bot):
    add_ratings(promoted_bot.database, 0, make_votes(80, 20))
    assert rate_and_evaluate(promoted_bot, 1, [("troll", -1)] * 1000) == 1
    assert rate_and_evaluate(promoted_bot, 1, make_votes(16, 4)) == 1


def test_evaluate_deployment_keeps_version_after_preference_change(promoted_bot):
    for version, vote_counts in [(0, (180, 20)), (0, (2, 18)), (1, (12, 28))]:
        assert (
            rate_and_evaluate(
                promoted_bot, version, [("ann", score) for _, score in make_votes(*vote_counts)]
            )
            == 1
        )
