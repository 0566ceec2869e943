"""The outcome of a round for a policy that is refitted: the selector or the instruction policy."""

from collections.abc import Collection
from dataclasses import dataclass, field

from app.store.selector_data import TrainingRows
from app.store.version_parts import VersionPart
from model.evaluation.checks import Check


@dataclass(frozen=True)
class PartResult:
    summary: str
    check: Check | None = None  # None if the gate had nothing to compare
    part: VersionPart | None = None  # None if the parent's policy stays
    rows: TrainingRows = field(default_factory=TrainingRows)  # of `part`
    new_rating_ids: Collection[int] = ()  # of `part`; empty if it only removes data
