"""How each database's failures reach the rest of the code."""

import traceback

import psutil
import pytest
from sqlalchemy import func, select, text
from sqlalchemy.exc import IntegrityError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from app.api.errors import build_error_response
from app.store.database import Database
from app.store.tables import Rater
from tests.support.postgresql import create_scratch_database
from tests.support.waiting import wait_until


def test_write_error_hides_row_values(database):
    name = "a-secret-name"
    with pytest.raises(IntegrityError) as exception_info:
        for _ in range(2):
            with database.write() as session:
                session.add(Rater(user=name))
    assert name not in "".join(traceback.format_exception(exception_info.value))


def test_write_maps_idle_timeout_to_operational_error():
    with create_scratch_database() as url:
        database = Database(url)
        with pytest.raises(OperationalError), database.write() as session:
            pid = session.scalar(select(func.pg_backend_pid()))
            session.execute(text("SET LOCAL idle_in_transaction_session_timeout = 1"))

            def has_ended():
                with database.read() as other_session:
                    return pid not in set(
                        other_session.scalars(text("SELECT pid FROM pg_stat_activity"))
                    )

            wait_until(has_ended, "the session's end")
            session.execute(select(1))
        database.close()


def test_write_overrides_server_isolation_level():
    with create_scratch_database() as url:
        database = Database(url)
        name = database.engine.url.database
        with database.write() as session:
            set_isolation = "SET default_transaction_isolation = serializable"
            session.execute(text(f"ALTER DATABASE {name} {set_isolation}"))
        database.close()
        database = Database(url)
        with database.write() as session:
            assert session.scalar(text("SHOW transaction_isolation")) == "read committed"
        database.close()


def test_build_error_response_maps_pool_timeout_to_503():
    assert build_error_response(PoolTimeoutError())[0] == 503


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs a limit on file sizes")
def test_truncate_wal_returns_false_on_full_disk(tmp_path):
    database = Database(tmp_path / "rapport.db")
    process = psutil.Process()
    database.migrate()
    soft_limit, hard_limit = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, hard_limit))
    try:
        was_truncated = database.truncate_wal()
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert (was_truncated, database.truncate_wal()) == (False, True)
    database.close()
