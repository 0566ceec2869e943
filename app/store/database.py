"""Connections and transactions, on SQLite or PostgreSQL."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path
from threading import Lock

from alembic import command
from alembic.config import Config
from alembic.script.revision import ResolutionError
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as DatabaseTimeoutError
from sqlalchemy.orm import DeclarativeBase, Session
from sqlalchemy.pool import ConnectionPoolEntry

from app.store.import_visibility import hide_pending_import

_ADVISORY_LOCK_ID = 0x72617070  # arbitrary; unlikely to collide with other applications
_IMPORT_LOCK_ID = _ADVISORY_LOCK_ID + 1
REQUEST_WRITE_TIMEOUT_SECONDS = 10.0  # then the request gets a 503
_SQLITE_TIMEOUT_SECONDS = 300  # a restore or a migration holds the write lock throughout
_READ_ONLY_SQLSTATE = "25006"
_LIBPQ_DEFAULTS = {
    "connect_timeout": "10",
    "client_encoding": "utf8",
    # With the OS defaults, detecting a dead server takes 15 minutes to 2 hours.
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}


class NewerSchemaError(Exception):
    """The database is at a migration that this release doesn't have."""


class Database:
    def __init__(self, location: str | Path) -> None:
        is_file = isinstance(location, Path)
        url = URL.create("sqlite", database=str(location)) if is_file else make_url(str(location))
        self.write_timeout: float | None = None  # the default `timeout` of `write`
        self._writer_lock: Lock | None = None
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            self.engine = _create_sqlite_engine(url)
            # SQLite's own wait polls with growing sleeps, and starves some writers under load.
            self._writer_lock = Lock()
        elif url.get_backend_name() in ("postgresql", "postgres"):
            self.engine = _create_postgresql_engine(url)
        else:
            raise ValueError("location must be a SQLite file or a PostgreSQL URL")

    @property
    def fingerprint(self) -> str:
        """A digest of the database URL without its password."""
        return sha256(self.engine.url.render_as_string().encode()).hexdigest()[:16]

    def read(self) -> Session:
        return Session(self.engine)

    def snapshot(self) -> Session:
        """Return a read session whose statements all see one snapshot, as they do on SQLite."""
        if self.engine.dialect.name == "sqlite":
            return self.read()
        return Session(self.engine.execution_options(isolation_level="REPEATABLE READ"))

    @contextmanager
    def write(self, timeout: float | None = None) -> Iterator[Session]:
        """Yield a transaction that is durable on exit. `timeout` limits the wait for a lock."""
        with self._lock_writer(self.write_timeout if timeout is None else timeout) as remaining:
            # At least 1, since 0 turns PostgreSQL's timeout off.
            timeout_ms = None if remaining is None else max(1, round(1000 * remaining))
            engine = self.engine.execution_options(writes=True, lock_timeout_ms=timeout_ms)
            with Session(engine, expire_on_commit=False) as session, session.begin():
                if timeout_ms and engine.dialect.name == "postgresql":
                    session.execute(select(func.set_config("lock_timeout", str(timeout_ms), True)))
                yield session

    @contextmanager
    def _lock_writer(self, timeout: float | None) -> Iterator[float | None]:
        """Exclude this process's other SQLite writers. Yield what remains of `timeout`."""
        if self._writer_lock is None:
            yield timeout
            return
        timeout = _SQLITE_TIMEOUT_SECONDS if timeout is None else max(timeout, 0)
        deadline = time.monotonic() + timeout
        if not self._writer_lock.acquire(timeout=timeout):
            raise DatabaseTimeoutError(f"the write lock was not released within {timeout:.1f} s")
        try:
            yield deadline - time.monotonic()
        finally:
            self._writer_lock.release()

    def migrate(self, revision: str = "head") -> None:
        config = Config()
        config.set_main_option("script_location", "migrations:.")
        with self.write() as session:
            acquire_advisory_lock(session)
            config.attributes["connection"] = session.connection()
            try:
                command.upgrade(config, revision)
            except CommandError as error:
                if isinstance(error.__cause__, ResolutionError):
                    raise NewerSchemaError from error
                raise

    def truncate_wal(self) -> bool:
        """Truncate SQLite's WAL, which retains deleted text. Return whether that succeeded."""
        if self.engine.dialect.name != "sqlite":
            return True
        with closing(self.engine.raw_connection()) as connection:
            cursor = connection.cursor()
            cursor.execute("PRAGMA busy_timeout=500")  # writers wait for as long as this does
            try:
                cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                ((is_busy, _, _),) = cursor.fetchall()
            except sqlite3.OperationalError:  # a full disk, which a raw connection doesn't wrap
                return False
            finally:
                connection.invalidate()
        return not is_busy

    def close(self) -> None:
        self.engine.dispose()


