"""Tasks between rounds: retire versions, and delete expired data."""

import logging
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from sqlalchemy.orm import Session

from app.settings import Settings
from app.store import (
    erasure,
    handoffs,
    learned_corrections,
    rounds,
    selector_data,
    unlearning,
    version_retention,
    versions,
)
from app.store.artifacts import ArtifactStore, DamagedArtifactError
from app.store.columns import get_current_time
from app.store.database import Database, acquire_advisory_lock
from app.store.selector_files import read_training_rows
from app.store.version_parts import SELECTOR

log = logging.getLogger(__name__)

_PURGE_INTERVAL_SECONDS = 24 * 3600


def retire_versions(database: Database, base: str, keep_count: int) -> None:
    """Retire tainted versions and those beyond `keep_count`, once no round is unfinished."""
    with database.read() as session:
        deployment = versions.get_deployment(session, base)
        has_changes = (
            learned_corrections.must_revoke_unreviewed(session)
            or version_retention.find_tainted_versions(session)
            or version_retention.find_prunable_versions(session, deployment, keep_count)
        )
    if has_changes:
        with database.write() as session:
            _apply_retirement(session, base, keep_count)


def delete_retired_artifacts(database: Database, artifacts: ArtifactStore) -> None:
    with database.read() as session:
        artifact_keys = version_retention.list_retired_artifact_keys(session)
    for key in artifact_keys:
        if artifacts.delete_artifact(key):
            with database.write() as session:
                version_retention.clear_artifact_key(session, key)


def expire_conversations(database: Database, settings: Settings) -> bool:
    """Delete one batch older than `settings.retention_days`. Return whether more may remain."""
    if settings.retention_days is None:
        return False
    cutoff = get_current_time() - timedelta(days=settings.retention_days)
    handoffs.delete_expired_handoffs(database, cutoff)
    return erasure.delete_expired_batch(database, cutoff, keep_rated=settings.retain_rated)


def retire_expired_selectors(database: Database, artifacts: ArtifactStore, base: str) -> None:
    """Retire the prunable versions whose selector holds the vector of a deleted question."""
    expired_versions = set()
    with database.read() as session:
        deployment = versions.get_deployment(session, base)
        for number in version_retention.find_prunable_versions(session, deployment, 1):
            with suppress(DamagedArtifactError):
                version = versions.find_version(session, number)
                rows = read_training_rows(artifacts, version, SELECTOR)
                if selector_data.has_deleted_replies(session, rows):
                    expired_versions.add(number)
    if not expired_versions:
        return
    with database.write() as session:
        acquire_advisory_lock(session)
        deployment = versions.get_deployment(session, base, lock=True)
        if not rounds.find_unfinished_round(session):
            prunable_versions = version_retention.find_prunable_versions(session, deployment, 1)
            versions.retire_versions(session, expired_versions & prunable_versions)


def purge_deleted_data_daily(database: Database, timestamp_file: Path) -> None:
    """Purge if `timestamp_file` is a day old, so that a restart neither repeats nor delays it."""
    if timestamp_file.exists():
        age_seconds = time.time() - timestamp_file.stat().st_mtime
        if age_seconds <= _PURGE_INTERVAL_SECONDS:
            return
    if erasure.purge_deleted_data(database):
        with suppress(OSError):  # on a full disk, the purge is repeated
            timestamp_file.parent.mkdir(parents=True, exist_ok=True)
            timestamp_file.touch()


def _apply_retirement(session: Session, base: str, keep_count: int) -> None:
    acquire_advisory_lock(session)
    learned_corrections.revoke_unreviewed(session)
    if rounds.find_unfinished_round(session):
        return
    deployment = versions.get_deployment(session, base, lock=True)
    tainted_versions = version_retention.find_tainted_versions(session)
    is_live_tainted = deployment.live_version in tainted_versions
    if is_live_tainted and unlearning.can_retry_rebuild(session, deployment):
        rounds.enqueue_round(session, "rebuild")
        return
    unlearning.retire_tainted(session, tainted_versions)
    prunable_versions = version_retention.find_prunable_versions(session, deployment, keep_count)
    versions.retire_versions(session, prunable_versions)
    log.info("Retired versions %s", sorted(tainted_versions | prunable_versions))
