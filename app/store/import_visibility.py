"""Hides an unfinished SQLite import from readers.

The `import_*` tables exist only while app/store/pending_import.py has work in progress. Each read
transaction then creates temporary views that shadow the real tables, so no query needs a filter.
The views disappear with the rollback that ends the transaction.
"""

from sqlalchemy import Connection, bindparam, text

from app.store.columns import SanitizedText

# The key column of each table whose rows can be hidden, in an order that is safe for deletion.
HIDDEN_KEYS = {"ratings": "id", "replies": "number", "conversations": "id", "demonstrations": "id"}


def build_hidden_condition(table: str, key: str) -> str:
    return f"EXISTS (SELECT 1 FROM import_hidden_{table} WHERE key = {key})"


# Holds for the rating `old` if the import replaced it, and its user has not revised it since.
# The unary plus keeps SQLite off the index on user, where one value can match every row.
IS_REPLACED = f"""(
    EXISTS (SELECT 1 FROM import_replaced_ratings WHERE rating_id = old.id) AND NOT EXISTS (
        SELECT 1 FROM main.ratings later
        WHERE (later.reply_id = old.reply_id OR later.conversation_id = old.conversation_id)
        AND +later.user = old.user AND +later.id > old.id
        AND NOT {build_hidden_condition("ratings", "later.id")}
    )
)"""
SELECT_REPLACED_FACTS = f"""SELECT fact.* FROM import_replaced_facts fact
    JOIN main.ratings old ON old.id = fact.rating_id WHERE {IS_REPLACED}"""
PREVIOUS_UNLEARNED = "(SELECT unlearned FROM import_replaced_ratings WHERE rating_id = old.id)"


def has_pending_import(connection: Connection) -> bool:
    """Always False on PostgreSQL, where an import is a single transaction."""
    return connection.dialect.name == "sqlite" and bool(
        connection.exec_driver_sql("SELECT 1 FROM sqlite_master WHERE name = 'import_state'").all()
    )


def is_import_hidden(connection: Connection) -> bool:
    """Return whether rows are hidden now. An undo hides its rows only once it has listed all."""
    return has_pending_import(connection) and bool(
        connection.exec_driver_sql("SELECT 1 FROM import_state WHERE is_hidden").all()
    )


def find_visible_revision_id(
    connection: Connection, user: str, reply_id: str | None, conversation_id: str | None
) -> int | None:
    """Return the id of the rating by `user` that readers see as current during an import."""
    query = text(
        f"""SELECT id FROM main.ratings old
        WHERE (reply_id = :reply_id OR conversation_id = :conversation_id) AND +user = :user
        AND NOT {build_hidden_condition("ratings", "old.id")} AND (+stands OR {IS_REPLACED})"""
    ).bindparams(
        bindparam("user", user, SanitizedText), reply_id=reply_id, conversation_id=conversation_id
    )
    return connection.execute(query).scalar_one_or_none()


def hide_pending_import(connection: Connection) -> None:
    """Create the views that hide a pending import. Call at the start of a read transaction."""
    if not is_import_hidden(connection):
        return
    views = {table: _select_visible(table, table, key) for table, key in HIDDEN_KEYS.items()}
    views["rating_facts"] = _select_visible("rating_facts", "ratings", "rating_id")
    # Only if needed, since computed columns can't use the indexes on `stands` and `unlearned`.
    if connection.exec_driver_sql("SELECT 1 FROM import_replaced_ratings LIMIT 1").all():
        restored_columns = {
            "stands": f"old.stands OR {IS_REPLACED}",
            "unlearned": f"iif({IS_REPLACED}, {PREVIOUS_UNLEARNED}, old.unlearned)",
        }
        names = connection.exec_driver_sql("SELECT name FROM pragma_table_info('ratings')").all()
        columns = ", ".join(
            f'{restored_columns.get(name, f"old.{name}")} AS "{name}"' for (name,) in names
        )
        views["ratings"] = _select_visible("ratings", "ratings", "id", columns)
        views["rating_facts"] += f" UNION ALL {SELECT_REPLACED_FACTS}"
    for name, query in views.items():
        connection.exec_driver_sql(f"CREATE TEMP VIEW {name} AS {query}")


def _select_visible(table: str, hidden_table: str, key: str, columns: str = "*") -> str:
    is_hidden = build_hidden_condition(hidden_table, f"old.{key}")
    return f"SELECT {columns} FROM main.{table} old WHERE NOT {is_hidden}"