def describe_database_error(error: Exception) -> str:
    """Return the first line of the driver's message, without the SQL statement."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    return str(cause).strip().partition("\n")[0]


def acquire_advisory_lock(session: Session) -> None:
    """Take a global lock until the transaction ends. A no-op on SQLite, which has one writer."""
    _acquire_transaction_lock(session, _ADVISORY_LOCK_ID)


def acquire_import_lock(session: Session) -> None:
    """Exclude imports until the transaction ends. Call this before `acquire_advisory_lock`.

    A no-op on SQLite, where a write transaction sees the rows of an unfinished import.
    """
    _acquire_transaction_lock(session, _IMPORT_LOCK_ID)


def try_acquire_import_lock(session: Session) -> bool:
    """Like `acquire_import_lock`, but return False instead of waiting. Only for PostgreSQL."""
    return bool(session.scalar(select(func.pg_try_advisory_xact_lock(_IMPORT_LOCK_ID))))


def _acquire_transaction_lock(session: Session, lock_id: int) -> None:
    if session.get_bind().dialect.name == "postgresql":
        # Disconnects a process that stalls while it holds the lock, so the others can proceed.
        idle_timeout = func.set_config("idle_in_transaction_session_timeout", "30s", True)
        session.execute(select(idle_timeout, func.pg_advisory_xact_lock(lock_id)))


def increase_cache_size(session: Session) -> None:
    """Raise SQLite's page cache from 2 MB to 64 MB, so bulk writes don't evict index pages."""
    if session.get_bind().dialect.name == "sqlite":
        session.connection().exec_driver_sql("PRAGMA cache_size=-65536")


def has_other_writers(session: Session) -> bool:
    """Return False if no other connection has written since this SQLite connection was opened."""
    connection = session.connection()
    if connection.dialect.name != "sqlite":
        return True
    data_version = connection.exec_driver_sql("PRAGMA data_version").scalar()
    return bool(data_version != connection.info["initial_data_version"])


def build_upsert(
    session: Session, table: type[DeclarativeBase]
) -> sqlite.Insert | postgresql.Insert:
    """Return an INSERT into `table` that supports `on_conflict_do_update` in this dialect."""
    is_sqlite = session.get_bind().dialect.name == "sqlite"
    return sqlite.insert(table) if is_sqlite else postgresql.insert(table)


def _create_postgresql_engine(url: URL) -> Engine:
    engine = create_engine(
        url.set(drivername="postgresql+psycopg", query={**_LIBPQ_DEFAULTS, **url.query}),
        # Whatever the server's default: a read after a lock must see what its last holder wrote.
        isolation_level="READ COMMITTED",
        pool_pre_ping=True,
        hide_parameters=True,  # users' text stays out of error logs
    )

    @event.listens_for(engine, "handle_error")
    def sanitize_error(context: ExceptionContext) -> Exception | None:
        error = context.original_exception
        wrapped_error = context.sqlalchemy_exception
        if not isinstance(wrapped_error, DBAPIError) or context.is_pre_ping:
            return None
        error.args = (
            describe_database_error(wrapped_error),
        )  # the server's further lines quote the row
        # psycopg classifies a timed-out session and a read-only server as internal errors.
        is_read_only = getattr(error, "sqlstate", None) == _READ_ONLY_SQLSTATE
        error_type = (
            OperationalError if context.is_disconnect or is_read_only else type(wrapped_error)
        )
        return error_type(
            context.statement, None, error, connection_invalidated=context.is_disconnect
        )

    return engine


def _create_sqlite_engine(url: URL) -> Engine:
    connect_args = {"timeout": _SQLITE_TIMEOUT_SECONDS}
    engine = create_engine(url, connect_args=connect_args, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, entry: ConnectionPoolEntry) -> None:
        connection.isolation_level = None  # `begin_transaction` emits BEGIN instead of the driver
        for pragma in (
            "journal_mode=WAL",
            "synchronous=FULL",
            "fullfsync=ON",  # on macOS, a plain sync stops at the drive's cache
            "foreign_keys=ON",
            "secure_delete=ON",
        ):
            connection.execute(f"PRAGMA {pragma}")
        ((entry.info["initial_data_version"],),) = connection.execute("PRAGMA data_version")

    @event.listens_for(engine, "begin")
    def begin_transaction(connection: Connection) -> None:
        options = connection.get_execution_options()
        timeout_ms = options.get("lock_timeout_ms", 1000 * _SQLITE_TIMEOUT_SECONDS)
        connection.exec_driver_sql(f"PRAGMA busy_timeout={timeout_ms}")
        if options.get("writes"):
            # Upgrading a read transaction fails if another connection has written since it began.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql("BEGIN")
            hide_pending_import(connection)

    return engine
