"""Deletion of users' data, on request and after the retention period."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, delete, exists, or_, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.store import counters, fixes, search, tombstones, unlearning, users, visitor_tokens
from app.store.batch_writer import BatchWriter, needs_batching
from app.store.database import Database, acquire_advisory_lock, acquire_import_lock
from app.store.tables import Conversation, KnowledgeItem, Rater, Rating, Reply, Round

_EXPIRY_BATCH_SIZE = 500


@dataclass(frozen=True)
class ErasureResult:
    replies: int
    ratings: int
    versions: list[int]  # tainted, to be retired
    rebuild: Round | None


def erase_user_in_batches(database: Database, user: str, base: str) -> ErasureResult:
    """Erase `user` without holding the write lock for long, however many rows they have.

    The bulk of their rows is deleted in batches, and `erase_user` does the rest. The tombstone
    records which versions to taint, so a call that was interrupted can be repeated.
    """
    reply_count, rating_count = _delete_bulk_rows(database, user)
    with database.write() as session:
        result = erase_user(session, user, base)
    return ErasureResult(
        reply_count + result.replies, rating_count + result.ratings, result.versions, result.rebuild
    )


def erase_user(session: Session, user: str, base: str) -> ErasureResult:
    """Delete all rows of `user` and taint the versions that trained on them, in one transaction."""
    acquire_import_lock(session)
    acquire_advisory_lock(session)
    # First: this waits for writes that passed the fence, so the deletions below see their rows.
    users.anonymize_user(session, user)
    tainted_versions = unlearning.taint_user_versions(session, user, "erasure")
    # Other users can rate the operator's replies, and the cascade deletes those ratings.
    tombstones.write_tombstones(session, Reply.user == user)
    tombstones.delete_tombstone(session, user)
    visitor_tokens.revoke_token(session, user)
    users.remove_authored_answers(session, user)
    fixes.erase_copied_text(session, user)
    connection = session.connection()
    rating_count = connection.execute(delete(Rating).where(Rating.user == user)).rowcount
    reply_count = connection.execute(delete(Reply).where(Reply.user == user)).rowcount
    connection.execute(delete(Conversation).where(Conversation.user == user))
    connection.execute(delete(Rater).where(Rater.user == user))
    rebuild = unlearning.enqueue_rebuild_if_tainted(session, base) if tainted_versions else None
    return ErasureResult(reply_count, rating_count, tainted_versions, rebuild)


def purge_deleted_data(database: Database) -> bool:
    """Remove deleted text from the counters, the search index and the WAL.

    Return False if the WAL could not be truncated, so the call must be repeated later.
    """
    counters.compact_counters(database)
    search.purge_deleted_terms(database)
    return database.truncate_wal()


def delete_expired_batch(database: Database, before: datetime, *, keep_rated: bool) -> bool:
    """Delete a batch of the data that is older than `before`. Return whether more may remain.

    A conversation is deleted as a unit, since each of its replies contains the earlier turns.
    """
    is_reply_rated = exists().where(Rating.reply_id == Reply.id, Rating.stands)
    is_conversation_rated = or_(
        exists().where(Rating.conversation_id == Conversation.id, Rating.stands),
        exists().where(Reply.conversation_id == Conversation.id, is_reply_rated),
    )
    conversation_conditions = [Conversation.updated_at < before]
    reply_conditions = [Reply.conversation_id.is_(None), Reply.created_at < before]
    if keep_rated:
        conversation_conditions.append(~is_conversation_rated)
        reply_conditions.append(~is_reply_rated)
    row_counts = (
        _delete_batch(database, Conversation.id, conversation_conditions, Reply.conversation_id),
        _delete_batch(database, Reply.id, reply_conditions, Reply.id),
    )
    return _EXPIRY_BATCH_SIZE in row_counts


def _delete_bulk_rows(database: Database, user: str) -> tuple[int, int]:
    """Delete the rows of `user` in batches, unless they fit in one.

    Return the numbers of deleted replies and ratings.
    """
    writer = BatchWriter(database)
    with database.write() as session:  # unlike a read, this sees a pending import's rows
        rating_ids, reply_numbers, conversation_ids = (
            session.scalars(select(key).where(key.class_.user == user)).all()
            for key in (Rating.id, Reply.number, Conversation.id)
        )
        if not needs_batching(len(rating_ids) + len(reply_numbers) + len(conversation_ids)):
            return 0, 0
        tombstones.write_user_tombstone(session, user)

    def delete_rows(key: InstrumentedAttribute[Any], values: Sequence[Any]) -> int:
        row_count = 0
        for batch in writer.split_batches(values):
            with writer.begin_batch() as session:
                if key is Reply.number:  # for the other raters of these replies
                    tombstones.write_tombstones(session, key.in_(batch))
                row_count += writer.delete_rows(session, key, select(key).where(key.in_(batch)))
        return row_count

    # Children first, so that no cascade enlarges a batch.
    rating_count = delete_rows(Rating.id, rating_ids)
    reply_count = delete_rows(Reply.number, reply_numbers)
    delete_rows(Conversation.id, conversation_ids)
    return reply_count, rating_count


def _delete_batch(
    database: Database,
    key: InstrumentedAttribute[str],
    conditions: Sequence[ColumnElement[bool]],
    reply_key: InstrumentedAttribute[Any],
) -> int:
    """Select rows outside the write lock, and delete those that still match `conditions` under it.

    `reply_key` is the column of `Reply` that refers to `key`. Return the number of selected rows.
    """
    with database.read() as session:
        keys = session.scalars(select(key).where(*conditions).limit(_EXPIRY_BATCH_SIZE)).all()
    if keys:
        with database.write() as session:
            tombstones.write_tombstones(session, reply_key.in_(keys))
            query = select(key).where(key.in_(keys), *conditions).with_for_update()
            expired_keys = session.scalars(query).all()
            _detach_approved_answers(session, reply_key.in_(expired_keys))
            session.connection().execute(delete(key.class_).where(key.in_(expired_keys)))
    return len(keys)


def _detach_approved_answers(session: Session, replies: ColumnElement[bool]) -> None:
    """Let the answers that an admin approved outlive the ratings of `replies`."""
    rating_ids = select(Rating.id).join(Reply, Reply.id == Rating.reply_id)
    rating_ids = rating_ids.where(replies, Rating.review == "approved")
    statement = update(KnowledgeItem).where(KnowledgeItem.rating_id.in_(rating_ids))
    session.connection().execute(statement.values(rating_id=None))
