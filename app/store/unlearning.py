"""Removes from service the versions that learned something they must not serve.

An erasure, a block with a rebuild, a refused correction and an undone import all taint versions.
A tainted version is never trained from. If it is live it is rebuilt, up to `_MAX_REBUILDS` times,
and then retired.
"""

from collections.abc import Collection

from sqlalchemy import exists, func, select, update
from sqlalchemy.orm import Session

from app.store import rounds, tombstones, versions
from app.store.database import acquire_advisory_lock
from app.store.tables import Deployment, Round, TaintReason, Version

_MAX_REBUILDS = 3  # the gate occasionally rejects a good candidate
_TAINT_DESCRIPTIONS: dict[TaintReason | None, str] = {
    "erasure": "learned from a user who was erased",
    "block": "learned from a user who was blocked",
    "refusal": "learned a correction that was refused",
    "undo": "may have learned from an import that was undone",
    "unreviewed": (
        "may have learned an unreviewed correction, and the service has more than one user"
    ),
    None: "derives from a version that was retired",
}


def taint_user_versions(session: Session, user: str, reason: TaintReason) -> list[int]:
    """Taint every version since the first data of `user`: rounds also train on unrated replies."""
    acquire_advisory_lock(session)
    first_version = tombstones.find_first_version(session, user)
    return [] if first_version is None else taint_versions_since(session, first_version, reason)


def taint_versions_since(session: Session, first_version: int, reason: TaintReason) -> list[int]:
    acquire_advisory_lock(session)
    # An anchor is trained on files alone.
    is_affected = Version.number >= first_version, Version.anchor != Version.number
    return taint_versions(
        session, session.scalars(select(Version.number).where(*is_affected)).all(), reason
    )


def taint_versions(session: Session, numbers: Collection[int], reason: TaintReason) -> list[int]:
    """Taint `numbers` and their descendants, and return those that were not retired already.

    A round that is running publishes nothing, since `taint_count` changes.
    """
    acquire_advisory_lock(session)
    last_round = select(func.coalesce(func.max(Round.id), 0)).where(Round.state != "queued")
    session.execute(
        update(Deployment).values(
            taint_count=Deployment.taint_count + 1,
            last_round_before_taint=last_round.scalar_subquery(),
        )
    )
    is_affected = Version.number.in_(versions.find_descendants(session, numbers))
    statement = update(Version).where(is_affected, Version.state != "retired")
    statement = statement.values(state="tainted", taint_reason=reason)
    tainted_versions = sorted(session.scalars(statement.returning(Version.number)))
    for deployment in session.scalars(select(Deployment)).all():
        if deployment.canary_version in tainted_versions:
            versions.withdraw_canary(session, deployment, f"It {_TAINT_DESCRIPTIONS[reason]}.")
        if deployment.fallback_version in tainted_versions:
            deployment.fallback_version = None
    return tainted_versions


def is_tainted(session: Session, number: int) -> bool:
    return session.scalar(select(Version.state).where(Version.number == number)) == "tainted"


def enqueue_rebuild_if_tainted(session: Session, base: str) -> Round | None:
    if is_tainted(session, versions.get_deployment(session, base).live_version):
        return rounds.enqueue_round(session, "rebuild")
    return None


def rebuild_if_tainted(session: Session, round_: Round, base: str) -> None:
    """Turn a round that is starting into a rebuild, rather than train from a tainted version."""
    if is_tainted(session, versions.get_deployment(session, base).live_version):
        round_.trigger = "rebuild"


def can_retry_rebuild(session: Session, deployment: Deployment) -> bool:
    """Return False after `_MAX_REBUILDS` attempts, or once a rebuild awaits approval.

    A held rebuild succeeded, but retiring the tainted version can't wait for the approval.
    """
    is_attempt = Round.trigger == "rebuild", Round.id > deployment.last_round_before_taint
    attempt_count = session.scalar(select(func.count()).where(*is_attempt)) or 0
    is_held = session.scalar(select(exists().where(*is_attempt, Round.outcome == "held")))
    return attempt_count < _MAX_REBUILDS and not is_held


def retire_tainted(session: Session, numbers: Collection[int]) -> None:
    """Retire `numbers`. A live one is replaced by its nearest ancestor that is not retired."""
    for deployment in session.scalars(select(Deployment).with_for_update()).all():
        live_version = session.get(Version, deployment.live_version)
        reason = _TAINT_DESCRIPTIONS[live_version.taint_reason if live_version else None]
        versions.stop_serving(session, deployment, numbers, reason)
    versions.retire_versions(session, numbers)


def withdraw_unreviewed(session: Session, numbers: Collection[int]) -> None:
    """Stop serving `numbers` and their descendants, which an admin can still promote.

    They are not retired, since migration 0008 can only infer that they hold such a correction.
    """
    affected_versions = versions.find_descendants(session, numbers)
    statement = update(Version).where(
        Version.number.in_(affected_versions), Version.state != "retired"
    )
    session.execute(statement.values(taint_reason="unreviewed"))
    for deployment in session.scalars(select(Deployment).with_for_update()).all():
        deployment.taint_count += 1  # a running round may have started from one of them
        reason = _TAINT_DESCRIPTIONS["unreviewed"]
        versions.stop_serving(session, deployment, affected_versions, reason)


def is_any_revoked(session: Session, numbers: Collection[int]) -> bool:
    """Return whether one of `numbers` must stop serving because of its training data."""
    is_retired = (Version.state == "retired") & Version.taint_reason.is_not(None)
    is_promoted = Version.number.in_(select(Deployment.live_version))  # by an admin, since then
    is_revoked = is_retired | ((Version.taint_reason == "unreviewed") & ~is_promoted)
    return bool(session.scalar(select(exists().where(Version.number.in_(numbers), is_revoked))))
