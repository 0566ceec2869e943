"""How many questions were answered, declined and thumbed down, over time.

The counts cover every base model, since the selector's choices don't depend on the generator.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, distinct, func, select
from sqlalchemy.orm import Session

from app.analytics.timeline import Timeline
from app.store.raters import BLOCKED_USERS
from app.store.tables import RatingFact, ReplyFact

_MAX_SAMPLE_SIZE = 2000  # replies; enough for a `Timeline` to take its largest number of buckets


@dataclass(frozen=True)
class OutcomeCounts:
    question_count: int
    answered_count: int
    declined_count: int  # got the fallback reply
    thumbs_down_count: int  # replies, answered or declined, with at least one thumb down


@dataclass(frozen=True)
class OutcomeBucket(OutcomeCounts):
    start: datetime


@dataclass(frozen=True)
class Outcomes:
    total: OutcomeCounts
    step_seconds: int
    over_time: list[OutcomeBucket]


def compute_outcomes(session: Session, since: int, until: int, utc_offset: int = 0) -> Outcomes:
    """Count the trainable replies from the Unix time `since` up to `until`."""
    moments = select(ReplyFact.moment).where(*_build_conditions(since, until)).limit(1)
    first_time = session.scalar(moments.order_by(ReplyFact.moment))
    last_time = session.scalar(moments.order_by(ReplyFact.moment.desc()))
    if first_time is None or last_time is None:
        return Outcomes(OutcomeCounts(0, 0, 0, 0), 0, [])
    sample = moments.limit(_MAX_SAMPLE_SIZE).subquery()
    reply_count = session.scalars(select(func.count()).select_from(sample)).one()
    timeline = Timeline.from_range(first_time, last_time, reply_count, utc_offset)
    down_counts = _count_thumbed_down(session, timeline, since, until)
    buckets = []
    for index in range(timeline.bucket_count):
        start = timeline.start + index * timeline.bucket_seconds
        end = start + timeline.bucket_seconds
        # One index range per bucket, which is several times faster than the sort of a GROUP BY.
        query = select(func.count(), func.count().filter(ReplyFact.source == "fallback"))
        query = query.where(*_build_conditions(max(start, since), min(end, until)))
        question_count, declined_count = session.execute(query).one()
        buckets.append(
            OutcomeBucket(
                question_count=question_count,
                answered_count=question_count - declined_count,
                declined_count=declined_count,
                thumbs_down_count=down_counts.get(index, 0),
                start=datetime.fromtimestamp(start, UTC),
            )
        )
    total = OutcomeCounts(
        *(sum(getattr(bucket, name) for bucket in buckets) for name in OutcomeCounts.__match_args__)
    )
    return Outcomes(total, timeline.bucket_seconds, buckets)


def _build_conditions(since: int, until: int) -> list[ColumnElement[bool]]:
    return [
        ReplyFact.learn == True,  # noqa: E712 (SQLite uses the index only for a comparison)
        ReplyFact.moment >= since,
        ReplyFact.moment < until,
        ReplyFact.user.not_in(BLOCKED_USERS),
    ]


def _count_thumbed_down(
    session: Session, timeline: Timeline, since: int, until: int
) -> dict[int, int]:
    """Return the number of replies with a thumb down, by bucket index."""
    bucket = ((RatingFact.moment - timeline.start) // timeline.bucket_seconds).label("bucket")
    query = select(bucket, func.count(distinct(RatingFact.reply_number))).where(
        RatingFact.score < 0,
        RatingFact.learn,
        ~RatingFact.imported,
        RatingFact.moment >= since,
        RatingFact.moment < until,
        RatingFact.user.not_in(BLOCKED_USERS),
    )
    return dict(session.execute(query.group_by("bucket")).all())
