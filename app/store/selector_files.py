"""The files of the selector and the instruction policy in a version's artifact."""

lazy import numpy as np
lazy from safetensors.numpy import load, save

from app.store.artifacts import SELECTOR_FILE, SELECTOR_ROWS_FILE, ArtifactStore
from app.store.selector_data import TrainingRows
from app.store.tables import Version
from app.store.version_parts import RefittedPolicy


def serialize_selector(weights: bytes, rows: TrainingRows) -> dict[str, bytes]:
    """Return the files of a selector with `weights` that was fitted on `rows`, by name."""
    return {SELECTOR_FILE: weights, SELECTOR_ROWS_FILE: serialize_rows(rows)}


def serialize_rows(rows: TrainingRows) -> bytes:
    tensors = {
        "rating_ids": np.array(sorted(rows.rating_ids), np.int64),
        "reply_numbers": np.array(sorted(rows.reply_numbers), np.int64),
    }
    return save(tensors)


def read_training_rows(
    artifacts: ArtifactStore, version: Version | None, policy: RefittedPolicy
) -> TrainingRows:
    """Return the rows that `policy` in `version` was fitted on: none if it is untrained."""
    if version is None or policy.rows_file not in version.checksums:
        return TrainingRows()
    tensors = load(artifacts.read_file(version, policy.rows_file))
    return TrainingRows(
        frozenset(tensors["rating_ids"].tolist()), frozenset(tensors["reply_numbers"].tolist())
    )
