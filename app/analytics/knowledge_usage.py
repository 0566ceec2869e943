"""How often each knowledge item has been used lately, and how those replies were rated."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.store.columns import get_current_time
from app.store.tables import KnowledgeItem, RatingFact, ReplyFact
from model.evaluation.intervals import compute_wilson_interval

UsageOrder = Literal["most_used", "least_used", "worst_rated"]

_USAGE_PERIOD = timedelta(days=30)


@dataclass
class Usage:
    """The counts cover the last 30 days."""

    use_count: int = 0
    up_count: int = 0
    down_count: int = 0

    def add_usage(self, other: Usage) -> None:
        self.use_count += other.use_count
        self.up_count += other.up_count
        self.down_count += other.down_count


def count_item_usage(session: Session) -> defaultdict[str, Usage]:
    """Return the usage by item id. That of a link counts for its target."""
    since = int((get_current_time() - _USAGE_PERIOD).timestamp())
    is_counted = ReplyFact.item_id.is_not(None), ReplyFact.moment >= since
    uses = select(ReplyFact.item_id, func.count()).where(*is_counted).group_by(ReplyFact.item_id)
    usage_by_id = defaultdict[str, Usage](Usage)
    for item_id, use_count in session.connection().execute(uses):
        usage_by_id[str(item_id)].use_count = use_count

    thumbs = select(
        ReplyFact.item_id,
        func.count().filter(RatingFact.score > 0),
        func.count().filter(RatingFact.score < 0),
    ).join_from(RatingFact, ReplyFact, ReplyFact.reply_number == RatingFact.reply_number)
    # Both tables are filtered by time, so that the join is small from either side.
    thumbs = thumbs.where(RatingFact.moment >= since, ReplyFact.moment >= since)
    for item_id, up_count, down_count in session.connection().execute(
        thumbs.group_by(ReplyFact.item_id)
    ):
        if item_id is not None:
            usage_by_id[item_id].add_usage(Usage(0, up_count, down_count))

    links = select(KnowledgeItem.id, KnowledgeItem.target_id).where(
        KnowledgeItem.document_number.is_(None), KnowledgeItem.kind == "link"
    )
    for link_id, target_id in session.execute(links):
        usage_by_id[str(target_id)].add_usage(usage_by_id.pop(link_id, Usage()))
    return usage_by_id


def count_document_usage(session: Session) -> defaultdict[int, Usage]:
    """Return the sum of its items' usage, by document number."""
    usage_by_id = count_item_usage(session)
    usage_by_number = defaultdict[int, Usage](Usage)
    items = select(KnowledgeItem.id, KnowledgeItem.document_number)
    for item_id, number in session.connection().execute(items):
        if number is not None and item_id in usage_by_id:
            usage_by_number[number].add_usage(usage_by_id[item_id])
    return usage_by_number


def sort_by_usage[Row](
    rows: list[Row], order: UsageOrder | None, get_usage: Callable[[Row], Usage]
) -> None:
    """Sort `rows` in place. Ties, and all rows if `order` is None, keep their order."""
    if order == "worst_rated":
        rows.sort(key=lambda row: -_compute_min_down_share(get_usage(row)))
    elif order is not None:
        rows.sort(key=lambda row: get_usage(row).use_count, reverse=order == "most_used")


def _compute_min_down_share(usage: Usage) -> float:
    """Return the interval's lower bound, so that 1 thumb down of 1 ranks below 40 of 50."""
    if usage.down_count == 0:
        return 0.0
    rating_count = usage.up_count + usage.down_count
    return compute_wilson_interval(usage.down_count / rating_count, rating_count).low
