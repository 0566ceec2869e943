"""Copies all rows of one store into another, on either database."""

from sqlalchemy import Integer, Table, delete, func, insert, select, text
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.store import knowledge, screenings, tables, versions
from app.store.tables import Deployment, Rating, Reply, Version
from app.store.visitor_tokens import VisitorTokenState

_BATCH_SIZE = 1000
# Triggers fill these as the other tables' rows are inserted.
_DERIVED_TABLES = (
    tables.ConversationStart.__table__,
    tables.RatingFact.__table__,
    tables.ReplyFact.__table__,
    tables.CounterDelta.__table__,
    tables.Totals.__table__,
    tables.RaterCounter.__table__,
    tables.KnowledgeState.__table__,
)
_COPIED_TABLES = [
    table
    for table in screenings.Screening.metadata.sorted_tables  # includes those of `tables`
    # A sync error describes one worker, and must not keep a new store from being restored into.
    if table not in (*_DERIVED_TABLES, tables.SyncError.__table__)
]


def is_store_empty(session: Session) -> bool:
    """Return whether the store has no rows but those that a server's first start creates."""
    initial_tables = (Deployment.__table__, VisitorTokenState.__table__)
    return not any(
        session.execute(select(table).limit(1)).first()
        for table in _COPIED_TABLES
        if table not in initial_tables
    )


def copy_rows(source: Session, target: Session) -> None:
    """Copy all rows of `source` into `target`, for which `is_store_empty` must hold."""
    connection = target.connection()
    copied_bases = source.scalars(select(Deployment.base)).all()
    connection.execute(delete(Deployment).where(Deployment.base.in_(copied_bases)))
    connection.execute(delete(VisitorTokenState))
    has_other_base = target.scalar(select(Deployment.base).limit(1)) is not None
    for table in _COPIED_TABLES:
        query = select(table).order_by(*table.primary_key).execution_options(yield_per=_BATCH_SIZE)
        for batch in source.execute(query).mappings().partitions():
            connection.execute(insert(table), [dict(row) for row in batch])
        if connection.dialect.name == "postgresql":
            _advance_sequence(target, table)
    knowledge.set_encoder_name(target, knowledge.get_encoder_name(source))
    # Versions refer to ratings and replies by id, also to those that were deleted since.
    max_rating_ids = [max(ids, default=0) for ids in source.scalars(select(Version.rating_ids))]
    max_rating_ids.append(source.scalar(select(func.max(Version.last_rating_id))) or 0)
    _reserve_ids(target, Rating.id, max(max_rating_ids))
    last_reply_number = source.scalar(select(func.max(Version.last_reply_number))) or 0
    _reserve_ids(target, Reply.number, last_reply_number)
    if has_other_base:
        versions.mark_all_untrained(target)
        if versions.find_active_custom_deployment(source):
            versions.activate_deployments(target, "custom")


def _reserve_ids(session: Session, key: InstrumentedAttribute[int], max_id: int) -> None:
    """Make the values that are generated for `key` greater than `max_id`."""
    if max_id <= (session.scalar(select(func.max(key))) or 0):
        return
    table_name = key.class_.__tablename__
    if session.get_bind().dialect.name == "postgresql":
        sequence = func.pg_get_serial_sequence(table_name, key.key)
        session.execute(select(func.setval(sequence, max_id)))
    else:
        parameters = {"name": table_name, "max_id": max_id}
        session.execute(text("DELETE FROM sqlite_sequence WHERE name = :name"), parameters)
        session.execute(text("INSERT INTO sqlite_sequence VALUES (:name, :max_id)"), parameters)


def _advance_sequence(session: Session, table: Table) -> None:
    """Move the sequence of `table` past its ids, which PostgreSQL doesn't do on explicit ids."""
    for key in table.primary_key:
        if isinstance(key.type, Integer):
            sequence = func.pg_get_serial_sequence(table.name, key.name)
            session.execute(select(func.setval(sequence, select(func.max(key)).scalar_subquery())))
