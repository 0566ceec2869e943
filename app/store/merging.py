"""Merges imported rows into the store without overwriting stored ones, and undoes imports."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, exists, func, insert, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.store import tombstones
from app.store.batch_writer import BatchWriter
from app.store.bulk_insert import insert_rows
from app.store.raters import BLOCKED_USERS
from app.store.tables import Conversation, Demonstration, Rating, RatingFact, Reply, Version

RowDict = dict[str, Any]

_VALUE_COLUMNS = ("score", "comment", "correction")


def insert_missing_rows(
    session: Session, key: InstrumentedAttribute[str], rows: Sequence[RowDict]
) -> int:
    """Insert the `rows` whose `key` is not stored, and return their count. The first one wins."""
    if missing_rows := _select_missing_rows(session, key, rows):
        session.connection().execute(insert(key.class_), missing_rows)
    return len(missing_rows)


def bulk_insert_missing_rows(
    session: Session, table: type[Conversation | Demonstration | Reply], rows: Sequence[RowDict]
) -> int:
    """Like `insert_missing_rows`, but faster, and without the columns' Python defaults."""
    missing_rows = _select_missing_rows(session, table.id, rows)
    insert_rows(session, table, missing_rows)
    return len(missing_rows)


def find_missing_conversation(session: Session, replies: Sequence[RowDict]) -> str | None:
    """Return a conversation id that `replies` refer to and that is not stored, if any."""
    conversation_ids = {row["conversation_id"] for row in replies} - {None}
    return min(conversation_ids - _find_conversation_ids(session, conversation_ids), default=None)


def update_conversation_timestamps(session: Session, rows: Sequence[RowDict]) -> None:
    """Advance `updated_at` of the stored conversations to that of `rows`."""
    statement = update(Conversation).where(
        Conversation.id == bindparam("row_id"), Conversation.updated_at < bindparam("timestamp")
    )
    parameters = [{"row_id": row["id"], "timestamp": row["updated_at"]} for row in rows]
    session.connection().execute(statement.values(updated_at=bindparam("timestamp")), parameters)


def mark_superseded_replies(session: Session, rows: Sequence[RowDict]) -> None:
    superseded_ids = [row["id"] for row in rows if row["superseded"]]
    if superseded_ids:
        session.execute(update(Reply).where(Reply.id.in_(superseded_ids)).values(superseded=True))


def insert_rating_revisions(
    session: Session, rows: Sequence[RowDict], imported_at: datetime
) -> int:
    """Insert the `rows` that change a rating, and return their count.

    A rating's revisions must be ordered oldest first. `imported_at` is the default `created_at`.
    """
    reply_ids = {row["reply_id"] for row in rows} - {None}
    # The same locks as `ratings.lock_reply_target`, so that a user's revision can't race these.
    replies = select(Reply.id, Reply.learn).where(Reply.id.in_(reply_ids)).with_for_update()
    learn_flags = dict(session.connection().execute(replies).all())
    blocked_users = set(session.scalars(BLOCKED_USERS))
    conversation_ids = {row["conversation_id"] for row in rows} - {None}
    histories = _load_histories(session, reply_ids, conversation_ids)
    stored_conversation_ids = _find_conversation_ids(session, conversation_ids)
    revisions = []
    replaced_ids = []
    for row in rows:
        history = histories[row["reply_id"], row["conversation_id"], row["user"]]
        # The target may have been erased since an earlier batch.
        has_target = (
            row["reply_id"] in learn_flags or row["conversation_id"] in stored_conversation_ids
        )
        if not has_target or row["user"] in blocked_users or not _is_new_revision(row, history):
            continue
        if history and history[-1]["stands"]:
            history[-1].update(stands=False, unlearned=False)
            if "id" in history[-1]:  # otherwise it is in `revisions`, and not stored yet
                replaced_ids.append(history[-1]["id"])
        is_current = row["score"] is not None
        is_trainable = row["teaches"] and learn_flags.get(row["reply_id"], True)
        revision = row | {
            "stands": is_current,
            "teaches": is_trainable,
            "unlearned": is_current and is_trainable,
            "created_at": row["created_at"] or imported_at,
        }
        history.append(revision)
        revisions.append(revision)
    if replaced_ids:
        session.execute(
            update(Rating).where(Rating.id.in_(replaced_ids)).values(stands=False, unlearned=False)
        )
    insert_rows(session, Rating, revisions)
    return len(revisions)


