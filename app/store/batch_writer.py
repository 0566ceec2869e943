"""Bulk writes in short transactions, so that chats can be stored in between."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import ColumnElement, Select, delete, true
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.store.database import (
    Database,
    acquire_advisory_lock,
    has_other_writers,
    increase_cache_size,
)

MIN_BATCH_SIZE = 50
MAX_BATCH_SIZE = 1000
_TARGET_SECONDS = 0.1  # per transaction
_MAX_POLL_SECONDS = 0.1  # the longest sleep of SQLite's busy handler
_MAX_UNPAUSED_SECONDS = 1.0  # how long the first other writer may wait


def needs_batching(row_count: int) -> bool:
    """Return whether `row_count` rows are too many to write in one transaction."""
    return row_count > MAX_BATCH_SIZE


class BatchWriter:
    """Commits each batch separately, and adapts `batch_size` to take `_TARGET_SECONDS`."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.batch_size = MIN_BATCH_SIZE
        self._resume_at = 0.0
        self._unpaused_seconds = 0.0

    @contextmanager
    def begin_batch(self) -> Iterator[Session]:
        self._wait_for_other_writers()
        with self.database.write() as session:
            acquire_advisory_lock(session)
            increase_cache_size(session)
            is_shared = has_other_writers(session)
            started_at = time.monotonic()
            yield session
        seconds = time.monotonic() - started_at
        target_seconds = _TARGET_SECONDS if is_shared else _MAX_UNPAUSED_SECONDS / 2
        batch_size = round(self.batch_size * target_seconds / max(seconds, target_seconds / 2))
        self.batch_size = min(max(batch_size, MIN_BATCH_SIZE), MAX_BATCH_SIZE)
        self._unpaused_seconds += seconds
        if is_shared or self._unpaused_seconds >= _MAX_UNPAUSED_SECONDS:
            # A waiting writer polls at about half the time it has waited, so a shorter pause
            # starves it.
            poll_seconds = min(self._unpaused_seconds / 2, _MAX_POLL_SECONDS)
            self._resume_at = time.monotonic() + poll_seconds + 0.01
            self._unpaused_seconds = 0.0

    def split_batches[Key](self, keys: Sequence[Key]) -> Iterator[Sequence[Key]]:
        """Yield consecutive slices of `keys`, each of the current `batch_size`."""
        start = 0
        while batch := keys[start : start + self.batch_size]:
            start += len(batch)
            yield batch

    def delete_rows(
        self, session: Session, key: InstrumentedAttribute[Any], keys: Select[Any]
    ) -> int:
        """Delete the rows whose `key` is selected by `keys`. Return their count."""
        statement = delete(key.class_).where(key.in_(keys.correlate(None)))
        return session.connection().execute(statement).rowcount

    def is_undeleted(self, key: InstrumentedAttribute[Any]) -> ColumnElement[bool]:
        """Return a condition that excludes the rows that were passed to `delete_rows`."""
        return true()

    def _wait_for_other_writers(self) -> None:
        time.sleep(max(self._resume_at - time.monotonic(), 0))


class SingleTransactionWriter(BatchWriter):
    """For PostgreSQL, where a long transaction blocks only the rows that it writes."""

    def __init__(self, database: Database, session: Session) -> None:
        super().__init__(database)
        self.batch_size = MAX_BATCH_SIZE
        self._session = session

    @contextmanager
    def begin_batch(self) -> Iterator[Session]:
        yield self._session
