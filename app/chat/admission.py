"""Registers a request's user, and selects the versions that may answer the request."""

from dataclasses import dataclass

from app.serving.version_manager import ActiveVersions, VersionManager
from app.store import learned_corrections, unlearning, users
from app.store.database import Database, acquire_advisory_lock


@dataclass(frozen=True)
class Admission:
    user_id: int  # for `users.check_not_erased`, in the transaction that logs the reply
    active_versions: ActiveVersions


def admit_user(
    database: Database, version_manager: VersionManager, user: str, *, local_only: bool
) -> Admission:
    """Register `user` if needed, and return their id with the unrevoked active versions.

    Blocks on the database. Only a user's first request takes the write lock.
    """
    with database.read() as session:
        user_id = users.find_id(session, user)
        is_mode_recorded = local_only or users.has_multiple_users(session)
        is_current = is_mode_recorded and not learned_corrections.must_revoke_unreviewed(session)
    if user_id is None or not is_current:
        user_id = _register_user(database, user, local_only=local_only)
    active_versions = version_manager.active_versions
    if _has_revoked_version(database, active_versions):
        version_manager.refresh_versions()  # the next poll would be too late for this reply
        active_versions = version_manager.active_versions
        if _has_revoked_version(database, active_versions):  # the replacement can't be loaded
            active_versions = ActiveVersions(active_versions.anchor, active_versions.anchor)
    return Admission(user_id, active_versions)


def _register_user(database: Database, user: str, *, local_only: bool) -> int:
    with database.write() as session:
        # In this order: a revocation can become due only when the second user arrives.
        needs_lock = not users.has_multiple_users(session)
        needs_lock = needs_lock or learned_corrections.must_revoke_unreviewed(session)
        if needs_lock:  # not always, since a long holder would block every new user
            acquire_advisory_lock(session)
        user_id = users.register_user(session, user)
        # Any number of people can share a name behind an API key.
        if not (local_only or users.has_multiple_users(session)):
            users.register_anonymous_user(session)
        if needs_lock:
            learned_corrections.revoke_unreviewed(session)
    return user_id


def _has_revoked_version(database: Database, active_versions: ActiveVersions) -> bool:
    trained_numbers = [
        version.number
        for version in (active_versions.live, active_versions.canary)
        if version and version.number != version.anchor
    ]
    if not trained_numbers:
        return False
    with database.read() as session:
        return unlearning.is_any_revoked(session, trained_numbers)
