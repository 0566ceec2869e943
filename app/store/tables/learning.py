"""The tables of versions, deployments and training rounds."""

from datetime import datetime
from typing import Any, Literal

from sqlalchemy import (
    JSON,
    BigInteger,
    ForeignKey,
    Text,
    exists,
    func,
    select,
    true,
)
from sqlalchemy.orm import Mapped, column_property, mapped_column

from app.store.columns import PackedArray, get_current_time
from app.store.tables.base import Table
from app.store.tables.log import Rating, Reply

RoundState = Literal["queued", "running", "done", "failed"]
RoundOutcome = Literal["promoted", "canary", "held", "rejected", "skipped"]
RoundTrigger = Literal["timer", "request", "rebuild"]
ChangeAction = Literal["promoted", "canary", "withdrawn", "rolled_back"]
DeploymentKind = Literal["pretrained", "custom"]
# kept: until pruned. pinned: never pruned. tainted: to be retired. retired: files deleted.
VersionState = Literal["kept", "pinned", "tainted", "retired"]
TaintReason = Literal["erasure", "block", "refusal", "unreviewed", "undo"]
# reviewed: approved, or by a trusted author. unreviewed: by the only user.
# revoked: refused, or still unreviewed when a second user appeared.
CorrectionStatus = Literal["reviewed", "unreviewed", "revoked"]
VoteChoice = Literal["first", "second", "tie"]


def _build_high_water_column(key: Mapped[int]) -> Mapped[int]:
    max_id = select(func.coalesce(func.max(key), 0)).scalar_subquery()
    return mapped_column(BigInteger, default=max_id, server_default="0")


class Deployment(Table):
    """The served versions of one pretrained model, or of the custom models.

    An adapter is never applied to another base. Custom models store all their weights in their
    anchor version, so they share one deployment.
    """

    __tablename__ = "deployments"

    base: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[DeploymentKind] = mapped_column(
        Text, default="pretrained", server_default="pretrained"
    )
    # One kind is active at a time. Among pretrained deployments, RAPPORT_MODEL selects one.
    is_active: Mapped[bool] = mapped_column(default=True, server_default=true())
    model: Mapped[str]
    revision: Mapped[str]
    template_hash: Mapped[str]
    live_version: Mapped[int] = mapped_column(default=0)
    live_since: Mapped[datetime] = mapped_column(default=get_current_time)
    # The baseline and target of an automatic rollback. None after a manual promotion.
    fallback_version: Mapped[int | None]
    canary_version: Mapped[int | None]
    canary_since: Mapped[datetime | None]
    paused: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[datetime] = mapped_column(default=get_current_time)
    # The number of taint events, and the last round that had started before the latest one.
    taint_count: Mapped[int] = mapped_column(default=0, server_default="0")
    last_round_before_taint: Mapped[int] = mapped_column(default=0, server_default="0")

    @property
    def is_custom(self) -> bool:
        return self.kind == "custom"


class DeploymentChange(Table):
    """An entry in the audit log of a deployment."""

    __tablename__ = "changes"

    id: Mapped[int] = mapped_column(primary_key=True)
    base: Mapped[str] = mapped_column(ForeignKey("deployments.base"))
    action: Mapped[ChangeAction] = mapped_column(Text)
    version: Mapped[int]
    reason: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=get_current_time)


class Version(Table):
    """An immutable training result. Version 0, the base model itself, has no row."""

    __tablename__ = "versions"
    __table_args__ = ({"sqlite_autoincrement": True},)

    number: Mapped[int] = mapped_column(primary_key=True)
    base: Mapped[str] = mapped_column(ForeignKey("deployments.base"))
    parent: Mapped[int]
    anchor: Mapped[int]
    state: Mapped[VersionState] = mapped_column(Text, default="kept", server_default="pinned")
    artifact: Mapped[str]  # empty once a retired version's files are deleted
    checksums: Mapped[dict[str, str]] = mapped_column(JSON)
    rating_ids: Mapped[list[int]] = mapped_column(PackedArray("<i8"), deferred=True)
    measures: Mapped[dict[str, Any]] = mapped_column(JSON)
    # The hyperparameters and seed of its training run. None if they were not recorded.
    training_config: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    seed: Mapped[int | None] = mapped_column(BigInteger)
    created_at: Mapped[datetime] = mapped_column(default=get_current_time)
    # High-water marks at insertion: it can't have learned from a row with a higher id.
    last_reply_number: Mapped[int] = _build_high_water_column(Reply.number)
    last_rating_id: Mapped[int] = _build_high_water_column(Rating.id)
    taint_reason: Mapped[TaintReason | None] = mapped_column(Text)
    is_custom: Mapped[bool] = column_property(
        exists()
        .where(Deployment.base == base, Deployment.kind == "custom")
        .correlate_except(Deployment)
    )


class LearnedCorrection(Table):
    """A correction that a version trained on. The row outlives the rating."""

    __tablename__ = "learned_corrections"

    rating_id: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    version: Mapped[int] = mapped_column(ForeignKey("versions.number"), primary_key=True)
    status: Mapped[CorrectionStatus] = mapped_column(Text, index=True)


_MIN_PROGRESS_FOR_ESTIMATE = 0.05  # lower values mark the stages whose duration is not estimated


class Round(Table):
    __tablename__ = "rounds"

    id: Mapped[int] = mapped_column(primary_key=True)
    trigger: Mapped[RoundTrigger] = mapped_column(Text)
    state: Mapped[RoundState] = mapped_column(Text, default="queued", index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    holder: Mapped[str | None]  # the worker that made the latest attempt
    leased_until: Mapped[datetime | None]
    stage: Mapped[str | None]  # its current phase, while it runs
    progress: Mapped[float | None]  # from 0 to 1, while it runs
    outcome: Mapped[RoundOutcome | None] = mapped_column(Text)
    reason: Mapped[str | None]
    version: Mapped[int | None] = mapped_column(ForeignKey("versions.number"))
    checks: Mapped[list[dict[str, Any]]] = mapped_column(JSON, default=list)  # the gate's results
    # The metrics of each optimizer step.
    steps: Mapped[list[dict[str, Any]]] = mapped_column(JSON, default=list, server_default="[]")
    created_at: Mapped[datetime] = mapped_column(default=get_current_time)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    @property
    def seconds_left(self) -> int | None:
        """The estimate that `progress`, a fraction of the total time, implies."""
        if not (self.started_at and self.progress) or self.progress < _MIN_PROGRESS_FOR_ESTIMATE:
            return None
        elapsed_seconds = max((get_current_time() - self.started_at).total_seconds(), 0)
        return round(elapsed_seconds * (1 - self.progress) / self.progress)


class Comparison(Table):
    """Two versions' replies to one prompt, in the order shown, and the operator's blind vote."""

    __tablename__ = "comparisons"

    id: Mapped[int] = mapped_column(primary_key=True)
    base: Mapped[str]
    first_version: Mapped[int]
    second_version: Mapped[int]
    choice: Mapped[VoteChoice | None] = mapped_column(Text)
    created_at: Mapped[datetime] = mapped_column(default=get_current_time)
