"""The configuration of a round of the generator, and the random streams of its seed."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from enum import IntEnum
from time import monotonic
from typing import Any

import numpy as np

from model.config import (
    DEFAULT_GATE_CONFIG,
    DEFAULT_REWARD_MODEL_CONFIG,
    DEFAULT_TRAINING_CONFIG,
    BaselineName,
    GateConfig,
    RewardModelConfig,
    TrainingConfig,
)
from model.evaluation.gate_case import GateCase
from model.policies.greedy_cache import GreedyReplyCache
from model.rewards.toxicity import ToxicityClassifier
from model.text.encoder import SentenceEncoder
from model.training.online.policy_gradient import ExtraReward
from model.types import SamplingParams


class RandomStream(IntEnum):
    """The independent generators that a round derives from its seed."""

    SPLIT = 0
    TRAINING = 1
    EVALUATION = 2


def generate_seed() -> int:
    return int(np.random.default_rng().integers(2**31))


@dataclass(frozen=True)
class RoundConfig:
    """The settings, hyperparameters and callbacks of one round."""

    sampling: SamplingParams  # for evaluation prompts that are not from the traffic
    baseline: BaselineName
    max_kl: float  # upper limit of the KL budget
    cases: Sequence[GateCase] = ()
    rejection_count: int = 0  # consecutive rejected rounds just before this one
    is_rebuild: bool = False
    extra_reward: ExtraReward | None = None
    toxicity_classifier: ToxicityClassifier | None = None
    relevance_encoder: SentenceEncoder | None = None
    # The reference policy's replies under the dataset's system prompt. None caches for one round.
    ref_cache: GreedyReplyCache | None = None
    start_time: float = field(default_factory=monotonic)  # progress is relative to it
    report_progress: Callable[[str, float], None] = lambda stage, progress: None
    seed: int = field(default_factory=generate_seed)  # determines every random choice
    training: TrainingConfig = DEFAULT_TRAINING_CONFIG
    reward_model: RewardModelConfig = DEFAULT_REWARD_MODEL_CONFIG
    gate: GateConfig = DEFAULT_GATE_CONFIG

    def create_rng(self, stream: RandomStream) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream])

    def to_dict(self) -> dict[str, Any]:
        """Return the seed, the settings and the hyperparameters as JSON-serializable values."""
        return {
            "seed": self.seed,
            "sampling": asdict(self.sampling),
            "baseline": self.baseline,
            "max_kl": self.max_kl,
            "rejection_count": self.rejection_count,
            "is_rebuild": self.is_rebuild,
            "training": asdict(self.training),
            "reward_model": asdict(self.reward_model),
            "gate": asdict(self.gate),
        }
