"""Inserts many rows with less work per row than SQLAlchemy's `executemany` does."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import batched, chain, repeat
from operator import is_, itemgetter
from typing import Any

from sqlalchemy.orm import DeclarativeBase, Session

# For each statement that fires a trigger, SQLite copies every page that it changes to a journal.
_ROWS_PER_STATEMENT = 50


def insert_rows(
    session: Session, table: type[DeclarativeBase], rows: Sequence[Mapping[str, Any]]
) -> None:
    """Insert `rows`, which have the same keys. The columns' Python defaults are not applied."""
    if not rows:
        return
    connection = session.connection()
    dialect = connection.dialect
    names = list(rows[0])
    columns = []
    for name in names:
        column_type = table.__table__.columns[name].type.dialect_impl(dialect)
        values = list(map(itemgetter(name), rows))
        columns.append(_convert_values(values, column_type.bind_processor(dialect)))
    quoted_names = ", ".join(map(dialect.identifier_preparer.quote, names))
    placeholders = ", ".join(["?" if dialect.name == "sqlite" else "%s"] * len(names))
    for batch in batched(zip(*columns, strict=True), _ROWS_PER_STATEMENT, strict=False):
        value_lists = ", ".join([f"({placeholders})"] * len(batch))
        connection.exec_driver_sql(
            f"INSERT INTO {table.__tablename__} ({quoted_names}) VALUES {value_lists}",
            tuple(chain.from_iterable(batch)),
        )


def _convert_values(values: list[Any], convert: Callable[[Any], Any] | None) -> Iterable[Any]:
    if convert is None:
        return values
    if all(map(is_, values, repeat(values[0]))):  # as most columns of an import are
        return repeat(convert(values[0]), len(values))
    return map(convert, values)
