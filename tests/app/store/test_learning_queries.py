"""The queries behind a round, on each database."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.errors import ForbiddenError
from app.store import (
    corrections,
    counters,
    raters,
    ratings,
    record_queries,
    rewards,
    rounds,
)
from app.store.ratings import RatingTarget, RatingValue
from app.store.tables import Rater
from tests.support.log import add_ratings, add_reply


@pytest.fixture
def session(database):
    with database.write() as session:
        yield session


def rate_reply(session, reply, score=1, correction=None):
    target = RatingTarget(reply.user, reply.learn, reply_id=reply.id)
    return ratings.upsert_rating(session, target, RatingValue(score, correction=correction))


def rate_conversation(session, conversation, user="ann", score=1):
    target = ratings.lock_conversation_target(session, conversation, user)
    return ratings.upsert_rating(session, target, RatingValue(score))


def list_trainable_texts(session, local_only=False):
    return [text for _, text in record_queries.iter_corrections(session, local_only=local_only)]


def test_list_recent_rewards_splits_conversation_rating(session):
    first, rated_reply = (add_reply(session, conversation="c") for _ in range(2))
    add_reply(session, conversation="c", superseded=True)
    second = add_reply(session, conversation="c", version=1)
    add_reply(session, conversation="c", learn=False)
    rate_reply(session, rated_reply, 1)
    rate_reply(session, rated_reply, -1)
    rate_conversation(session, "c")
    add_reply(session, conversation="c")
    assert [
        (reward.reply_number, reward.score, reward.weight)
        for reward in rewards.list_recent_rewards(session, 9)
    ] == [
        (rated_reply.number, -1, 1),
        (first.number, 1, 0.5),
        (second.number, 1, 0.5),
    ]
    assert [
        reward.reply_number for reward in rewards.list_recent_rewards(session, 9, version=1)
    ] == [second.number]


def test_list_recent_rewards_applies_rater_quota(database):
    add_ratings(database, 0, [(f"user-{index}", 1) for index in range(20)])
    add_ratings(database, 0, [("troll", -1)] * 60)
    with database.write() as session:
        for _ in range(60):
            add_reply(session, "talker", conversation="long")
        rate_conversation(session, "long", "talker")
        counts = Counter(reward.rater for reward in rewards.list_recent_rewards(session, 50))
    assert len(counts) == 22
    assert counts["troll"] == counts["talker"] < 15


def test_list_unrated_replies_returns_only_trainable(session):
    unrated_reply = add_reply(session)
    rate_reply(session, add_reply(session))
    add_reply(session, learn=False)
    add_reply(session, finish_reason="cancelled")
    add_reply(session, "troll")
    raters.set_rater_status(session, "troll", "blocked")
    assert rewards.list_unrated_replies(session, 9) == [unrated_reply]


def test_set_rater_status_block_withdraws_and_rejects_ratings(session):
    reply = add_reply(session, "troll")
    valid_rating = rate_reply(session, add_reply(session))
    blocked_rating = rate_reply(session, reply)
    raters.record_agreement(session, {"ann": 0.9, "troll": 0.1})
    assert raters.set_rater_status(session, "troll", "blocked") == 1
    counters._apply_deltas(session)
    assert [tuple(vars(summary).values()) for summary in raters.list_raters(session, 9, 0)] == [
        ("ann", "ordinary", 0.9, 1),
        ("troll", "blocked", 0.1, 0),
    ]
    assert raters.has_revoked_ratings(session, [valid_rating.id, blocked_rating.id])
    assert not raters.has_revoked_ratings(session, [valid_rating.id])
    with pytest.raises(ForbiddenError):
        rate_reply(session, reply)


def test_list_recent_rewards_excludes_blocked_rater(session):
    rate_reply(session, add_reply(session, "troll"), correction="Planted.")
    session.add(Rater(user="troll", standing="blocked"))
    assert rewards.list_recent_rewards(session, 9) == []
    assert list_trainable_texts(session, local_only=True) == []


def test_approve_correction_applies_to_one_text(session):
    reply = add_reply(session)
    rating = rate_reply(session, reply, -1, "Paris.")
    assert (list_trainable_texts(session), list_trainable_texts(session, local_only=True)) == (
        [],
        ["Paris."],
    )
    corrections.approve_correction(session, "", rating.id)
    rate_reply(session, reply, 0, "Paris.")
    assert list_trainable_texts(session) == ["Paris."]
    rate_reply(session, reply, 0, "Planted.")
    assert list_trainable_texts(session) == []


def test_enqueue_round_merges_concurrent_requests(database):
    def enqueue_round(trigger):
        with database.write() as session:
            return rounds.enqueue_round(session, trigger).id

    with ThreadPoolExecutor(6) as pool:
        (round_id,) = set(pool.map(enqueue_round, ["timer", "rebuild", "request"] * 2))
    with database.write() as session:
        assert rounds.claim_round(session).trigger == "rebuild"
    assert (
        enqueue_round("request") != round_id
    )  # the running one may have missed the newest ratings
