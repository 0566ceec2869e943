from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from sqlalchemy import func, select

from app.store import conversations, counters, raters, ratings
from app.store.database import Database
from app.store.ratings import RatingTarget, RatingValue
from app.store.tables import Rating, Reply
from tests.support.log import add_reply
from tests.support.older_schema import copy_log, read_log


def simulate_traffic(database, seed, step_count=40):
    """Make two users, unique to `seed`, chat, rate, withdraw and delete at random."""
    rng = Random(seed)
    replies = []
    for step in range(step_count):
        with database.write() as session:
            user = f"user-{seed}-{rng.randrange(2)}"
            sample = rng.random()
            if sample < 0.35 or not replies:
                replies.append(add_reply(session, user, f"conversation-{seed}-{step}"))
                continue
            reply = rng.choice(replies)
            target = RatingTarget(reply.user, True, reply_id=reply.id)
            if sample < 0.85:
                ratings.upsert_rating(session, target, RatingValue(rng.choice([-1, 1])))
            elif sample < 0.93:
                ratings.withdraw_rating(session, target)
            else:
                conversations.delete_conversation(session, reply.conversation_id, reply.user)
                replies.remove(reply)


def assert_counters_match_log(database):
    with database.read() as session:
        uncompacted_totals = counters.get_totals(session)
    counters.compact_counters(database)
    with database.read() as session:
        count_query = select(Rating.user, func.count()).where(Rating.stands).group_by(Rating.user)
        expected_counts = dict(session.execute(count_query).all())
        replies = session.scalar(select(func.count(Reply.id)))
        assert expected_counts
        assert (
            counters.get_totals(session)
            == uncompacted_totals
            == (replies, sum(expected_counts.values()))
        )
        assert {
            summary.user: summary.ratings for summary in raters.list_raters(session, 99, 0)
        } == expected_counts


@pytest.mark.slow
def test_compact_counters_is_exact_under_concurrent_writes(database, monkeypatch):
    monkeypatch.setattr(counters, "_DELTAS_PER_TRANSACTION", 7)

    def simulate_and_compact(seed):
        simulate_traffic(database, seed)
        counters.compact_counters(database)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(simulate_and_compact, range(6)))
    assert_counters_match_log(database)


@pytest.mark.slow
def test_migrate_from_first_schema_keeps_and_counts_log(database_url, tmp_path):
    source = Database(tmp_path / "source.db")
    database = Database(database_url)
    source.migrate()
    simulate_traffic(source, 0)
    database.migrate("0001")
    copy_log(source, database)
    database.migrate()
    assert read_log(database) == read_log(source)
    source.close()
    assert_counters_match_log(database)
    simulate_traffic(database, 1)
    assert_counters_match_log(database)
    database.close()


def test_list_raters_pages_into_inactive_raters(database):
    simulate_traffic(database, 0)
    with database.write() as session:
        for name in "abc":
            raters.set_rater_status(session, name, "trusted")
    counters.compact_counters(database)
    with database.read() as session:
        all_raters = raters.list_raters(session, 99, 0)
        assert [summary.user for summary in all_raters[2:]] == ["a", "b", "c"]
        assert all_raters[0].ratings >= all_raters[1].ratings > 0
        for offset in range(7):
            assert raters.list_raters(session, 2, offset) == all_raters[offset : offset + 2]
