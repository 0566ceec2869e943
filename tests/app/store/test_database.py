from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, select, text
from sqlalchemy.exc import IntegrityError

from app.store.database import Database, NewerSchemaError
from app.store.tables import Conversation, Rating, Reply, Table


def make_reply_fields(**overrides):
    fields = {
        "id": "reply",
        "user": "ann",
        "learn": True,
        "base": "base",
        "version": 0,
        "messages": [{"role": "user", "content": "héllo 🙂"}],
        "text": "'); DROP TABLE replies; --",
        "finish_reason": "stop",
        "sampling": {"seed": 2**64 - 1},
        "prompt_ids": [0, 2**31 - 1],
        "token_ids": [],
        "policy_logprobs": [-0.5, -1024.25],
        "sampler_logprobs": [0.0],
        "created_at": datetime(2030, 1, 2, 3, 4, 5, 6, UTC),
    }
    return fields | overrides


def describe_schema(database):
    """Return the schema, with the checks and partial indexes that Alembic doesn't compare."""
    inspector = inspect(database.engine)

    def describe_table(table):
        elements = [
            *inspector.get_columns(table),
            inspector.get_pk_constraint(table),
            *inspector.get_foreign_keys(table),
            *inspector.get_unique_constraints(table),
            *inspector.get_check_constraints(table),
        ]
        for index in inspector.get_indexes(table):
            options = {key: str(value) for key, value in index.pop("dialect_options", {}).items()}
            elements.append(index | options)
        return sorted(map(repr, elements))

    return {table: describe_table(table) for table in inspector.get_table_names()}


def is_declared(name, *_):
    """The word indexes differ between the databases, so only migrations describe them."""
    return not (name or "").startswith(("rating_words", "reply_words"))


def test_migrate_yields_declared_schema(database):
    with database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"include_name": is_declared})
        assert compare_metadata(context, Table.metadata) == []
    migrated_schema = describe_schema(database)
    Table.metadata.drop_all(database.engine)
    Table.metadata.create_all(database.engine)
    assert migrated_schema == describe_schema(database)


def test_migrate_twice_keeps_data(database):
    with database.write() as session:
        session.add(Reply(**make_reply_fields()))
    database.migrate()
    with database.read() as session:
        stored_reply = session.scalars(select(Reply)).one()
    assert {
        name: getattr(stored_reply, name) for name in make_reply_fields()
    } == make_reply_fields()


def test_migrate_rejects_newer_schema(database):
    with database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = 'future'"))
    with pytest.raises(NewerSchemaError):
        database.migrate()


def test_write_failure_rolls_back_and_hides_text(database):
    with pytest.raises(IntegrityError) as exception_info, database.write() as session:
        session.add(Reply(**make_reply_fields(id="first")))
        session.flush()
        session.add(Reply(**make_reply_fields(conversation_id="none", text="private")))
    assert "private" not in str(exception_info.value)
    with database.read() as session:
        assert session.scalars(select(Reply)).all() == []


def test_write_rejects_second_current_rating(database):
    def add_rating(stands):
        with database.write() as session:
            flags = {"stands": stands, "teaches": True, "unlearned": True}
            session.add(Rating(reply_id="reply", user="ann", score=1, **flags))

    with database.write() as session:
        session.add(Reply(**make_reply_fields()))
    for stands in (False, False, True):
        add_rating(stands)
    with pytest.raises(IntegrityError):
        add_rating(True)


def test_write_loses_no_concurrent_update(database, database_url):
    with database.write() as session:
        session.add(Conversation(id="counter", user="ann", title=""))

    def append_to_title(_):
        other_database = Database(database_url)
        for _ in range(10):
            with other_database.write() as session:
                session.get(Conversation, "counter", with_for_update=True).title += "x"
        other_database.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append_to_title, range(4)))
    with database.read() as session:
        assert len(session.get(Conversation, "counter").title) == 40


def test_write_is_not_blocked_by_open_read(database):
    with database.read() as reader:
        assert reader.scalars(select(Reply)).all() == []
        with database.write() as session:
            session.add(Reply(**make_reply_fields()))
