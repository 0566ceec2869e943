"""Lists and filters current ratings, each with the exchange that it rates."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sqlalchemy import ColumnElement, false, select
from sqlalchemy.orm import Session

from app.store import search
from app.store.tables import Rating, RatingFact, Reply, ReviewStatus

Thumb = Literal["up", "down", "neutral"]
AnnotationType = Literal["comment", "correction"]
ReplySource = Literal["served", "imported", "other_model"]

_MAX_COUNTED_ROWS = 1000  # beyond the page's start


@dataclass(frozen=True)
class RatingFilters:
    search: str | None = None
    thumb: Thumb | None = None
    remark: AnnotationType | None = None
    source: ReplySource | None = None
    version: int | None = None
    user: str | None = None


@dataclass(frozen=True)
class RatedReply:
    id: int
    user: str
    score: float
    comment: str | None
    correction: str | None
    review: ReviewStatus | None
    created_at: datetime
    whole_conversation: bool  # then the exchange is the last that the rater had seen
    reply_id: str
    message: str
    reply: str
    source: ReplySource
    version: int | None  # None for an imported reply
    control: bool
    learn: bool
    superseded: bool


@dataclass(frozen=True)
class RatedPage:
    data: list[RatedReply]
    total: int
    more_than_total: bool  # counting stopped at `_MAX_COUNTED_ROWS`
    unsearched: int  # ratings that are not in the search index yet


def list_rated_replies(
    session: Session, base: str, filters: RatingFilters, limit: int, offset: int
) -> RatedPage:
    """Return a page of the ratings that match `filters`, newest first. `base` is the served one."""
    query = select(RatingFact.rating_id).where(*_build_conditions(session, base, filters))
    query = query.order_by(RatingFact.rating_id.desc()).offset(offset).limit(_MAX_COUNTED_ROWS + 1)
    rating_ids = session.scalars(query).all()
    page = select(Rating, Reply).join(RatingFact, RatingFact.rating_id == Rating.id)
    page = page.join(Reply, Reply.number == RatingFact.reply_number)
    rows = session.execute(page.where(Rating.id.in_(rating_ids[:limit])).order_by(Rating.id.desc()))
    return RatedPage(
        [_build_rated_reply(rating, reply, base) for rating, reply in rows],
        total=offset + min(len(rating_ids), _MAX_COUNTED_ROWS),
        more_than_total=len(rating_ids) > _MAX_COUNTED_ROWS,
        unsearched=search.count_unindexed_ratings(session) if filters.search else 0,
    )


def _build_conditions(
    session: Session, base: str, filters: RatingFilters
) -> list[ColumnElement[bool]]:
    conditions_by_name = {
        "up": RatingFact.score > 0,
        "down": RatingFact.score < 0,
        "neutral": RatingFact.score == 0,
        "comment": RatingFact.commented.is_(True),
        "correction": RatingFact.corrected.is_(True),
        "served": ~RatingFact.imported & (RatingFact.base == base),
        "imported": RatingFact.imported.is_(True),
        "other_model": ~RatingFact.imported & (RatingFact.base != base),
    }
    names = filters.thumb, filters.remark, filters.source
    conditions = [conditions_by_name[name] for name in names if name]
    if filters.version is not None:
        conditions += [conditions_by_name["served"], RatingFact.version == filters.version]
    if filters.user:
        conditions.append(RatingFact.user == filters.user)
    if filters.search and (terms := search.extract_search_terms(filters.search)):
        conditions.append(RatingFact.rating_id.in_(search.select_matching_ratings(session, terms)))
    elif filters.search:
        conditions.append(false())
    return conditions


def _get_source(reply: Reply, base: str) -> ReplySource:
    if reply.imported:
        return "imported"
    return "served" if reply.base == base else "other_model"


def _build_rated_reply(rating: Rating, reply: Reply, base: str) -> RatedReply:
    return RatedReply(
        id=rating.id,
        user=rating.user,
        score=rating.score or 0.0,
        comment=rating.comment,
        correction=rating.correction,
        review=rating.review,
        created_at=rating.created_at,
        whole_conversation=rating.reply_id is None,
        reply_id=reply.id,
        message=reply.history[-1].content,
        reply=reply.text,
        source=_get_source(reply, base),
        version=None if reply.imported else reply.version,
        control=reply.control,
        learn=reply.learn,
        superseded=reply.superseded,
    )
