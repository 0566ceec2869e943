"""An atomic import, or undo of one, that never holds SQLite's only write lock for long.

An import commits its rows in batches and lists their keys in `import_hidden_*`, which
app/store/import_visibility.py hides from readers. One short transaction publishes them all by
dropping those tables. An undo lists its keys first, hides them all at once, and then deletes them
in batches. After a crash in either, the recovery is the same: delete whatever is hidden.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import ColumnElement, Select, column, exists, insert, table, text
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.store.batch_writer import BatchWriter, SingleTransactionWriter
from app.store.database import (
    Database,
    acquire_advisory_lock,
    acquire_import_lock,
    describe_database_error,
    try_acquire_import_lock,
)
from app.store.import_visibility import (
    HIDDEN_KEYS,
    IS_REPLACED,
    PREVIOUS_UNLEARNED,
    SELECT_REPLACED_FACTS,
    build_hidden_condition,
    has_pending_import,
)
from app.store.tables import Rater

log = logging.getLogger(__name__)

_TABLES = {
    "import_state": "(is_hidden BOOLEAN)",
    "import_hidden_ratings": "(key INTEGER PRIMARY KEY)",
    "import_hidden_replies": "(key INTEGER PRIMARY KEY)",
    "import_hidden_conversations": "(key TEXT PRIMARY KEY) WITHOUT ROWID",
    "import_hidden_demonstrations": "(key TEXT PRIMARY KEY) WITHOUT ROWID",
    "import_tally_changes": "(rater TEXT, amount INTEGER)",  # withheld from `tally_changes`
    # A unique index allows one current revision, so an existing one is replaced immediately.
    "import_replaced_ratings": "(rating_id INTEGER PRIMARY KEY, unlearned BOOLEAN)",
    "import_replaced_facts": "AS SELECT * FROM rating_facts LIMIT 0",
    # Changes that wait for the publishing transaction.
    "import_superseded_replies": "(number INTEGER)",
    "import_updated_conversations": "(id TEXT, updated_at TEXT)",
    "import_raters": "AS SELECT * FROM raters LIMIT 0",
}
_NEW_RATER_VALUES = ", ".join(f'NEW."{field.name}"' for field in Rater.__table__.columns)
# Temporary triggers fire only on the importing connection, and so not for concurrent chats.
_TRIGGERS = {
    **{
        f"hide_{name}": f"""AFTER INSERT ON main.{name}
            BEGIN INSERT OR IGNORE INTO import_hidden_{name} VALUES (NEW.{key}); END"""
        for name, key in HIDDEN_KEYS.items()
    },
    "save_replaced_rating": f"""BEFORE UPDATE OF stands ON main.ratings
        WHEN OLD.stands AND NOT {build_hidden_condition("ratings", "OLD.id")} BEGIN
            INSERT INTO import_replaced_ratings VALUES (OLD.id, OLD.unlearned);
            INSERT INTO import_replaced_facts SELECT * FROM rating_facts WHERE rating_id = OLD.id;
        END""",
    "defer_superseding": f"""BEFORE UPDATE OF superseded ON main.replies
        WHEN NOT OLD.superseded AND NOT {build_hidden_condition("replies", "OLD.number")} BEGIN
            INSERT INTO import_superseded_replies VALUES (OLD.number); SELECT RAISE(IGNORE);
        END""",
    "defer_conversation_update": f"""BEFORE UPDATE OF updated_at ON main.conversations
        WHEN NOT {build_hidden_condition("conversations", "OLD.id")} BEGIN
            INSERT INTO import_updated_conversations VALUES (OLD.id, NEW.updated_at);
            SELECT RAISE(IGNORE);
        END""",
    "defer_rater": f"""BEFORE INSERT ON main.raters
        BEGIN INSERT INTO import_raters VALUES ({_NEW_RATER_VALUES}); SELECT RAISE(IGNORE); END""",
}
_APPLY_DEFERRED_CHANGES = (
    """UPDATE replies SET superseded = true
        WHERE number IN (SELECT number FROM import_superseded_replies)""",
    """UPDATE conversations SET updated_at = max(conversations.updated_at, newer.updated_at) FROM (
        SELECT id, max(updated_at) AS updated_at FROM import_updated_conversations GROUP BY id
    ) newer WHERE newer.id = conversations.id""",
    "INSERT OR IGNORE INTO raters SELECT * FROM import_raters",
)
_RELEASE_COUNTER_DELTAS = """INSERT INTO tally_changes (rater, amount)
    SELECT rater, :sign * sum(amount) FROM import_tally_changes
    GROUP BY rater HAVING sum(amount) <> 0"""
# What the rows of an undo add to the counters, by their table.
_COUNTED_ROWS = {
    "replies": "SELECT NULL, count(*) FROM replies WHERE number IN {keys}",
    "ratings": "SELECT user, count(*) FROM ratings WHERE id IN {keys} AND +stands GROUP BY +user",
}


@contextmanager
def open_import(
    database: Database,
    *,
    undo: bool,
    dry_run: bool,
    before_commit: Callable[[Session], None] = lambda session: None,
) -> Iterator[BatchWriter]:
    """Yield a writer whose batches take effect together when the block ends, or not at all.

    `before_commit` runs in the transaction that makes them take effect.
    """
    if database.engine.dialect.name != "sqlite":
        with database.write() as session:
            acquire_import_lock(session)
            if undo:  # like every deletion, before any row lock
                acquire_advisory_lock(session)
            yield SingleTransactionWriter(database, session)
            if dry_run:
                session.rollback()
            else:
                before_commit(session)
        return
    with _get_import_lock(database):
        writer = _PendingImport(database)
        writer.clean_up()
        writer.create_tables(is_hidden=not undo)
        try:
            yield writer
            if not dry_run:
                writer.commit(_hide_deleted_rows if undo else _publish_rows, before_commit)
        finally:
            try:
                writer.clean_up()
            except OperationalError as error:  # the outcome is final: the rows stay hidden
                log.warning(
                    "The import's hidden rows will be deleted later: %s",
                    describe_database_error(error),
                )


@contextmanager
def try_exclude_imports(database: Database) -> Iterator[bool]:
    """Yield False if an import is running. Otherwise yield True, and keep imports waiting."""
    with ExitStack() as stack:
        if database.engine.dialect.name != "sqlite":
            yield try_acquire_import_lock(stack.enter_context(database.read()))
            return
        lock = _get_import_lock(database)
        with suppress(Timeout):
            stack.enter_context(lock.acquire(blocking=False))
            _PendingImport(database).clean_up()
        yield lock.is_locked


def clean_up_abandoned_import(database: Database) -> None:
    """Delete what a killed import left hidden. An import that is running is left alone."""
    if _is_pending(database):
        with suppress(Timeout), _get_import_lock(database).acquire(blocking=False):
            _PendingImport(database).clean_up()


class _PendingImport(BatchWriter):
    def create_tables(self, *, is_hidden: bool) -> None:
        with self.database.write() as session:
            for name, definition in _TABLES.items():
                _execute_sql(session, f"CREATE TABLE {name} {definition}")
            _execute_sql(
                session, "CREATE INDEX import_fact_ids ON import_replaced_facts (rating_id)"
            )
            _execute_sql(
                session, "INSERT INTO import_state VALUES (:is_hidden)", is_hidden=is_hidden
            )

    @contextmanager
    def begin_batch(self) -> Iterator[Session]:
        with self._withhold_counter_deltas() as session:
            for name, definition in _TRIGGERS.items():
                _execute_sql(session, f"CREATE TEMP TRIGGER {name} {definition}")
            yield session
            for name in _TRIGGERS:  # after an error, the rollback drops them
                _execute_sql(session, f"DROP TRIGGER {name}")

    def delete_rows(
        self, session: Session, key: InstrumentedAttribute[Any], keys: Select[Any]
    ) -> int:
        """Only list the rows. `_hide_deleted_rows` and `clean_up` complete the deletion."""
        name = key.class_.__tablename__
        new_keys = set(session.scalars(keys.where(self.is_undeleted(key))))
        if new_keys:
            hidden = table(f"import_hidden_{name}", column("key"))
            session.execute(insert(hidden), [{"key": new_key} for new_key in new_keys])
        if new_keys and name in _COUNTED_ROWS:
            counts = _COUNTED_ROWS[name].format(keys=_format_integers(new_keys))
            _execute_sql(session, f"INSERT INTO import_tally_changes {counts}")
        return len(new_keys)

    def is_undeleted(self, key: InstrumentedAttribute[Any]) -> ColumnElement[bool]:
        hidden = table(f"import_hidden_{key.class_.__tablename__}", column("key"))
        return ~exists().where(hidden.c.key == key)

    def commit(self, *steps: Callable[[Session], None]) -> None:
        with super().begin_batch() as session:
            for run_step in steps:
                run_step(session)

    def clean_up(self) -> None:
        """Make the tables match what readers see. This can be interrupted and repeated."""
        if not _is_pending(self.database):
            return
        with self.database.read() as session:
            is_hidden = session.scalar(text("SELECT is_hidden FROM import_state"))
        if is_hidden:
            for name in HIDDEN_KEYS:
                while self._delete_hidden_batch(name):
                    pass
            while self._restore_ratings_batch():
                pass
        with super().begin_batch() as session:
            if is_hidden:  # not zero if others changed hidden rows, as an erasure does
                _execute_sql(session, _RELEASE_COUNTER_DELTAS, sign=1)
            _drop_tables(session)

    def _delete_hidden_batch(self, name: str) -> bool:
        """Return whether any key was left."""
        keys = f"(SELECT key FROM import_hidden_{name} ORDER BY key LIMIT {self.batch_size})"
        condition = f"{HIDDEN_KEYS[name]} IN {keys}"
        if name == "conversations":  # its user may have continued it during an undo
            condition += (
                " AND NOT EXISTS (SELECT 1 FROM replies WHERE conversation_id = conversations.id)"
            )
        with self._withhold_counter_deltas() as session:
            _execute_sql(session, f"DELETE FROM {name} WHERE {condition}")
            return bool(
                _execute_sql(session, f"DELETE FROM import_hidden_{name} WHERE key IN {keys}")
            )

    def _restore_ratings_batch(self) -> bool:
        """Make replaced ratings current again. Return whether any was left."""
        ids = f"(SELECT rating_id FROM import_replaced_ratings ORDER BY 1 LIMIT {self.batch_size})"
        is_restored = f"old.id IN {ids} AND {IS_REPLACED}"
        with self._withhold_counter_deltas() as session:
            # The schema's triggers handle only a rating that stops being current.
            for statement in (
                f"INSERT INTO rating_facts {SELECT_REPLACED_FACTS} AND old.id IN {ids}",
                f"""UPDATE rating_facts SET searchable = false
                    WHERE rating_id IN (SELECT id FROM ratings old WHERE {is_restored})""",
                f"""INSERT INTO tally_changes (rater, amount)
                    SELECT user, 1 FROM ratings old WHERE {is_restored}""",
                f"""UPDATE ratings AS old SET stands = true, unlearned = {PREVIOUS_UNLEARNED}
                    WHERE {is_restored}""",
            ):
                _execute_sql(session, statement)
            return bool(
                _execute_sql(
                    session, f"DELETE FROM import_replaced_ratings WHERE rating_id IN {ids}"
                )
            )

    @contextmanager
    def _withhold_counter_deltas(self) -> Iterator[Session]:
        """Begin a batch whose changes to hidden rows don't reach the counts that readers see."""
        with super().begin_batch() as session:
            last_id = session.scalar(text("SELECT coalesce(max(id), 0) FROM tally_changes"))
            yield session
            changes = "FROM tally_changes WHERE id > :last_id"
            sums = f"SELECT rater, sum(amount) {changes} GROUP BY rater"
            _execute_sql(session, f"INSERT INTO import_tally_changes {sums}", last_id=last_id)
            _execute_sql(session, f"DELETE {changes}", last_id=last_id)


def _publish_rows(session: Session) -> None:
    for statement in _APPLY_DEFERRED_CHANGES:
        _execute_sql(session, statement)
    _execute_sql(session, _RELEASE_COUNTER_DELTAS, sign=1)
    _drop_tables(session)


def _hide_deleted_rows(session: Session) -> None:
    _execute_sql(session, "UPDATE import_state SET is_hidden = true")
    _execute_sql(session, _RELEASE_COUNTER_DELTAS, sign=-1)


def _get_import_lock(database: Database) -> FileLock:
    """Return the lock that excludes other imports. The OS releases it if its process dies."""
    return FileLock(f"{database.engine.url.database}-import.lock")


def _is_pending(database: Database) -> bool:
    with database.read() as session:
        return has_pending_import(session.connection())


def _drop_tables(session: Session) -> None:
    for name in _TABLES:
        _execute_sql(session, f"DROP TABLE {name}")


def _format_integers(values: set[int]) -> str:
    return f"({', '.join(f'{value:d}' for value in values)})"


def _execute_sql(session: Session, statement: str, **parameters: object) -> int:
    """Return the count of changed rows."""
    return session.connection().execute(text(statement), parameters).rowcount
