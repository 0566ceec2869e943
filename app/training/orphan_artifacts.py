"""Deletes the files of a round or a `rapport train` that was killed before it stored its version.

An artifact that no version references may belong to another database. So the artifact store is
never listed: a writer creates a marker file before each write, and only marked keys are deleted.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from app.data_directory import CHECKPOINTS_DIRECTORY
from app.store import version_retention
from app.store.artifacts import ArtifactStore
from app.store.database import Database, acquire_advisory_lock

_MAX_SAVE_SECONDS = 600
_ARTIFACT_KEY_GLOB = "[0-9a-f]" * 32


def get_state_directory(data_directory: Path, database: Database) -> Path:
    """Return the worker's directory for `database`. Databases can share a `data_directory`."""
    return data_directory / "worker" / database.fingerprint


def delete_partial_checkpoints(data_directory: Path) -> None:
    """Delete the temporary files of checkpoint saves that were killed."""
    directory = data_directory / CHECKPOINTS_DIRECTORY
    for path in [*directory.glob("*.draft"), *directory.glob(".tmp*")]:
        with suppress(OSError):  # a running save has renamed it
            if time.time() - path.stat().st_mtime > _MAX_SAVE_SECONDS:
                path.unlink()


class OrphanArtifactCleaner:
    def __init__(self, marker_directory: Path) -> None:
        self._marker_directory = marker_directory
        self._lock_path = marker_directory / "drafts.lock"

    def record_key(self, key: str) -> None:
        """Create the marker of the artifact `key`, which is about to be written."""
        self._marker_directory.mkdir(parents=True, exist_ok=True)
        (self._marker_directory / key).touch()

    @contextmanager
    def track_writes(self, artifacts: ArtifactStore) -> Iterator[None]:
        """Mark writes outside a round. Nothing is deleted until the block or its process ends."""
        artifacts.on_before_write = self.record_key
        with FileLock(self._lock_path):
            yield

    def delete_orphans(self, database: Database, artifacts: ArtifactStore) -> None:
        """Delete the marked artifacts that no version references, unless a writer is active."""
        markers = list(self._marker_directory.glob(_ARTIFACT_KEY_GLOB))
        if not markers:
            return
        # If the lock is free now, every `rapport train` that created one of `markers` has ended.
        try:
            FileLock(self._lock_path).acquire(blocking=False).lock.release()
        except Timeout:
            return
        for marker in markers:
            with database.write() as session:
                acquire_advisory_lock(session)  # a killed writer's commit may still be in flight
                # If no round is running, the one that created the marker cannot publish.
                if version_retention.is_round_running(session):
                    return
                is_referenced = version_retention.is_artifact_referenced(session, marker.name)
            if is_referenced or artifacts.delete_artifact(marker.name):
                marker.unlink(missing_ok=True)
