"""Queries that decide which versions and artifacts may be deleted."""

from collections.abc import Sequence

from sqlalchemy import exists, select, update
from sqlalchemy.orm import Session

from app.store import rounds, versions
from app.store.tables import Deployment, Round, Version


def find_tainted_versions(session: Session) -> set[int]:
    return set(session.scalars(select(Version.number).where(Version.state == "tainted")))


def find_prunable_versions(session: Session, deployment: Deployment, keep_count: int) -> set[int]:
    """Return the versions beyond the newest `keep_count`, or none if `keep_count` is 0.

    Versions that serving, a rollback or an approval may need are excluded.
    """
    if not keep_count:
        return set()
    query = select(Version.number).where(Version.base == deployment.base, Version.state == "kept")
    old_versions = set(session.scalars(query.order_by(Version.number.desc()).offset(keep_count)))
    if not old_versions:
        return set()
    live_version = versions.get_version(session, deployment.base, deployment.live_version)
    anchors = session.scalars(select(Version.anchor).where(Version.state != "retired").distinct())
    required_versions = {
        deployment.live_version,
        deployment.canary_version,
        deployment.fallback_version,
        live_version.parent if live_version else None,
        *anchors,
        rounds.find_held_version(session, deployment),
    }
    return {number for number in old_versions if number not in required_versions}


def list_retired_artifact_keys(session: Session) -> Sequence[str]:
    """Return the keys of retired versions' artifacts that are not yet deleted."""
    query = select(Version.artifact).where(Version.state == "retired", Version.artifact != "")
    return session.scalars(query).all()


def clear_artifact_key(session: Session, key: str) -> None:
    session.execute(update(Version).where(Version.artifact == key).values(artifact=""))


def is_artifact_referenced(session: Session, key: str) -> bool:
    return bool(session.scalar(select(exists().where(Version.artifact == key))))


def is_round_running(session: Session) -> bool:
    return bool(session.scalar(select(exists().where(Round.state == "running"))))
