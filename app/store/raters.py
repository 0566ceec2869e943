"""Raters' status, and whose corrections are trusted."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sqlalchemy import ColumnElement, and_, exists, func, or_, select
from sqlalchemy.orm import Session, aliased

from app.store import learned_corrections, ratings, users
from app.store.batch_writer import BatchWriter, needs_batching
from app.store.database import Database, acquire_advisory_lock, acquire_import_lock
from app.store.tables import Rater, RaterCounter, RaterStatus, Rating, Reply

BLOCKED_USERS = select(Rater.user).where(Rater.standing == "blocked")
_RATED_REPLY = aliased(Reply)
IS_IMPORTED_RATING = exists().where(_RATED_REPLY.id == Rating.reply_id, _RATED_REPLY.imported)


@dataclass(frozen=True)
class RaterSummary:
    user: str
    standing: RaterStatus
    agreement: float | None
    ratings: int


def list_raters(
    session: Session,
    limit: int,
    offset: int,
    *,
    name_filter: str = "",
    status: RaterStatus | None = None,
) -> list[RaterSummary]:
    """Return a page of raters, by descending rating count as of the last `compact_counters`."""
    rater_status = func.coalesce(Rater.standing, "ordinary")
    active = select(RaterCounter.user, rater_status, Rater.agreement, RaterCounter.ratings)
    active = active.outerjoin(Rater, Rater.user == RaterCounter.user)
    inactive = select(Rater).where(~exists().where(RaterCounter.user == Rater.user))
    if name_filter:
        active = active.where(RaterCounter.user.icontains(name_filter, autoescape=True))
        inactive = inactive.where(Rater.user.icontains(name_filter, autoescape=True))
    if status:
        active = active.where(rater_status == status)
        inactive = inactive.where(rater_status == status)
    page = active.order_by(RaterCounter.ratings.desc(), RaterCounter.user.desc())
    summaries = [RaterSummary(*row) for row in session.execute(page.limit(limit).offset(offset))]
    if len(summaries) == limit:
        return summaries
    # Raters without a current rating have no counter, and follow all the others.
    inactive_offset = 0
    if offset and not summaries:
        active_count = session.scalar(select(func.count()).select_from(active.subquery())) or 0
        inactive_offset = max(offset - active_count, 0)
    inactive = inactive.order_by(Rater.user).limit(limit - len(summaries)).offset(inactive_offset)
    return summaries + [
        RaterSummary(rater.user, rater.standing, rater.agreement, 0)
        for rater in session.scalars(inactive)
    ]


def withdraw_bulk_ratings(database: Database, user: str) -> int:
    """Withdraw the ratings of `user` in batches, unless they fit in one. Return their count.

    Call this before blocking `user`: an import can give one rater 100,000 ratings, which
    `set_rater_status` would withdraw in a single transaction.
    """
    with database.write() as session:  # unlike a read, this sees a pending import's rows
        query = select(Rating.id).where(Rating.user == user, Rating.stands)
        rating_ids = session.scalars(query).all()
    if not needs_batching(len(rating_ids)):
        return 0
    writer = BatchWriter(database)
    withdrawn_count = 0
    for batch_ids in writer.split_batches(rating_ids):
        with writer.begin_batch() as session:
            withdrawn_count += ratings.withdraw_ratings(session, Rating.id.in_(batch_ids))
    return withdrawn_count


def set_rater_status(session: Session, user: str, status: RaterStatus) -> int:
    """Set the status of `user`. Return the number of ratings that a block withdrew."""
    acquire_import_lock(session)  # a block must see the ratings that an import is adding
    acquire_advisory_lock(session)
    session.merge(Rater(user=user, standing=status))
    if status == "blocked":
        users.remove_authored_answers(session, user)
        return ratings.withdraw_ratings(session, Rating.user == user)
    if status == "trusted":
        is_unreviewed = (Rating.user == user) & (Rating.review == "pending")
        learned_corrections.mark_reviewed(session, is_unreviewed)
    return 0


def record_agreement(session: Session, agreement: Mapping[str, float]) -> None:
    """Store `agreement`, which maps each user to the probability that they rate honestly."""
    acquire_advisory_lock(session)
    query = select(Rater).where(Rater.user.in_(agreement))
    stored_raters = {rater.user: rater for rater in session.scalars(query)}
    for user, probability in agreement.items():
        rater = stored_raters.get(user) or Rater(user=user)
        rater.agreement = probability
        session.add(rater)


def get_agreement(session: Session, user_names: Collection[str | None]) -> dict[str, float]:
    """Return the stored agreement of those `user_names` that have one."""
    rows = session.execute(select(Rater.user, Rater.agreement).where(Rater.user.in_(user_names)))
    return {user: agreement for user, agreement in rows if agreement is not None}


def build_trainable_correction_filter(session: Session, *, local_only: bool) -> ColumnElement[bool]:
    """Return the condition that an admin approved a correction or trusts its author.

    With `local_only`, the service's sole user is trusted too. A high agreement earns no trust:
    a few honest ratings would let an attacker insert any text.
    """
    is_trusted: ColumnElement[bool] = Rating.user.in_(users.TRUSTED_USERS)
    if local_only and (sole_user := _find_sole_user(session)):
        is_trusted |= (Rating.user == sole_user) & ~IS_IMPORTED_RATING
    is_allowed = or_(Rating.review == "approved", (Rating.review == "pending") & is_trusted)
    return and_(Rating.stands, Rating.teaches, Rating.user.not_in(BLOCKED_USERS), is_allowed)


def has_revoked_ratings(session: Session, rating_ids: list[int]) -> bool:
    """Return whether the author of one of `rating_ids` is blocked."""
    has_blocked = exists().where(Rating.id.in_(rating_ids), Rating.user.in_(BLOCKED_USERS))
    return bool(session.scalar(select(has_blocked)))


def _find_sole_user(session: Session) -> str | None:
    """Return the rater who is the only user that the service has ever had, if there is one."""
    if users.has_multiple_users(session):
        return None
    query = select(Rating.user).where(Rating.stands, ~IS_IMPORTED_RATING).distinct().limit(2)
    names = session.scalars(query).all()
    return names[0] if len(names) == 1 and not users.has_other_users(session, names[0]) else None
