"""A log in a database of an older schema, which the current code can't write to."""

from sqlalchemy import column, insert, inspect, select, table, text

from app.store.database import Database
from app.store.tables import Table

_LOG_TABLES = [Table.metadata.tables[name] for name in ("conversations", "replies", "ratings")]


def read_log(database: Database) -> list[list[dict[str, object]]]:
    with database.read() as session:
        results = (
            session.execute(select(log_table).order_by(*log_table.primary_key))
            for log_table in _LOG_TABLES
        )
        return [[dict(row) for row in rows.mappings()] for rows in results]


def copy_log(source: Database, old_database: Database) -> None:
    """Copy the log of `source` into `old_database`, with only the columns that it has."""
    with old_database.write() as session:
        for declared_table, rows in zip(_LOG_TABLES, read_log(source), strict=True):
            names = [
                column_info["name"]
                for column_info in inspect(session.connection()).get_columns(declared_table.name)
            ]
            old_table = table(
                declared_table.name, *(column(name, declared_table.c[name].type) for name in names)
            )
            session.execute(
                insert(old_table), [{name: row[name] for name in names} for row in rows]
            )
        if old_database.engine.dialect.name == "postgresql":
            for name, key in (("replies", "number"), ("ratings", "id")):
                session.execute(text(f"SELECT setval('{name}_{key}_seq', max({key})) FROM {name}"))
