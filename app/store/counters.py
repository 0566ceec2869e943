"""Row counts that can be read in constant time, however large the log grows.

Triggers append a delta for each change, since writers would queue or deadlock on a shared counter.
The worker compacts the deltas into the counters, as does a reader that finds many of them.
"""

from collections import Counter

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from app.store.batch_writer import BatchWriter
from app.store.database import Database
from app.store.tables import CounterDelta, RaterCounter, Totals

_DELTAS_PER_TRANSACTION = 1000  # each can update another rater's row, and chats wait meanwhile
_COMPACTION_THRESHOLD = 1000  # summing fewer deltas is cheaper than taking the write lock


def compact_counters(database: Database, *, only_if_long: bool = False) -> None:
    """Apply all deltas. With `only_if_long`, do so only above `_COMPACTION_THRESHOLD` of them."""
    threshold = _COMPACTION_THRESHOLD if only_if_long else 0
    with database.read() as session:
        has_more = session.scalar(select(CounterDelta.id).offset(threshold).limit(1)) is not None
    writer = BatchWriter(database)
    while has_more:
        with writer.begin_batch() as session:
            has_more = _apply_deltas(session) == _DELTAS_PER_TRANSACTION


def get_totals(session: Session) -> tuple[int, int]:
    """Return the numbers of replies and of current ratings."""
    delta_sum = select(func.coalesce(func.sum(CounterDelta.amount), 0))
    reply_delta = delta_sum.where(CounterDelta.rater.is_(None)).scalar_subquery()
    rating_delta = delta_sum.where(CounterDelta.rater.is_not(None)).scalar_subquery()
    # One statement, so that no compaction commits between the reads of the counters and deltas.
    query = select(Totals.replies + reply_delta, Totals.ratings + rating_delta)
    reply_count, rating_count = session.execute(query).one()
    return int(reply_count), int(rating_count)


def _apply_deltas(session: Session) -> int:
    """Move the oldest deltas into the counters, and return their number."""
    query = select(CounterDelta.id, CounterDelta.rater, CounterDelta.amount)
    deltas = session.execute(query.order_by(CounterDelta.id).limit(_DELTAS_PER_TRANSACTION)).all()
    session.execute(delete(CounterDelta).where(CounterDelta.id.in_([delta.id for delta in deltas])))
    totals = session.scalars(select(Totals)).one()
    rater_deltas = Counter[str]()
    for _, rater, amount in deltas:
        if rater is not None:
            rater_deltas[rater] += amount
    totals.replies += sum(amount for _, rater, amount in deltas if rater is None)
    totals.ratings += rater_deltas.total()
    stored_counters = select(RaterCounter).where(RaterCounter.user.in_(rater_deltas))
    for counter in session.scalars(stored_counters).all():
        counter.ratings += rater_deltas.pop(counter.user)
        if not counter.ratings:
            session.delete(counter)
    session.add_all(
        RaterCounter(user=user, ratings=amount) for user, amount in rater_deltas.items() if amount
    )
    return len(deltas)
