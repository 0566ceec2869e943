"""Loads the version that an offline job starts from, and stores the job's output."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import torch
from sqlalchemy.orm import Session

from app.serving.base_model import resolve_device
from app.serving.loader import LoadedVersion, PolicyLoader
from app.settings import Settings
from app.store import versions
from app.store.adapter_files import serialize_adapter
from app.store.artifacts import ArtifactStore
from app.store.database import Database, acquire_advisory_lock
from app.store.tables import Version
from app.training.offline.output import TrainingError, TrainingOutput
from app.training.orphan_artifacts import (
    OrphanArtifactCleaner,
    delete_partial_checkpoints,
    get_state_directory,
)
from model.evaluation.checks import Check
from model.training.offline.loop import Metrics

_REPORT_FILE = "training.json"


@dataclass
class VersionRegistry:
    settings: Settings
    database: Database
    artifacts: ArtifactStore

    @cached_property
    def loader(self) -> PolicyLoader:
        return PolicyLoader(self.settings, self.database, self.artifacts, for_training=True)

    @cached_property
    def device(self) -> torch.device:
        return resolve_device(self.settings)

    def get_live_version(self) -> Version | None:
        """Return the live version's row, or None for the base model. No model is loaded."""
        with self.database.read() as session:
            deployment = versions.find_active_deployment(session, self.settings.model)
            return versions.find_version(session, deployment.live_version) if deployment else None

    def load_start_version(self, number: int | None) -> LoadedVersion:
        """Load the anchor of version `number`, or of the live version if `number` is None.

        Not the version itself: an anchor must contain no user data, which may have to be erased.
        """
        if number is None:
            number = self.loader.get_live_number()
        version = self.loader.find_version(number)
        anchor = self.loader.load_version(version.anchor if version else 0)
        if anchor.policy.is_frozen or not anchor.policy.has_generator:
            raise TrainingError(
                "Training needs a local model. Set RAPPORT_MODEL, and unset RAPPORT_BACKEND_URL."
            )
        if not anchor.policy.is_generative:
            raise TrainingError(
                f"Version {anchor.number} is a retrieval bot, which learns only from ratings. "
                "Name another version with --from."
            )
        return anchor

    def get_trainable_version(self, start_version: LoadedVersion) -> LoadedVersion:
        """Return `start_version`, with a private copy of a custom model, which trains in place."""
        if start_version.policy.is_pretrained:
            return start_version
        policy = self.loader.load_custom_policy(start_version.number, self.device)
        return replace(start_version, policy=policy)

    def store_output(
        self, output: TrainingOutput, checks: Sequence[Check], curves: Mapping[str, list[Metrics]]
    ) -> list[Version]:
        """Store `output`. Return the new anchor, then the live adapter's copy if it has one."""
        base = output.policy.base
        files = output.policy.to_files() | dict(output.extra_files)
        if output.adapter:
            files |= serialize_adapter(output.adapter, base.name)
        report = {"checks": list(map(asdict, checks)), "curves": curves}
        files[_REPORT_FILE] = json.dumps(report, indent=1).encode()

        with self._orphan_cleaner.track_writes(self.artifacts):
            live_version = self.get_live_version()
            parent = live_version.number if live_version else 0
            anchor = self._write_version(files, base.fingerprint, parent)
            anchor.measures = {
                "method": output.method,
                "kind": output.policy.kind,
                **output.measures,
            }
            anchor.training_config = output.training_config
            anchor.seed = output.seed
            adapter_copy = None
            if live_version and _is_adapter_compatible(live_version, output):
                adapter_copy = self._copy_version(live_version)
            with self.database.write() as session:
                versions.register_base(session, base)
                _insert_versions(session, anchor, adapter_copy)
        self.delete_orphan_files()
        return [anchor, adapter_copy] if adapter_copy else [anchor]

    def promote_version(self, version: Version) -> None:
        with self.database.write() as session:
            reason = "The operator trained it."
            versions.promote_version(
                session, self.settings.model, version.base, version.number, reason
            )

    def delete_orphan_files(self) -> None:
        """Delete the files of killed jobs, except complete checkpoints, which can be resumed."""
        self._orphan_cleaner.delete_orphans(self.database, self.artifacts)
        delete_partial_checkpoints(self.settings.data_dir)

    @cached_property
    def _orphan_cleaner(self) -> OrphanArtifactCleaner:
        return OrphanArtifactCleaner(get_state_directory(self.settings.data_dir, self.database))

    def _write_version(self, files: dict[str, bytes], base: str, parent: int) -> Version:
        """Write `files` as an artifact, and return a row for it that is not yet inserted."""
        key, checksums = self.artifacts.write_artifact(files)
        return Version(
            base=base, parent=parent, anchor=0, artifact=key, checksums=checksums, rating_ids=[]
        )

    def _copy_version(self, source: Version) -> Version:
        """Write a copy of the files of `source`, and return its row, whose parent is `source`."""
        files = {name: self.artifacts.read_file(source, name) for name in source.checksums}
        return self._write_version(files, source.base, source.number)


def _is_adapter_compatible(version: Version, output: TrainingOutput) -> bool:
    """Return whether `version` is a descendant of the anchor that `output` replaces."""
    return (
        version.base == output.policy.base.fingerprint
        and version.anchor == output.replaced_anchor
        and version.number != version.anchor
    )


def _insert_versions(session: Session, anchor: Version, adapter_copy: Version | None) -> None:
    """Insert `anchor`, and `adapter_copy` as its descendant with its parent's metadata."""
    acquire_advisory_lock(session)
    session.add(anchor)
    session.flush()  # assigns `anchor.number`
    anchor.anchor = anchor.number
    if adapter_copy is None:
        return
    # Read under the lock, so that an erasure that has tainted the source also taints the copy.
    source = session.get_one(Version, adapter_copy.parent)
    adapter_copy.anchor = anchor.number
    adapter_copy.measures = source.measures
    adapter_copy.training_config = source.training_config
    adapter_copy.seed = source.seed
    adapter_copy.rating_ids = source.rating_ids
    adapter_copy.state = "kept" if source.state in ("kept", "pinned") else "tainted"
    adapter_copy.taint_reason = source.taint_reason
    session.add(adapter_copy)
    session.flush()
