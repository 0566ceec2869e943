"""An import on SQLite commits in batches, and readers still see all of it or none."""

import json
import shutil
from contextlib import closing

import pytest
from sqlalchemy import inspect, select

from app.data_io.errors import DataIOError
from app.data_io.importer import ImportOptions, import_files
from app.store import counters, ratings
from app.store.database import Database
from app.store.pending_import import _PendingImport, clean_up_abandoned_import
from app.store.tables import (
    Conversation,
    Demonstration,
    Rater,
    RaterCounter,
    Rating,
    RatingFact,
    Reply,
)
from tests.support.database_templates import copy_sqlite_template

MESSAGES = [{"role": "user", "content": "Hi"}]
EARLIER, LATER = "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"


def make_conversation(conversation_id, updated_at):
    rating = {"user": "ann", "score": 1, "created_at": updated_at}
    fields = {"user": "ann", "title": "Hi", "created_at": EARLIER, "updated_at": updated_at}
    return {"type": "conversation", "id": conversation_id, "ratings": [rating], **fields}


def make_reply(reply_id, conversation_id, score=1, rated_at=EARLIER, **fields):
    rating = {"user": "ann", "score": score, "created_at": rated_at}
    fields |= {"user": "ann", "messages": MESSAGES, "text": "Hello", "ratings": [rating]}
    return {"type": "reply", "id": reply_id, "conversation_id": conversation_id, **fields}


OLD_RECORDS = [make_conversation("old", EARLIER), *(make_reply(f"old-{i}", "old") for i in (0, 1))]
NEW_RECORDS = [
    make_conversation("old", LATER),
    make_conversation("new", LATER),
    make_reply("old-0", "old", score=-1, rated_at=LATER, superseded=True),
    *(make_reply(f"new-{index}", "new") for index in range(3)),
    {"type": "demonstration", "messages": [*MESSAGES, {"role": "assistant", "content": "Hey"}]},
    {"type": "rater", "user": "bob", "standing": "trusted"},
]


def read_state(database, open_session=Database.read):
    """`Database.write` gives the physical rows, hidden or not."""
    counters.compact_counters(database)
    tables = Conversation, Reply, Rating, RatingFact, Demonstration, Rater, RaterCounter
    with open_session(database) as session:
        rows = [session.execute(select(table.__table__)).all() for table in tables]
        return [sorted(map(repr, table_rows)) for table_rows in rows], counters.get_totals(session)


@pytest.fixture
def run_import(tmp_path, monkeypatch):
    """Import in batches of 2, and call `after_batch` whenever one has committed."""
    monkeypatch.setattr("app.store.batch_writer.MIN_BATCH_SIZE", 2)
    monkeypatch.setattr("app.store.batch_writer.MAX_BATCH_SIZE", 2)

    def run_import(database, records, after_batch=lambda: None, **options):
        path = tmp_path / "records.jsonl"
        path.write_text("\n".join(map(json.dumps, records)))
        with monkeypatch.context() as patch:
            # The pause before a batch, during which the write lock is free.
            patch.setattr(_PendingImport, "_wait_for_other_writers", lambda _: after_batch())
            return import_files(database, [path], ImportOptions(**options))

    return run_import


@pytest.fixture
def database(tmp_path, run_import):
    with closing(Database(copy_sqlite_template(tmp_path))) as database:
        run_import(database, OLD_RECORDS)
        yield database


