"""What waits for PostgreSQL's advisory locks, and what doesn't."""

import pytest
from sqlalchemy.exc import OperationalError

from app.settings import Settings
from app.store import conversations, erasure, raters
from app.store.database import acquire_advisory_lock
from app.store.pending_import import open_import
from app.worker import loop
from tests.support.log import add_reply

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("database_url", ["postgresql"], indirect=True),
]

LOCK_TIMEOUT_SECONDS = 0.2


def test_open_import_allows_conversation_deletion(database):
    with database.write() as session:
        add_reply(session, "ann", "first")
    with (
        open_import(database, undo=False, dry_run=False),
        database.write(LOCK_TIMEOUT_SECONDS) as session,
    ):
        conversations.delete_conversation(session, "first", "ann")
        assert not conversations.list_turns(session, "first")


def test_open_import_excludes_other_imports(database):
    database.write_timeout = LOCK_TIMEOUT_SECONDS
    with (
        open_import(database, undo=False, dry_run=False),
        pytest.raises(OperationalError, match="lock timeout"),
        open_import(database, undo=False, dry_run=False),
    ):
        pass


@pytest.mark.parametrize(
    ("function", "argument"), [(erasure.erase_user, "base"), (raters.set_rater_status, "blocked")]
)
def test_open_import_excludes_erasures_and_blocks(database, function, argument):
    """They would miss the user's uncommitted rows."""
    with (
        open_import(database, undo=False, dry_run=False),
        pytest.raises(OperationalError, match="lock timeout"),
        database.write(LOCK_TIMEOUT_SECONDS) as session,
    ):
        function(session, "ann", argument)


def test_admit_user_third_user_needs_no_advisory_lock(start_service, database_url):
    service = start_service(database_url=database_url, max_reply_tokens=1)
    for user in ("ann", "bob"):
        service.send_chat(user=user)
    database = service.services.database
    with database.write() as session:
        acquire_advisory_lock(session)
        reply = service.send_chat(user="cat")
        assert service.get_logged_reply(reply["id"]).user == "cat"


def test_run_worker_retries_after_lock_timeout(
    database, database_url, tiny_model, tmp_path, monkeypatch, caplog
):
    def write_under_held_lock(worker):
        with database.write() as holder:
            acquire_advisory_lock(holder)
            worker._claim_round(is_round_due=False)

    monkeypatch.setattr(loop, "_WRITE_TIMEOUT_SECONDS", LOCK_TIMEOUT_SECONDS)
    monkeypatch.setattr(loop, "_DATABASE_RETRY_SECONDS", 0)
    monkeypatch.setattr(loop.Worker, "run_iteration", write_under_held_lock)
    settings = Settings(
        model=str(tiny_model), data_dir=tmp_path, database_url=database_url, abuse_model="none"
    )
    iterations = iter(range(1))
    with pytest.raises(StopIteration):
        loop.run_worker(settings, None, lambda: next(iterations))
    assert "lock timeout" in caplog.text
