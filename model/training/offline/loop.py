"""The training loop of every offline method: limits, metrics, early stopping and checkpoints."""

import json
import random
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from statistics import fmean
from typing import Self

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from model.training.offline.trainable_policy import TrainablePolicy
from model.training.optimizers import ClippedAdamW

Metrics = dict[str, float]
type StateDict = dict[str, Tensor]
# Called after each step, with the state and the progress from 0 to 1.
type StepCallback = Callable[[TrainerState, float], None]
# Maps the number of steps and the last one's metrics to a reason to stop, or to "".
type StopCondition = Callable[[int, Metrics], str]

VALIDATION = "validation"
ENTROPY = "entropy"

_CURVE_POINT_COUNT = 20
_EARLY_STOPPING_PATIENCE = 4  # curve points without a lower validation loss
_CHECKPOINT_INTERVAL_SECONDS = 30


class TrainingMethod(ABC):
    trainable: TrainablePolicy
    rng: np.random.Generator  # `run_training` reseeds it before each step
    stop_reason = ""  # a method sets it to end the run after the current step

    @property
    def optimizers(self) -> list[ClippedAdamW]:
        """The optimizers of everything that it trains. A checkpoint restores nothing else."""
        return [self.trainable.optimizer]

    @abstractmethod
    def step(self, step_index: int, progress: float) -> Metrics:
        """Take one training step, and return its metrics. `progress` goes from 0 to 1."""

    def compute_validation_loss(self) -> float | None:
        """Return the loss for early stopping, or None if the method does not stop early."""
        return None


@dataclass(frozen=True)
class TrainingLimits:
    """Training ends at whichever limit is reached first, and schedules are scaled to that one."""

    max_steps: int
    max_seconds: float = inf


@dataclass
class TrainerState:
    steps: int = 0
    seconds: float = 0.0
    curve: list[Metrics] = field(default_factory=list)  # mean metrics since the previous point
    stop_reason: str = ""

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(fields["steps"], fields["seconds"], fields["curve"], fields["called_off"])

    def to_json(self) -> str:
        """Return the state in the checkpoint's format."""
        fields = {"steps": self.steps, "seconds": self.seconds, "curve": self.curve}
        return json.dumps(fields | {"called_off": self.stop_reason})

    def get_progress(self, limits: TrainingLimits) -> float:
        """Return the consumed fraction of `limits`, from 0 to 1."""
        return min(max(self.steps / limits.max_steps, self.seconds / limits.max_seconds), 1.0)

    def is_finished(self, limits: TrainingLimits) -> bool:
        return (
            self.get_progress(limits) == 1
            or bool(self.stop_reason)
            or self.points_since_best >= _EARLY_STOPPING_PATIENCE
        )

    @property
    def validation_losses(self) -> list[float]:
        return [point[VALIDATION] for point in self.curve if VALIDATION in point]

    @property
    def points_since_best(self) -> int:
        """The number of curve points after the last one with the lowest validation loss."""
        newest_first = self.validation_losses[::-1]
        return newest_first.index(min(newest_first)) if newest_first else 0


def seed_sampling(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)  # the engine draws each reply's seed from this generator


def run_training(
    method: TrainingMethod,
    limits: TrainingLimits,
    seed: int = 0,
    checkpoint: Path | None = None,
    on_step: StepCallback = lambda state, progress: None,
    stop_condition: StopCondition | None = None,
) -> TrainerState:
    """Train `method` up to `limits`, and restore the weights with the lowest validation loss.

    If the file `checkpoint` exists, training resumes from it. The caller must delete it afterwards.
    """
    state = TrainerState()
    best_weights: StateDict = {}
    if checkpoint and checkpoint.exists():
        state, best_weights = _load_checkpoint(method, checkpoint)
    pending_metrics: dict[str, list[float]] = defaultdict(list)
    last_save_time = time.monotonic()
    while not state.is_finished(limits):
        start_progress = state.get_progress(limits)
        start_time = time.monotonic()
        # Seeded per step, so that a resumed run draws the same numbers as an uninterrupted one.
        method.rng = np.random.default_rng([seed, state.steps])
        seed_sampling(int(method.rng.integers(2**63)))
        metrics = method.step(state.steps, start_progress)
        for name, value in metrics.items():
            pending_metrics[name].append(value)
        state.steps += 1
        state.stop_reason = method.stop_reason
        if stop_condition and not state.stop_reason:
            state.stop_reason = stop_condition(state.steps, metrics)
        state.seconds += time.monotonic() - start_time
        progress = state.get_progress(limits)

        is_point_due = int(_CURVE_POINT_COUNT * progress) > int(_CURVE_POINT_COUNT * start_progress)
        if is_point_due or state.stop_reason:
            point = {"step": float(state.steps)}
            point |= {name: fmean(values) for name, values in pending_metrics.items()}
            pending_metrics.clear()
            state.curve.append(point)
            if (validation_loss := method.compute_validation_loss()) is not None:
                point[VALIDATION] = validation_loss
                if state.points_since_best == 0:
                    best_weights = method.trainable.optimizer.state_dict()
        if checkpoint and time.monotonic() - last_save_time >= _CHECKPOINT_INTERVAL_SECONDS:
            _save_checkpoint(method, state, best_weights, checkpoint)
            last_save_time = time.monotonic()
        on_step(state, progress)
    if checkpoint:
        _save_checkpoint(method, state, best_weights, checkpoint)
    if best_weights:
        method.trainable.optimizer.load_state_dict(best_weights)
    return state


def _save_checkpoint(
    method: TrainingMethod, state: TrainerState, best_weights: StateDict, path: Path
) -> None:
    """Write `path` atomically. Key prefixes are `0/` for `best_weights`, `N/` for optimizer N."""
    state_dicts = [best_weights, *(optimizer.state_dict() for optimizer in method.optimizers)]
    tensors = {
        f"{index}/{name}": tensor
        for index, state_dict in enumerate(state_dicts)
        for name, tensor in state_dict.items()
    }
    temporary_path = path.with_suffix(".draft")
    save_file(tensors, temporary_path, {"record": state.to_json()})
    temporary_path.replace(path)


def _load_checkpoint(method: TrainingMethod, path: Path) -> tuple[TrainerState, StateDict]:
    """Restore the optimizers of `method` from `path`. Return the state and the best weights."""
    state_dicts: dict[int, StateDict] = defaultdict(dict)
    for key, tensor in load_file(path).items():
        prefix, _, name = key.partition("/")
        state_dicts[int(prefix)][name] = tensor.clone()
    for index, optimizer in enumerate(method.optimizers, 1):
        optimizer.load_state_dict(state_dicts[index])
    with safe_open(path, "pt") as file:
        return TrainerState.from_json(file.metadata()["record"]), state_dicts[0]
