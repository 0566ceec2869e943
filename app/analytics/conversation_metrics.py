"""Unweighted counts of turns, conversation ratings, implicit feedback and toxicity."""

from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from app.analytics.traffic import ReportScope
from app.store.screenings import Screening
from app.store.tables import Rating, RatingFact

_MAX_LISTED_VERSIONS = 100


@dataclass(frozen=True)
class Counts:
    replies: int = 0  # that the worker has screened
    turns: int = 0
    conversations: int = 0
    frustration: int = 0
    topic_changes: int = 0
    repeated_questions: int = 0
    classified: int = 0  # exchanges that the toxicity classifier scored
    abusive_messages: int = 0
    abusive_replies: int = 0
    conversations_up: int = 0
    conversations_down: int = 0


@dataclass(frozen=True)
class VersionCounts(Counts):
    version: int = 0


@dataclass(frozen=True)
class ConversationMetrics:
    total: Counts
    by_version: list[VersionCounts]  # newest first


def compute_conversation_metrics(session: Session, scope: ReportScope) -> ConversationMetrics:
    screening_counts = select(
        Screening.version,
        func.count().label("replies"),
        _count_where(~Screening.regenerated).label("turns"),
        _count_where(Screening.opens.is_(True)).label("conversations"),
        _count_where(Screening.signal == "frustration").label("frustration"),
        _count_where(Screening.signal == "topic_change").label("topic_changes"),
        _count_where(Screening.signal == "repeated_question").label("repeated_questions"),
        func.count(Screening.abusive_reply).label("classified"),
        _count_where(Screening.abusive_message.is_(True)).label("abusive_messages"),
        _count_where(Screening.abusive_reply.is_(True)).label("abusive_replies"),
    ).where(*scope.build_conditions(Screening))
    # `>= ""` means IS NOT NULL, in a form that uses the index on `conversation_id`.
    conversation_rating_ids = select(Rating.id).where(Rating.conversation_id >= "", Rating.stands)
    rating_counts = select(
        RatingFact.version,
        _count_where(RatingFact.score > 0).label("conversations_up"),
        _count_where(RatingFact.score < 0).label("conversations_down"),
    ).where(
        *scope.build_conditions(RatingFact),
        RatingFact.learn,
        ~RatingFact.imported,
        RatingFact.rating_id.in_(conversation_rating_ids),
    )
    counts_by_version: dict[int, dict[str, int]] = {}
    for query in (screening_counts, rating_counts):
        for row in session.execute(query.group_by("version")):
            counts_by_version.setdefault(row.version, {}).update(row._asdict())
    rows = [
        VersionCounts(**counts_by_version[version])
        for version in sorted(counts_by_version, reverse=True)
    ]
    total = Counts(*(sum(getattr(row, field.name) for row in rows) for field in fields(Counts)))
    return ConversationMetrics(total, rows[:_MAX_LISTED_VERSIONS])


def _count_where(condition: ColumnElement[Any]) -> ColumnElement[int]:
    return func.count().filter(condition)
