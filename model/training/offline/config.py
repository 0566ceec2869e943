"""Hyperparameters of the offline RL methods. The CLI imports this module, so it needs no torch."""

from dataclasses import dataclass
from typing import Literal

from model.config import EncoderType

# The weight of a real reply in a policy step: not used, 1, or the discriminator's probability.
TeacherForcing = Literal["none", "one", "score"]
RewardType = Literal["log-odds", "probability"]


@dataclass(frozen=True)
class AdversarialConfig:
    encoder_type: EncoderType = "cnn"
    discriminator_learning_rate: float = 2e-3
    # Per policy step. If the discriminator lags, the policy collapses onto what it scores highest.
    discriminator_steps: float = 1
    # The initial fraction of the run in which only the discriminator is trained.
    discriminator_warmup_ratio: float = 0.3
    # Training stops below this entropy, in nats per token.
    min_entropy: float = 0.0
    # The fraction of the discriminator's negatives that are real replies with shuffled tokens.
    shuffled_negative_ratio: float = 0.0
    teacher_forcing: TeacherForcing = "none"
    teacher_forcing_ratio: float = 0.25  # real replies per sampled reply


@dataclass(frozen=True)
class RolloutConfig:
    rollout_count: int = 1  # per prefix; with 0, every token gets the whole reply's reward
    stride: int = 5  # tokens between prefixes
    reward_type: RewardType = "log-odds"


@dataclass(frozen=True)
class SelfPlayConfig:
    max_turns: int = 5  # reached at the end of the run
    discount: float = 0.5  # per turn
    temperature: float = 0.5
    kl_coef: float = 0.08
    teacher_forcing_ratio: float = 0.25  # real replies per sampled reply
