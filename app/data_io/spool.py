"""Stores and sorts any number of values in constant memory, using a temporary SQLite file."""

import pickle
import sqlite3
from collections.abc import Callable, Iterator
from typing import Any, Self

_SELECT_SORTED = "SELECT value FROM items WHERE partition_name = ? ORDER BY key, rowid"
_INSERT_COUNT = "INSERT OR IGNORE INTO counts VALUES (?, 1)"
_INCREMENT_COUNT = "UPDATE counts SET total = total + 1 WHERE key = ? RETURNING total"
_MAX_BATCH_BYTES = 2 << 20
_MAX_BUFFERED_BYTES = 256 << 10
_MAX_COUNTS_IN_MEMORY = 1 << 17  # about 15 MB; further counters are in the file


class Spool:
    """A context manager. The file is deleted on exit."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("", check_same_thread=False)  # a finalizer may close it
        self._connection.executescript(
            "PRAGMA journal_mode=OFF; PRAGMA cache_size=-16384;"
            "CREATE TABLE items (partition_name TEXT, key TEXT, value BLOB);"
            "CREATE INDEX items_by_partition ON items (partition_name);"
            "CREATE TABLE counts (key TEXT PRIMARY KEY, total INTEGER) WITHOUT ROWID;"
        )
        self._buffer: list[tuple[str, str, bytes]] = []
        self._buffered_byte_count = 0
        self._counts: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def add_value(self, partition: str, value: object, sort_key: str = "") -> None:
        data = pickle.dumps(value)
        self._buffer.append((partition, sort_key, data))
        self._buffered_byte_count += len(data)
        if self._buffered_byte_count >= _MAX_BUFFERED_BYTES:
            self._flush_buffer()

    def iter_values(self, partition: str) -> Iterator[Any]:
        """Yield the values of `partition` by sort key, and then in insertion order."""
        for (data,) in self._select_sorted(partition):
            yield pickle.loads(data)

    def iter_batches(self, partition: str, get_max_count: Callable[[], int]) -> Iterator[list[Any]]:
        """Like `iter_values`, in lists that end at `get_max_count()` values or at 2 MB."""
        batch = []
        byte_count = 0
        for (data,) in self._select_sorted(partition):
            batch.append(pickle.loads(data))
            byte_count += len(data)
            if len(batch) >= get_max_count() or byte_count >= _MAX_BATCH_BYTES:
                yield batch
                batch = []
                byte_count = 0
        if batch:
            yield batch

    def increment_count(self, scope: int, key: str) -> int:
        """Add 1 to the counter of `key` in `scope`, and return the new count."""
        scoped_key = f"{scope} {key}"
        if len(self._counts) < _MAX_COUNTS_IN_MEMORY or scoped_key in self._counts:
            count = self._counts[scoped_key] = self._counts.get(scoped_key, 0) + 1
            return count
        parameters = (scoped_key,)
        if self._connection.execute(_INSERT_COUNT, parameters).rowcount:
            return 1
        ((total,),) = self._connection.execute(_INCREMENT_COUNT, parameters)
        return int(total)

    def _select_sorted(self, partition: str) -> sqlite3.Cursor:
        """An external merge sort reads sequentially, which an index on `key` would not."""
        self._flush_buffer()
        return self._connection.execute(_SELECT_SORTED, (partition,))

    def _flush_buffer(self) -> None:
        if self._buffer:
            self._connection.executemany("INSERT INTO items VALUES (?, ?, ?)", self._buffer)
            self._buffer.clear()
            self._buffered_byte_count = 0
