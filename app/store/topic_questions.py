"""Queries on the recent questions that topics consist of."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, exists, func, insert, select, update
from sqlalchemy.orm import Session

from app.errors import NotFoundError
from app.store.screenings import Screening
from app.store.tables import Rating, Reply, ReplySource, TopicQuestion
from app.store.visitor_blocks import build_blocked_filter

_IS_ELIGIBLE = Reply.learn & Reply.source.is_distinct_from("human")
_MAX_UNSTORED_COUNT = 50  # of the replies that a request handles ahead of the worker


class QuestionRow(NamedTuple):
    reply_number: int
    reply_id: str
    conversation_id: str | None
    user: str
    moment: int
    source: ReplySource | None
    confidence: float | None
    item_id: str | None
    topic_id: int | None
    centrality: float
    best_item_id: str | None
    best_score: float | None
    replayed_change_count: int | None
    resolved_by: str | None
    text: str


class RatingRow(NamedTuple):
    reply_id: str | None
    conversation_id: str | None
    score: float | None
    comment: str | None


def get_log_state(session: Session) -> tuple[int | None, int]:
    """Return values that change whenever a reply is added or a stored question is deleted."""
    question_count = session.scalars(select(func.count()).select_from(TopicQuestion)).one()
    return session.scalar(select(func.max(Reply.number))), question_count


def list_recent_numbers(session: Session, limit: int) -> Sequence[int]:
    """Return the numbers of the newest `limit` replies that may be in a topic, newest first."""
    query = select(Reply.number).where(_IS_ELIGIBLE).order_by(Reply.number.desc())
    return session.scalars(query.limit(limit)).all()


def get_encoder_names(session: Session) -> dict[int, str]:
    """Return the encoder of each stored question, by reply number."""
    return dict(
        session.execute(select(TopicQuestion.reply_number, TopicQuestion.encoder_name)).all()
    )


def insert_questions(session: Session, rows: Sequence[dict[str, Any]]) -> None:
    """Add or replace `rows`, except those whose reply is gone. Needs the advisory lock."""
    numbers = [row["reply_number"] for row in rows]
    query = select(Reply.number).where(Reply.number.in_(numbers))
    locked_numbers = set(session.scalars(query.with_for_update(key_share=True, skip_locked=True)))
    delete_questions(session, locked_numbers)
    if rows := [row for row in rows if row["reply_number"] in locked_numbers]:
        session.connection().execute(insert(TopicQuestion), rows)


def delete_questions(session: Session, numbers: Collection[int]) -> None:
    statement = delete(TopicQuestion).where(TopicQuestion.reply_number.in_(numbers))
    session.connection().execute(statement)


def update_questions(session: Session, changes: Sequence[tuple[int, dict[str, Any]]]) -> None:
    """Set columns by reply number. Every change has the same keys."""
    if changes:
        statement = update(TopicQuestion).where(TopicQuestion.reply_number == bindparam("number"))
        parameters = [{"number": number} | values for number, values in changes]
        session.connection().execute(statement, parameters)


def reopen_questions(session: Session, item_id: str) -> None:
    statement = update(TopicQuestion).where(TopicQuestion.resolved_by == item_id)
    session.connection().execute(statement.values(resolved_by=None))


def list_questions(session: Session) -> list[QuestionRow]:
    """Return the questions of users who are not blocked, oldest first."""
    columns = [getattr(TopicQuestion, name) for name in QuestionRow._fields]
    query = select(*columns).where(~build_blocked_filter(TopicQuestion.user))
    rows = session.connection().execute(query.order_by(TopicQuestion.reply_number))
    return list(map(QuestionRow._make, rows))


def get_embeddings(session: Session, encoder_name: str) -> dict[int, bytes]:
    query = select(TopicQuestion.reply_number, TopicQuestion.embedding)
    return dict(session.execute(query.where(TopicQuestion.encoder_name == encoder_name)).all())


def list_ratings(session: Session) -> list[RatingRow]:
    """Return the current ratings of the stored questions' replies and conversations."""
    columns = [getattr(Rating, name) for name in RatingRow._fields]
    conditions = (
        Rating.reply_id.in_(select(TopicQuestion.reply_id)),
        Rating.conversation_id.in_(select(TopicQuestion.conversation_id)),
    )
    return [
        RatingRow._make(row)
        for condition in conditions
        for row in session.connection().execute(select(*columns).where(condition, Rating.stands))
    ]


def list_frustrated_numbers(session: Session) -> set[int]:
    """Return the numbers of the replies whose next message was a complaint or a repetition."""
    is_stored = Screening.reply_number.in_(select(TopicQuestion.reply_number))
    query = select(Screening.reply_number).where(is_stored, Screening.signal.is_not(None))
    return set(session.scalars(query))


def list_askers(session: Session) -> list[tuple[str, str]]:
    """Return the stored (question, user) pairs."""
    return list(session.execute(select(TopicQuestion.text, TopicQuestion.user)))


def list_unstored_replies(session: Session) -> Sequence[Reply]:
    """Return those of the newest replies that may be in a topic, and have no stored question."""
    numbers = list_recent_numbers(session, _MAX_UNSTORED_COUNT)
    is_stored = exists().where(TopicQuestion.reply_number == Reply.number)
    return session.scalars(select(Reply).where(Reply.number.in_(numbers), ~is_stored)).all()


def list_corrections(session: Session, reply_ids: Collection[str]) -> list[tuple[str, str]]:
    """Return the (correction, user) pairs of the replies `reply_ids`."""
    query = select(Rating.correction, Rating.user).where(Rating.reply_id.in_(reply_ids))
    return [(correction, user) for correction, user in session.execute(query) if correction]


def list_source_replies(session: Session, reply_id: str | None) -> Sequence[Reply]:
    """Return the reply `reply_id` and the rest of its conversation, or raise `NotFoundError`."""
    if reply_id is None:
        return []
    reply = session.scalar(select(Reply).where(Reply.id == reply_id))
    if reply is None:
        raise NotFoundError("reply_id names no reply.", "reply_id")
    if reply.conversation_id is None:
        return [reply]
    query = select(Reply).where(Reply.conversation_id == reply.conversation_id)
    return session.scalars(query).all()
