"""The result of an offline job, and the error that ends one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from app.serving.loader import LoadedVersion
from model.nn.lora import LoraAdapter
from model.policies.episodes import GenerationRequest
from model.policies.policy import Policy


class TrainingError(Exception):
    """The job's options or data are invalid. The message is shown to the operator as it is."""


@dataclass(frozen=True)
class TrainingOutput:
    """A trained model, to be stored as an anchor: the reference policy of later rounds."""

    method: str
    policy: Policy
    adapter: LoraAdapter | None  # None for a custom model, whose weights are in `policy`
    # The unchanged anchor that training started from, which the gate compares against.
    start_version: LoadedVersion | None = None
    measures: Mapping[str, object] = field(default_factory=dict)
    extra_files: Mapping[str, bytes] = field(default_factory=dict)
    eval_requests: Sequence[GenerationRequest] = ()  # held-out prompts for the gate
    # If true, it imitates the operator's data, so differing from `start_version` is expected.
    is_supervised: bool = False
    # An anchor whose descendants' adapters also fit `policy`. The live one is carried over.
    replaced_anchor: int | None = None
    training_config: dict[str, Any] | None = None
    seed: int | None = None
