"""Operations on many rows run in short transactions, with the guarantees of a single one."""

from contextlib import closing
from itertools import pairwise

import pytest
from sqlalchemy import event, func, select

from app.store import counters, erasure, raters, ratings, tombstones
from app.store.batch_writer import BatchWriter
from app.store.database import Database
from app.store.ratings import RatingTarget, RatingValue
from app.store.tables import Conversation, Deployment, Rating, Reply, Version
from tests.support.log import add_ratings, add_reply
from tests.support.random_log import create_deployment

BATCH_SIZE = 2


@pytest.fixture
def set_batch_callback(monkeypatch):
    """Return a setter for the function that runs before each batch, outside the write lock."""
    monkeypatch.setattr("app.store.batch_writer.MIN_BATCH_SIZE", BATCH_SIZE)
    monkeypatch.setattr("app.store.batch_writer.MAX_BATCH_SIZE", BATCH_SIZE)

    def set_callback(callback):
        monkeypatch.setattr(BatchWriter, "_wait_for_other_writers", lambda _: callback())

    return set_callback


def add_version(session):
    fields = {"artifact": "", "checksums": {}, "rating_ids": [], "measures": {}}
    session.add(Version(base="base", parent=0, anchor=0, **fields))
    session.flush()


def add_rated_conversations(database):
    """Add version 1, then 5 rated conversations of ann and 1 of bob, then live version 2."""
    create_deployment(database, parents=[0])
    with database.write() as session:
        for index, user in enumerate(["ann"] * 5 + ["bob"]):
            reply = add_reply(session, user, f"conversation-{index}")
            target = RatingTarget(user, True, reply_id=reply.id)
            ratings.upsert_rating(session, target, RatingValue(1))
        add_version(session)
        session.get(Deployment, "base").live_version = 2


def count_rows(database, user):
    with database.read() as session:
        return sum(
            session.scalar(select(func.count()).where(table.user == user))
            for table in (Rating, Reply, Conversation)
        )


def test_erase_user_in_batches_limits_rows_per_transaction(database, set_batch_callback):
    add_rated_conversations(database)
    row_counts = []
    set_batch_callback(lambda: row_counts.append(count_rows(database, "ann")))
    result = erasure.erase_user_in_batches(database, "ann", "base")
    assert (result.replies, result.ratings, result.versions) == (5, 5, [2])
    assert result.rebuild.trigger == "rebuild"
    assert (count_rows(database, "ann"), count_rows(database, "bob")) == (0, 3)
    assert row_counts[0] == 15
    assert max(before - after for before, after in pairwise([*row_counts, 0])) == BATCH_SIZE
    with database.read() as session:
        assert tombstones.find_first_version(session, "ann") is None


def test_erase_user_in_batches_taints_versions_after_interruption(database, set_batch_callback):
    add_rated_conversations(database)

    def interrupt_before_conversations():
        if count_rows(database, "ann") == 5:
            raise InterruptedError

    set_batch_callback(interrupt_before_conversations)
    with pytest.raises(InterruptedError):
        erasure.erase_user_in_batches(database, "ann", "base")
    set_batch_callback(lambda: None)
    assert erasure.erase_user_in_batches(database, "ann", "base").versions == [2]
    assert count_rows(database, "ann") == 0


def test_erase_user_in_batches_covers_concurrent_writes(database, set_batch_callback):
    add_rated_conversations(database)

    def add_reply_and_version():
        with database.write() as session:
            add_reply(session, "ann")
            add_version(session)

    set_batch_callback(add_reply_and_version)
    result = erasure.erase_user_in_batches(database, "ann", "base")
    assert count_rows(database, "ann") == 0
    assert result.replies == 5 + 9  # one more before each of the 9 batches
    assert result.versions == list(range(2, 3 + 9))


def test_withdraw_bulk_ratings_limits_rows_per_transaction(database, set_batch_callback):
    add_ratings(database, 0, [("ann", 1)] * 5 + [("bob", 1)])
    rating_counts = []

    def record_rating_count():
        with database.read() as session:
            rating_counts.append(ratings.count_ratings(session, Rating.user == "ann"))

    set_batch_callback(record_rating_count)
    assert raters.withdraw_bulk_ratings(database, "ann") == 5
    assert raters.withdraw_bulk_ratings(database, "bob") == 0  # fits in the blocking transaction
    assert rating_counts == [5, 3, 1]
    with database.read() as session:
        assert counters.get_totals(session) == (6, 1)
        assert session.scalar(select(func.count()).where(Rating.score.is_(None))) == 5


def test_write_tombstones_keeps_earliest_version(database):
    create_deployment(database, parents=[])
    for users in (["ann"], ["ann", "bob"]):
        add_ratings(database, 0, [(user, 1) for user in users])
        with database.write() as session:
            add_version(session)
    add_ratings(database, 0, [("ann", 1), ("cat", 1)])
    with database.write() as session:
        for reply in session.scalars(select(Reply).order_by(Reply.number % 2, Reply.number)).all():
            tombstones.write_tombstones(session, Reply.id == reply.id)
            session.delete(reply)
        users = ["ann", "bob", "cat", "dan"]
        assert [tombstones.find_first_version(session, user) for user in users] == [1, 2, 3, None]


def measure_tombstone_cost(path, user_count, deleted_count):
    """Return the statements and SQLite VM steps of tombstones for `deleted_count` users."""
    with closing(Database(path)) as database:
        database.migrate()
        add_ratings(database, 0, [(f"user-{index}", 1) for index in range(user_count)])
        statements = []
        vm_steps = []
        with database.write() as session:
            reply_ids = session.scalars(select(Reply.id).limit(deleted_count)).all()
            connection = session.connection()
            event.listen(connection, "before_cursor_execute", lambda *_: statements.append(1))
            connection.connection.set_progress_handler(lambda: vm_steps.append(1), 1)
            tombstones.write_tombstones(session, Reply.id.in_(reply_ids))
            session.flush()
        return len(statements), len(vm_steps)


@pytest.mark.slow
def test_write_tombstones_is_set_based(tmp_path):
    statement_count, _ = measure_tombstone_cost(tmp_path / "one.db", 50, 1)
    small_log_cost = measure_tombstone_cost(tmp_path / "small.db", 50, 50)
    large_log_cost = measure_tombstone_cost(tmp_path / "large.db", 500, 50)
    assert small_log_cost[0] == statement_count
    assert large_log_cost[1] < 1.2 * small_log_cost[1]
