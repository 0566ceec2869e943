"""/readyz and chat when the database can be read but not written."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import psutil
import pytest
from sqlalchemy import event, text

from app.store.database import Database
from app.store.tables import Conversation
from tests.support.postgresql import create_scratch_database


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr("app.store.readiness.WRITE_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr("app.store.readiness.RESULT_TTL_SECONDS", 0)
    monkeypatch.setattr("app.chat.service.REQUEST_WRITE_TIMEOUT_SECONDS", 0.2)


def get_status_codes(service):
    chat = service.http.post("/v1/chat", json={"message": "hi", "max_tokens": 1})
    return service.http.get("/readyz").status_code, chat.status_code


@pytest.mark.slow
def test_readyz_and_chat_fail_while_another_connection_holds_the_lock(database_url, start_service):
    service = start_service(database_url=database_url)
    with closing(Database(database_url)) as other_database, other_database.write() as session:
        is_sqlite = other_database.engine.dialect.name == "sqlite"
        session.execute(text("SELECT 1" if is_sqlite else "LOCK TABLE replies IN EXCLUSIVE MODE"))
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(get_status_codes, [service] * 4)) == {(503, 503)}
    assert get_status_codes(service) == (200, 200)
    assert service.count_rows(Conversation) == 1


@pytest.mark.slow
def test_readyz_and_chat_fail_while_another_thread_holds_the_lock(start_service):
    service = start_service()
    with service.services.database.write():
        assert get_status_codes(service) == (503, 503)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs a limit on file sizes")
@pytest.mark.slow
def test_readyz_and_chat_fail_on_a_full_disk(start_service):
    service, process = start_service(), psutil.Process()
    service.send_chat()
    assert service.services.database.truncate_wal()
    soft_limit, hard_limit = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (32_768, hard_limit))  # the size of SQLite's WAL index
    try:
        status_codes = get_status_codes(service)
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert (status_codes, get_status_codes(service)) == ((503, 503), (200, 200))


@pytest.mark.slow
def test_readyz_and_chat_fail_on_read_only_postgresql(start_service):
    with create_scratch_database() as url:
        service = start_service(database_url=url)
        database = service.services.database
        with database.write() as session:
            setting = "SET default_transaction_read_only = on"
            session.execute(text(f"ALTER DATABASE {database.engine.url.database} {setting}"))
        database.engine.dispose()
        assert get_status_codes(service) == (503, 503)


@pytest.mark.slow
def test_readyz_answers_while_a_commit_hangs(start_service):
    service, released = start_service(), Event()
    event.listen(service.services.database.engine, "commit", lambda _: released.wait())
    try:
        assert service.http.get("/readyz").status_code == 503
    finally:
        released.set()
