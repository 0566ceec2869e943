"""Queries on the ratings and questions that the selector trains on."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from app.store import rewards
from app.store.raters import BLOCKED_USERS, IS_IMPORTED_RATING
from app.store.tables import Rating, Reply
from app.store.visitor_blocks import build_blocked_filter
from model.policies.transformer.rag_prompt import get_passage
from model.rewards.complaints import is_about_manner

_HAS_DECISION = Reply.decision.is_not(None) & ~Reply.imported


@dataclass(frozen=True)
class TrainingRows:
    """The rows that a selector was fitted on."""

    rating_ids: frozenset[int] = frozenset()
    reply_numbers: frozenset[int] = frozenset()  # rated and unrated


def list_decision_rewards(session: Session, limit: int) -> list[rewards.Reward]:
    """Return up to `limit` of the newest rewards of replies that have a decision, oldest first."""
    recent = rewards.list_recent_rewards(session, limit, reply_condition=_HAS_DECISION)
    return _drop_manner_complaints(session, recent)


def list_imported_answer_rewards(session: Session, limit: int) -> list[rewards.Reward]:
    """Return those of the newest `limit` imported rewards whose reply is an approved answer."""
    imported = rewards.list_recent_rewards(session, limit, IS_IMPORTED_RATING)
    answer_numbers = rewards.find_approved_answer_replies(session, imported)
    return _drop_manner_complaints(
        session, [r for r in imported if r.reply_number in answer_numbers]
    )


def get_decisions(session: Session, numbers: Collection[int]) -> dict[int, dict[str, Any]]:
    query = select(Reply.number, Reply.decision).where(Reply.number.in_(numbers))
    return {number: decision for number, decision in session.execute(query) if decision}


def get_generated_replies(session: Session, numbers: Collection[int]) -> dict[int, tuple[str, str]]:
    """Return the text and the passage of those of `numbers` that a trainable generator wrote."""
    query = select(Reply).where(Reply.source == "generated", func.length(Reply.token_ids) > 0)
    return {
        reply.number: (reply.text, get_passage(reply.history))
        for reply in session.scalars(query.where(Reply.number.in_(numbers)))
        if reply.citations
    }


def find_explored_replies(session: Session, numbers: Collection[int]) -> set[int]:
    is_explored = Reply.decision["is_explored"].as_boolean()
    return set(session.scalars(select(Reply.number).where(Reply.number.in_(numbers), is_explored)))


def list_unrated_queries(session: Session, limit: int) -> dict[int, str]:
    """Return the queries of the newest `limit` unrated decisions, by reply number."""
    query = select(Reply.number, Reply.decision).where(_HAS_DECISION, *rewards.UNRATED_CONDITIONS)
    rows = session.execute(query.order_by(Reply.number.desc()).limit(limit))
    return {number: decision["query"] for number, decision in rows if decision}


def has_blocked_rows(session: Session, rows: TrainingRows) -> bool:
    """Return whether one of `rows` belongs to a user who is blocked."""
    return any(
        session.scalar(select(exists().where(is_listed, is_blocked)))
        for is_listed, is_blocked in (
            (Rating.id.in_(rows.rating_ids), Rating.user.in_(BLOCKED_USERS)),
            (Reply.number.in_(rows.reply_numbers), build_blocked_filter(Reply.user)),
        )
    )


def has_deleted_replies(session: Session, rows: TrainingRows) -> bool:
    reply_count = session.scalar(select(func.count()).where(Reply.number.in_(rows.reply_numbers)))
    return reply_count != len(rows.reply_numbers)


def has_removed_rows(session: Session, rows: TrainingRows) -> bool:
    """Return whether one of `rows` has been deleted, or belongs to a user who is blocked."""
    return has_deleted_replies(session, rows) or has_blocked_rows(session, rows)


def _drop_manner_complaints(session: Session, rated: list[rewards.Reward]) -> list[rewards.Reward]:
    """A thumb down for length or tone alone is no evidence against the choice."""
    negative_ids = {reward.rating_id for reward in rated if reward.score <= 0}
    query = select(Rating.id, Rating.comment).where(Rating.id.in_(negative_ids))
    dropped_ids = {id for id, comment in session.execute(query) if is_about_manner(comment)}
    return [reward for reward in rated if reward.rating_id not in dropped_ids]