def write_tombstones(session: Session, reply_ids: Sequence[str]) -> int | None:
    """Return the first version that may have trained on the imported replies `reply_ids`."""
    return tombstones.write_tombstones(session, Reply.id.in_(reply_ids) & Reply.imported)


def find_demonstrations_version(session: Session, ids: Sequence[str]) -> int | None:
    """Return the first version that may have trained on `ids`, or None if none is stored."""
    first_import = select(func.min(Demonstration.created_at)).where(Demonstration.id.in_(ids))
    if (imported_at := session.scalar(first_import)) is None:
        return None
    last_version = select(func.max(Version.number)).where(Version.created_at < imported_at)
    return (session.scalar(last_version) or 0) + 1


def delete_imported_replies(writer: BatchWriter, session: Session, ids: Sequence[str]) -> int:
    """Delete the imported replies `ids`, their ratings, and those of conversations they end."""
    is_deleted = Reply.id.in_(ids), Reply.imported
    conversation_ratings = (
        select(Rating.id)
        .join(Reply, Reply.conversation_id == Rating.conversation_id)
        .join(RatingFact, RatingFact.rating_id == Rating.id)
        .where(*is_deleted, RatingFact.reply_number == Reply.number)
    )
    reply_ratings = select(Rating.id).join(Reply, Reply.id == Rating.reply_id).where(*is_deleted)
    for rating_ids in (conversation_ratings, reply_ratings):
        writer.delete_rows(session, Rating.id, rating_ids)
    return writer.delete_rows(session, Reply.number, select(Reply.number).where(*is_deleted))


def delete_empty_conversations(writer: BatchWriter, session: Session, ids: Sequence[str]) -> int:
    has_reply = exists().where(
        Reply.conversation_id == Conversation.id, writer.is_undeleted(Reply.number)
    )
    empty_ids = select(Conversation.id).where(Conversation.id.in_(ids), ~has_reply)
    rating_ids = select(Rating.id).where(Rating.conversation_id.in_(empty_ids))
    writer.delete_rows(session, Rating.id, rating_ids)
    return writer.delete_rows(session, Conversation.id, empty_ids)


def delete_demonstrations(writer: BatchWriter, session: Session, ids: Sequence[str]) -> int:
    stored_ids = select(Demonstration.id).where(Demonstration.id.in_(ids))
    return writer.delete_rows(session, Demonstration.id, stored_ids)


def _select_missing_rows(
    session: Session, key: InstrumentedAttribute[str], rows: Sequence[RowDict]
) -> list[RowDict]:
    name = key.key
    rows_by_key = {row[name]: row for row in reversed(rows)}
    for stored_key in session.scalars(select(key).where(key.in_(rows_by_key))):
        del rows_by_key[stored_key]
    return list(rows_by_key.values())[::-1]


def _find_conversation_ids(session: Session, ids: set[str]) -> set[str]:
    """Return the `ids` of conversations that are stored."""
    if not ids:
        return set()
    return set(session.scalars(select(Conversation.id).where(Conversation.id.in_(ids))))


def _load_histories(
    session: Session, reply_ids: set[str], conversation_ids: set[str]
) -> defaultdict[tuple[object, ...], list[RowDict]]:
    """Return the stored revisions, oldest first, by (reply id, conversation id, user)."""
    histories = defaultdict[tuple[object, ...], list[RowDict]](list)
    for column, ids in ((Rating.reply_id, reply_ids), (Rating.conversation_id, conversation_ids)):
        query = select(Rating.__table__).where(column.in_(ids)).order_by(Rating.id)
        for row in session.execute(query) if ids else ():
            histories[row.reply_id, row.conversation_id, row.user].append(row._asdict())
    return histories


def _is_new_revision(row: RowDict, history: list[RowDict]) -> bool:
    """Return whether `row` changes the rating whose revisions are `history`."""
    if not history:
        return True
    latest = history[-1]
    if row["created_at"] is None:  # the same file, imported again with another rating scale
        has_new_score = all(row["score"] != revision["score"] for revision in history)
        return bool(latest["stands"]) and has_new_score
    if row["created_at"] < latest["created_at"]:
        return False
    # A repeated conversation rating extends to later replies. A repeated reply rating is a no-op.
    if row["reply_id"] and _has_same_value(row, latest):
        return False
    return not any(
        row["created_at"] == revision["created_at"] and _has_same_value(row, revision)
        for revision in history
    )


def _has_same_value(row: RowDict, revision: RowDict) -> bool:
    return all(row[column] == revision[column] for column in _VALUE_COLUMNS)
