"""Which adapters trained on which corrections, and whether an admin had reviewed each.

Only the versions of an upgraded store have any: migration 0008 records them.
"""

from collections.abc import Collection

from sqlalchemy import ColumnElement, exists, select, update
from sqlalchemy.orm import Session

from app.store import unlearning, users, versions
from app.store.database import acquire_advisory_lock
from app.store.tables import LearnedCorrection, Rating, Reply, Version

_IS_UNREVIEWED = LearnedCorrection.status == "unreviewed"


def mark_reviewed(session: Session, ratings: ColumnElement[bool]) -> None:
    is_selected = LearnedCorrection.rating_id.in_(select(Rating.id).where(ratings))
    session.execute(update(LearnedCorrection).where(is_selected).values(status="reviewed"))


def unlearn_refused(session: Session, ratings: ColumnElement[bool]) -> list[int]:
    """Taint the versions that learned the corrections of `ratings`, and return their numbers."""
    is_selected = LearnedCorrection.rating_id.in_(select(Rating.id).where(ratings))
    numbers = _mark_revoked(session, is_selected)
    return unlearning.taint_versions(session, numbers, "refusal") if numbers else []


def find_leaking_replies(session: Session, replies: Collection[Reply]) -> set[int]:
    """Return the numbers of the replies in which a tainted version repeats a revoked correction.

    Training on one that was rated up would pass the correction on to the next version.
    """
    query = select(Version.number).where(Version.taint_reason.is_not(None))
    tainted_versions = set(session.scalars(query))
    tainted_replies = [
        reply for reply in replies if reply.version in tainted_versions and not reply.imported
    ]
    if not tainted_replies:
        return set()
    revoked_corrections = session.execute(
        select(LearnedCorrection.version, Rating.correction)
        .outerjoin(Rating, Rating.id == LearnedCorrection.rating_id)
        .where(LearnedCorrection.status == "revoked")
    ).all()
    texts = {_normalize_text(correction) for _, correction in revoked_corrections if correction}
    # A deleted correction can't be compared, so any reply of these versions may repeat it.
    unverifiable_versions = versions.find_descendants(
        session, [number for number, correction in revoked_corrections if correction is None]
    )
    return {
        reply.number
        for reply in tainted_replies
        if reply.version in unverifiable_versions
        or any(text in _normalize_text(reply.text) for text in texts)
    }


def must_revoke_unreviewed(session: Session) -> bool:
    has_unreviewed = session.scalar(select(exists().where(_IS_UNREVIEWED)))
    return bool(has_unreviewed) and users.has_multiple_users(session)


def revoke_unreviewed(session: Session) -> None:
    """Once there is a second user, withdraw every version that may hold an unreviewed correction.

    This doesn't wait for a rebuild, since the next reply may be the second user's.
    """
    acquire_advisory_lock(session)
    if not must_revoke_unreviewed(session):
        return
    numbers = _mark_revoked(session, _IS_UNREVIEWED)
    unlearning.withdraw_unreviewed(session, numbers)


def _mark_revoked(session: Session, corrections: ColumnElement[bool]) -> set[int]:
    """Return the versions that learned `corrections`."""
    statement = update(LearnedCorrection).where(corrections).values(status="revoked")
    return set(session.scalars(statement.returning(LearnedCorrection.version)))


def _normalize_text(text: str) -> str:
    return " ".join(text.casefold().split())
