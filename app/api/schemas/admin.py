"""Request and response bodies of the status, round and version routes."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from app.api.schemas.common import MAX_INT32, RequestBody
from app.store.tables import ChangeAction, RoundOutcome, RoundState, RoundTrigger, VersionState


class RoundIn(RequestBody):
    rebuild: bool = False


class RollbackIn(RequestBody):
    expected_live_version: int | None = Field(default=None, ge=0, le=MAX_INT32)


class CheckOut(BaseModel):
    name: str
    passed: bool
    detail: str


class RoundOut(BaseModel, from_attributes=True):
    id: int
    trigger: RoundTrigger
    state: RoundState
    stage: str | None
    progress: float | None
    seconds_left: int | None
    outcome: RoundOutcome | None
    reason: str | None
    version: int | None
    checks: list[CheckOut]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class TrainingStepOut(BaseModel, json_schema_serialization_defaults_required=True):
    """One optimizer step. A metric is null if the step did not measure it, or it is not finite."""

    step: int | None = None
    kl: float | None = None
    entropy: float | None = None
    clip_fraction: float | None = None
    mean_reward: float | None = None


class RoundDetail(RoundOut):
    steps: list[TrainingStepOut]


class RoundList(BaseModel):
    data: list[RoundOut]


class VersionOut(BaseModel, from_attributes=True, json_schema_serialization_defaults_required=True):
    number: int
    parent: int | None = None
    anchor: int = 0
    live: bool = False
    state: VersionState = "pinned"
    measures: dict[str, Any] = {}
    training_config: dict[str, Any] | None = None  # None for a version that recorded none
    seed: int | None = None
    created_at: datetime


class VersionList(BaseModel):
    data: list[VersionOut]


class ChangeOut(BaseModel, from_attributes=True):
    action: ChangeAction
    version: int
    reason: str
    created_at: datetime


class ChangeList(BaseModel):
    data: list[ChangeOut]


class LiveOut(BaseModel):
    live_version: int


class StatusOut(LiveOut):
    deployed_version: int = Field(
        description="The stored live version, which a rollback replaces. It differs from "
        "`live_version` while it fails to load."
    )
    canary_version: int | None
    paused: bool
    model: str
    replies: int
    ratings: int
    new_ratings: int
    pending_corrections: int
    open_handoffs: int = Field(description="Those that wait for a person's reply.")
    replies_running: int
    replies_waiting: int
    learning: str
    failing_cases: list[str]
    last_round: RoundOut | None
    last_change: ChangeOut | None
    problem: str | None
