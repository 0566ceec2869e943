"""The record of each uploaded import, and its undo, which also reaches the versions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased

from app.errors import ConflictError, NotFoundError
from app.store import knowledge_documents, knowledge_merging, merging, unlearning
from app.store.batch_writer import BatchWriter
from app.store.columns import get_current_time
from app.store.database import Database, acquire_advisory_lock
from app.store.knowledge import IS_LIVE
from app.store.pending_import import open_import
from app.store.tables import (
    Conversation,
    Demonstration,
    Document,
    FeedbackLink,
    Import,
    KnowledgeItem,
    Rating,
    Reply,
    Round,
    Version,
)

_TRAINABLE_RECORD_TYPES = ("rating", "demonstration", "reply")


@dataclass(frozen=True)
class UndoResult:
    versions: list[int]  # tainted, to be retired
    rebuild: Round | None


def start_import(session: Session, file_name: str) -> int:
    last_version = session.scalar(select(func.max(Version.number))) or 0
    row = Import(file_name=file_name, last_version=last_version)
    session.add(row)
    session.flush()
    return row.id


def finish_import(session: Session, import_id: int, added_counts: Mapping[str, int]) -> Import:
    row = session.get_one(Import, import_id)
    row.added_counts = dict(added_counts)
    row.undone_at = None  # an undo on another replica, before the rows were stored, removed nothing
    return row


def delete_import(session: Session, import_id: int) -> None:
    session.execute(delete(Import).where(Import.id == import_id))


def list_imports(session: Session, limit: int, offset: int) -> Sequence[Import]:
    query = select(Import).order_by(Import.id.desc())
    return session.scalars(query.limit(limit).offset(offset)).all()


def undo_import(
    database: Database, import_id: int, base: str, on_progress: Callable[[str, float], None]
) -> UndoResult:
    """Delete the rows that import `import_id` added, and taint the versions stored since.

    The import is marked as undone last, so a call that was interrupted can be repeated.
    """
    with database.read() as session:
        row = session.get(Import, import_id)
    if row is None:
        raise NotFoundError("id names no import.", "id")
    if row.undone_at:
        raise ConflictError("This import has been undone already.", "id")
    _restore_replaced_ratings(database, import_id)
    _delete_log_rows(database, import_id, on_progress)
    _delete_knowledge(database, import_id)
    counts = row.added_counts
    is_trainable = counts is None or any(map(counts.get, _TRAINABLE_RECORD_TYPES))
    with database.write() as session:
        acquire_advisory_lock(session)
        current_row = session.get_one(Import, import_id, with_for_update=True)
        if current_row.added_counts != counts:  # on another replica, after the keys were listed
            raise ConflictError("The import finished during the undo. Undo it again.", "id")
        current_row.undone_at = get_current_time()
        tainted_versions = []
        if is_trainable:
            tainted_versions = unlearning.taint_versions_since(
                session, row.last_version + 1, "undo"
            )
        rebuild = unlearning.enqueue_rebuild_if_tainted(session, base) if tainted_versions else None
    return UndoResult(tainted_versions, rebuild)


def _list_keys(database: Database, key: InstrumentedAttribute[Any], import_id: int) -> list[Any]:
    """Scan outside the write lock, since `import_id` has no index."""
    with database.read() as session:
        return list(session.scalars(select(key).where(key.class_.import_id == import_id)))


def _restore_replaced_ratings(database: Database, import_id: int) -> None:
    """Where the import's revision is a rating's latest, append a copy of the one that it replaced.

    The schema's triggers don't handle a revision that becomes current again.
    """
    other = aliased(Rating)
    replaced_ids: set[int] = set()
    with database.read() as session:
        for has_same_target in (
            other.reply_id == Rating.reply_id,
            other.conversation_id == Rating.conversation_id,
        ):
            query = select(func.max(other.id)).select_from(Rating).join(other, has_same_target)
            query = query.where(
                Rating.import_id == import_id,
                other.import_id.is_distinct_from(import_id),
                other.user.concat("") == Rating.user,  # keeps SQLite off the index on `user`
            )
            replaced_ids.update(session.scalars(query.group_by(Rating.id)))
    writer = BatchWriter(database)
    for batch_ids in writer.split_batches(sorted(replaced_ids)):
        with writer.begin_batch() as session:
            for rating in session.scalars(select(Rating).where(Rating.id.in_(batch_ids))).all():
                _restore_rating(session, rating, import_id)


def _restore_rating(session: Session, rating: Rating, import_id: int) -> None:
    if rating.reply_id:
        target = select(Reply.id).where(Reply.id == rating.reply_id)
        has_target = Rating.reply_id == rating.reply_id
    else:
        target = select(Conversation.id).where(Conversation.id == rating.conversation_id)
        has_target = Rating.conversation_id == rating.conversation_id
    session.execute(target.with_for_update())  # serializes the rating's revisions
    revisions = session.scalars(select(Rating).where(has_target).order_by(Rating.id))
    *_, latest = (revision for revision in revisions if revision.user == rating.user)
    if rating.score is None or latest.import_id != import_id:
        return
    latest.stands = False
    latest.unlearned = False
    session.flush()
    fields = {column.key: getattr(rating, column.key) for column in Rating.__table__.columns}
    copy = Rating(**fields | {"id": None, "stands": True, "unlearned": rating.teaches})
    session.add(copy)
    session.flush()
    for table in (FeedbackLink, KnowledgeItem):
        session.execute(update(table).where(table.rating_id == rating.id).values(rating_id=copy.id))


def _delete_log_rows(
    database: Database, import_id: int, on_progress: Callable[[str, float], None]
) -> None:
    delete_functions: list[tuple[InstrumentedAttribute[Any], Callable[..., int]]] = [
        (Rating.id, _delete_ratings),
        (Reply.id, _delete_replies),
        (Conversation.id, merging.delete_empty_conversations),
        (Demonstration.id, merging.delete_demonstrations),
    ]
    # Before the lock, since PostgreSQL ends a transaction that idles while holding it.
    key_lists = [_list_keys(database, key, import_id) for key, _ in delete_functions]
    total_count = sum(map(len, key_lists))
    row_count = 0
    with open_import(database, undo=True, dry_run=False) as writer:
        for (_, delete_rows), keys in zip(delete_functions, key_lists, strict=True):
            for batch in writer.split_batches(keys):
                with writer.begin_batch() as session:
                    delete_rows(writer, session, batch)
                row_count += len(batch)
                on_progress("Removing", row_count / total_count)


def _delete_ratings(writer: BatchWriter, session: Session, ids: Sequence[int]) -> int:
    return writer.delete_rows(session, Rating.id, select(Rating.id).where(Rating.id.in_(ids)))


def _delete_replies(writer: BatchWriter, session: Session, ids: Sequence[str]) -> int:
    merging.write_tombstones(session, ids)
    return merging.delete_imported_replies(writer, session, ids)


def _delete_knowledge(database: Database, import_id: int) -> None:
    with database.read() as session:
        is_imported = IS_LIVE, Document.import_id == import_id
        document_ids = session.scalars(select(Document.id).where(*is_imported)).all()
    knowledge_documents.delete_documents(database, document_ids)
    writer = BatchWriter(database)
    for answer_ids in writer.split_batches(_list_keys(database, KnowledgeItem.id, import_id)):
        with writer.begin_batch() as session:
            knowledge_merging.delete_answers(session, answer_ids)
