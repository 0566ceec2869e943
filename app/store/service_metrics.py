"""The queries behind the Prometheus metrics that describe the database."""

from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.store.tables import RatingFact, Round


@dataclass(frozen=True)
class VersionThumbCounts:
    version: int
    thumb_count: int
    up_count: int


def count_finished_rounds(session: Session) -> dict[str, int]:
    """Return the number of finished rounds by outcome, or by state for a round without one."""
    outcome = func.coalesce(Round.outcome, Round.state)
    query = select(outcome, func.count()).where(Round.finished_at.is_not(None)).group_by(outcome)
    return {str(name): round_count for name, round_count in session.execute(query)}


def count_thumbs_by_version(session: Session, base: str, limit: int) -> list[VersionThumbCounts]:
    """Count the non-neutral ratings of the `limit` versions of `base` with the latest ones."""
    query = (
        select(RatingFact.version, func.count(), func.count().filter(RatingFact.score > 0))
        .where(RatingFact.base == base, RatingFact.learn, ~RatingFact.imported)
        .where(RatingFact.score != 0)
        .group_by(RatingFact.version)
        .order_by(func.max(RatingFact.moment).desc())
        .limit(limit)
    )
    return [VersionThumbCounts(*row) for row in session.execute(query)]
