"""The first version that may have trained on a user's data, also once their rows are deleted.

A tombstone stores that number under a digest of the user name. Without it, erasing a user who had
deleted their conversations would leave the versions that trained on them in service.
"""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

from sqlalchemy import ColumnElement, case, delete, func, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.store.database import acquire_advisory_lock, build_upsert
from app.store.tables import Rating, Reply, Tombstone, Version
from app.store.users import hash_name


def write_tombstones(session: Session, is_deleted: ColumnElement[bool]) -> int | None:
    """Write tombstones for the users and raters of the replies that match `is_deleted`.

    Return the first version that may have trained on one of them, as `find_first_version` does.
    """
    acquire_advisory_lock(session)
    # No GROUP BY: SQLite would scan the whole index on `ratings.user` to avoid a sort.
    replies = select(Reply.user, Reply.number).where(is_deleted, Reply.learn)
    ratings = select(Rating.user, Rating.id).where(
        Rating.reply_id.in_(replies.with_only_columns(Reply.id))
    )
    first_versions: dict[str, int] = {}
    for query, column in ((replies, Version.last_reply_number), (ratings, Version.last_rating_id)):
        rows = session.execute(query).all()
        numbers = _find_versions_after(session, column, (row_id for _, row_id in rows))
        for (user, _), number in zip(rows, numbers, strict=True):
            first_versions[user] = min(number, first_versions.get(user, number))
    _upsert_tombstones(session, first_versions)
    return min(first_versions.values(), default=None)


def write_user_tombstone(session: Session, user: str) -> None:
    """Write the tombstone of `user`, so that any of their rows can be deleted."""
    acquire_advisory_lock(session)
    if (first_version := find_first_version(session, user)) is not None:
        _upsert_tombstones(session, {user: first_version})


def find_first_version(session: Session, user: str) -> int | None:
    """Return None if nothing of `user` could be trained on. The version may not exist yet."""
    first_reply = select(func.min(Reply.number)).where(Reply.user == user, Reply.learn)
    first_rating = select(func.min(Rating.id)).where(Rating.user == user, Rating.teaches)
    numbers = []
    for query, column in (
        (first_reply, Version.last_reply_number),
        (first_rating, Version.last_rating_id),
    ):
        if (first_id := session.scalar(query)) is not None:
            numbers += _find_versions_after(session, column, [first_id])
    numbers += session.scalars(
        select(Tombstone.first_version).where(Tombstone.digest == hash_name(user))
    )
    return min(numbers, default=None)


def delete_tombstone(session: Session, user: str) -> None:
    session.execute(delete(Tombstone).where(Tombstone.digest == hash_name(user)))


def _find_versions_after(
    session: Session, high_water_column: InstrumentedAttribute[int], row_ids: Iterable[int]
) -> list[int]:
    """Return, for each of `row_ids`, the first version stored after it, or else the next number."""
    rows = session.execute(select(Version.number, high_water_column).order_by(Version.number)).all()
    numbers = [number for number, _ in rows]
    numbers.append(max(numbers, default=0) + 1)
    # A mark can be lower than an earlier one after a deletion, and bisection needs them sorted.
    high_water_marks = list(accumulate((mark for _, mark in rows), max))
    return [numbers[bisect_left(high_water_marks, row_id)] for row_id in row_ids]


def _upsert_tombstones(session: Session, first_versions: dict[str, int]) -> None:
    """Store `first_versions` by user. An existing tombstone's version can only decrease."""
    if not first_versions:
        return
    statement = build_upsert(session, Tombstone)
    new_version = statement.excluded.first_version
    min_version = case(
        (new_version < Tombstone.first_version, new_version), else_=Tombstone.first_version
    )
    session.connection().execute(
        statement.on_conflict_do_update(
            index_elements=["digest"], set_={"first_version": min_version}
        ),
        [
            {"digest": hash_name(user), "first_version": number}
            for user, number in first_versions.items()
        ],
    )