@pytest.mark.parametrize("undo", [False, True])
@pytest.mark.slow
def test_import_files_is_atomic_for_readers_and_after_a_crash(database, run_import, tmp_path, undo):
    if undo:
        run_import(database, NEW_RECORDS)
    state_before = read_state(database)
    snapshots = []

    def take_snapshot():
        """The files as a SIGKILL at this point would leave them."""
        state = read_state(database)
        path = tmp_path / f"killed-{len(snapshots)}.db"
        assert database.truncate_wal()
        shutil.copy(tmp_path / "rapport.db", path)
        snapshots.append((path, state))

    run_import(database, NEW_RECORDS, take_snapshot, undo=undo)
    state_after = read_state(database)
    assert state_after[1] == ((1, 2) if undo else (5, 7))
    assert state_after == read_state(database, Database.write) != state_before
    states = [state for _, state in snapshots]
    before_count = states.count(state_before)
    assert before_count > 3
    assert states == [state_before] * before_count + [state_after] * (len(states) - before_count)
    for path, state in snapshots:
        with closing(Database(path)) as killed, pytest.MonkeyPatch.context() as patch:
            patch.setattr(_PendingImport, "_wait_for_other_writers", lambda _: None)
            assert read_state(killed) == state
            clean_up_abandoned_import(killed)
            assert read_state(killed, Database.write) == state
            assert not inspect(killed.engine).has_table("import_state")


def test_import_files_applies_deferred_changes(database, run_import):
    summary = run_import(database, [*NEW_RECORDS, *NEW_RECORDS[-1:] * 2])
    assert summary.changed_counts["rater"] == 1
    with database.read() as session:
        assert session.get(Conversation, "old").updated_at.day == 2
        assert session.scalars(select(Reply.id).where(Reply.superseded)).all() == ["old-0"]
        assert session.get(Rater, "bob").standing == "trusted"


@pytest.mark.parametrize("undo", [False, True])
def test_import_files_dry_run_counts_and_changes_nothing(database, run_import, undo):
    state = read_state(database)
    summary = run_import(database, NEW_RECORDS, dry_run=True, undo=undo)
    assert read_state(database, Database.write) == state
    assert summary.changed_counts == run_import(database, NEW_RECORDS, undo=undo).changed_counts


def test_import_files_failure_removes_committed_batches(database, run_import):
    state = read_state(database)
    with pytest.raises(DataIOError, match="missing"):
        run_import(database, [*NEW_RECORDS, make_reply("orphan", "missing")])
    assert read_state(database, Database.write) == state


def test_import_files_rollback_keeps_a_concurrent_rating(database, run_import):
    def rate_once_replaced():
        with database.write() as session:
            is_replaced = Rating.reply_id == "old-0", Rating.stands, Rating.score == -1
            if session.scalar(select(Rating.id).where(*is_replaced)):
                target = ratings.lock_reply_target(session, "old-0", "ann", by_operator=False)
                ratings.upsert_rating(session, target, ratings.RatingValue(0.5))
        with database.read() as session:
            assert ratings.count_ratings(session, Rating.reply_id == "old-0") == 1

    run_import(database, NEW_RECORDS, rate_once_replaced, dry_run=True)
    with database.read() as session:
        scores = select(Rating.score).where(Rating.reply_id == "old-0", Rating.stands)
        assert (session.scalars(scores).all(), counters.get_totals(session)) == ([0.5], (2, 3))


def test_clean_up_abandoned_import_leaves_a_running_import(database, run_import):
    run_import(database, NEW_RECORDS, lambda: clean_up_abandoned_import(database))
    assert read_state(database)[1] == (5, 7)


@pytest.mark.slow
def test_import_files_lets_chat_write_between_batches(start_service, run_import):
    service = start_service()
    reply_ids = []

    def chat_and_read_status():
        reply_ids.append(service.send_chat(max_tokens=1)["id"])
        service.send_rating(reply_id=reply_ids[-1], score=1)
        assert service.get_status()["replies"] == len(reply_ids)
        for path in ("report", "ratings", "raters"):
            service.admin.get(f"/v1/admin/{path}").raise_for_status()

    with closing(Database(service.services.settings.data_dir / "rapport.db")) as database:
        run_import(database, NEW_RECORDS, chat_and_read_status)
    assert len(reply_ids) > 3
    assert service.count_rows(Reply) == len(reply_ids) + 4
