"""Registers a pretrained model, and gives it the previous one's selector and instructions."""

import logging

from sqlalchemy.orm import Session

from app.store import unlearning, versions
from app.store.artifacts import ArtifactStore, DamagedArtifactError
from app.store.database import Database, acquire_advisory_lock
from app.store.tables import Version
from app.store.version_parts import (
    REFITTED_POLICIES,
    read_generator_part,
    read_refitted_part,
    write_version,
)
from model.identity import BaseIdentity

log = logging.getLogger(__name__)


def register_pretrained_base(
    database: Database, artifacts: ArtifactStore, base: BaseIdentity
) -> None:
    """Create the deployment of `base`. After a change of model, promote the last live selector."""
    with database.read() as session:
        source = _find_selector_source(session, base.fingerprint)
        parent = versions.find_live_version(session, base.fingerprint) if source else None
    version = _copy_selector(artifacts, source, parent, base.fingerprint) if source else None
    with database.write() as session:
        # Repeated under the lock: the API and the worker start at the same time.
        acquire_advisory_lock(session)
        current_source = _find_selector_source(session, base.fingerprint)
        versions.register_base(session, base)
        if version and source and current_source and current_source.number == source.number:
            session.add(version)
            session.flush()
            deployment = versions.get_deployment(session, base.fingerprint, lock=True)
            names = " and ".join(_get_weight_checksums(source))
            reason = f"It has the {names} of version {source.number}, from the previous model."
            versions.set_live_version(session, deployment, version.number, reason)
            return
    if version:
        artifacts.delete_artifact(version.artifact)


def _find_selector_source(session: Session, base: str) -> Version | None:
    """Return the version that last went live, if `base` lacks its selector and may copy it."""
    last_deployment = versions.find_last_changed_deployment(session)
    if last_deployment is None or last_deployment.base == base or not last_deployment.is_active:
        return None
    source = versions.find_version(session, last_deployment.live_version)
    if source is None or not _get_weight_checksums(source):
        return None
    parent = versions.find_live_version(session, base)
    if parent and _get_weight_checksums(parent) == _get_weight_checksums(source):
        return None
    # Nothing is copied from a tainted version. The next round fits the selector again.
    is_tainted = any(unlearning.is_tainted(session, v.number) for v in (source, parent) if v)
    return None if is_tainted else source


def _get_weight_checksums(version: Version) -> dict[str, str]:
    """Return the checksum of each refitted policy that is trained in `version`, by its name."""
    return {
        policy.config_key: version.checksums[policy.weights_file]
        for policy in REFITTED_POLICIES
        if policy.weights_file in version.checksums
    }


def _copy_selector(
    artifacts: ArtifactStore, source: Version, parent: Version | None, base: str
) -> Version | None:
    """Write a child of `parent` with the refitted policies of `source`, or return None."""
    try:
        return write_version(
            artifacts,
            read_generator_part(artifacts, parent),
            [read_refitted_part(artifacts, source, policy) for policy in REFITTED_POLICIES],
            base=base,
            parent=parent.number if parent else 0,
            anchor=parent.anchor if parent else 0,
        )
    except (DamagedArtifactError, OSError) as error:
        log.warning("The selector of version %d is not carried over: %s", source.number, error)
        return None
