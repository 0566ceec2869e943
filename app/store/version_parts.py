"""A version has one part per policy. A new version carries forward the part that is unchanged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from app.store.artifacts import (
    GENERATOR_FILES,
    INSTRUCTION_POLICY_FILE,
    INSTRUCTION_ROWS_FILE,
    SELECTOR_FILE,
    SELECTOR_ROWS_FILE,
    ArtifactStore,
)
from app.store.tables import Version

SELECTOR_CONFIG_KEY = "selector"  # in `Version.training_config`

_KL_MEASURES = ("drift", "drift_budget")


@dataclass(frozen=True)
class RefittedPolicy:
    """A policy that each round fits from its untrained weights, and that any generator can use."""

    config_key: str  # in `Version.training_config`
    weights_file: str
    rows_file: str  # the ids of the rows that it was fitted on


SELECTOR = RefittedPolicy(SELECTOR_CONFIG_KEY, SELECTOR_FILE, SELECTOR_ROWS_FILE)
INSTRUCTIONS = RefittedPolicy("instructions", INSTRUCTION_POLICY_FILE, INSTRUCTION_ROWS_FILE)
REFITTED_POLICIES = (SELECTOR, INSTRUCTIONS)


@dataclass(frozen=True)
class VersionPart:
    """One policy's files and metadata. The default instance is an untrained policy."""

    files: Mapping[str, bytes] = field(default_factory=dict)
    training_config: Mapping[str, Any] = field(default_factory=dict)
    measures: Mapping[str, Any] = field(default_factory=dict)
    rating_ids: Sequence[int] = ()  # the generator's; a refitted policy's are in its `rows_file`


def read_generator_part(artifacts: ArtifactStore, version: Version | None) -> VersionPart:
    """Return the adapter of `version`, whose `rating_ids` must be loaded, for a child of it."""
    if version is None:
        return VersionPart()
    files = _read_files(artifacts, version, GENERATOR_FILES)
    if version.number == version.anchor:  # its metadata describes an offline job
        return VersionPart(files)
    training_config = dict(version.training_config or {})
    for policy in REFITTED_POLICIES:
        training_config.pop(policy.config_key, None)
    measures = {name: version.measures[name] for name in _KL_MEASURES if name in version.measures}
    return VersionPart(files, training_config, measures, version.rating_ids)


def read_refitted_part(
    artifacts: ArtifactStore, version: Version | None, policy: RefittedPolicy
) -> VersionPart:
    if version is None:
        return VersionPart()
    training_config = {
        key: value
        for key, value in (version.training_config or {}).items()
        if key == policy.config_key
    }
    files = _read_files(artifacts, version, (policy.weights_file, policy.rows_file))
    return VersionPart(files, training_config)


def write_version(
    artifacts: ArtifactStore,
    generator: VersionPart,
    refitted_parts: Sequence[VersionPart],
    *,
    base: str,
    parent: int,
    anchor: int,
) -> Version:
    """Write all parts as one artifact, and return a row for it that is not yet inserted."""
    files: dict[str, bytes] = {}
    measures: dict[str, Any] = {}
    training_config: dict[str, Any] = {}
    for part in (generator, *refitted_parts):
        files |= part.files
        measures |= part.measures
        training_config |= part.training_config
    artifact_key, checksums = artifacts.write_artifact(files)
    return Version(
        base=base,
        parent=parent,
        anchor=anchor,
        artifact=artifact_key,
        checksums=checksums,
        rating_ids=list(generator.rating_ids),
        measures=measures,
        training_config=training_config or None,
    )


def _read_files(
    artifacts: ArtifactStore, version: Version, names: Sequence[str]
) -> dict[str, bytes]:
    return {name: artifacts.read_file(version, name) for name in names if name in version.checksums}
