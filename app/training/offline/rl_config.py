"""The options of the RL commands, and their defaults for each method and kind of model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import sqrt
from typing import Any

from model.policies.policy import Policy
from model.policies.seq2seq.architecture import Architecture
from model.policies.seq2seq.network import Seq2Seq
from model.training.offline.collapse_guard import DEFAULT_MIN_ENTROPY_RATIO
from model.training.offline.config import AdversarialConfig, RolloutConfig, SelfPlayConfig


@dataclass(frozen=True)
class RlDefaults:
    learning_rate: float
    batch_size: int
    # A pretrained model's replies are longer than most data's, and should not be truncated.
    min_token_limit: int
    max_validation_examples: int
    collapse_check_interval: int  # in steps


DEFAULTS_BY_KIND = {
    "transformer": RlDefaults(
        2e-4,
        batch_size=16,
        min_token_limit=96,
        max_validation_examples=32,
        collapse_check_interval=8,
    ),
    "seq2seq": RlDefaults(
        2e-4,
        batch_size=64,
        min_token_limit=0,
        max_validation_examples=512,
        collapse_check_interval=3,
    ),
}
# SeqGAN on a seq2seq model, whose samples after MLE the discriminator can hardly tell from real
# ones. A pretrained model's replies differ from the data, so it uses `AdversarialConfig` as it is.
_SEQ2SEQ_SEQGAN_CONFIG = AdversarialConfig(
    discriminator_steps=0.02, discriminator_warmup_ratio=0.7, shuffled_negative_ratio=0.75
)
# It gains by narrowing, and the guard checks it often and on many samples, so half the margin does.
_SEQ2SEQ_SEQGAN_MIN_ENTROPY_RATIO = 0.75


@dataclass(frozen=True)
class RlConfig:
    """The options of an RL command. None selects the default for the data or the model."""

    method: str  # the command's name
    start_version: int | None
    max_steps: int
    max_minutes: float
    learning_rate: float | None
    batch_size: int | None
    max_tokens: int | None
    seed: int
    min_entropy_ratio: float | None = None  # 0 disables the `CollapseGuard`
    # Each method reads only some of the following.
    reward: str = "bleu"  # or FILE.py:NAME
    bleu_order: int = 3
    # Fields of `AdversarialConfig`.
    adversarial_overrides: Mapping[str, Any] = field(default_factory=dict)
    rollout: RolloutConfig = field(default_factory=RolloutConfig)
    self_play: SelfPlayConfig = field(default_factory=SelfPlayConfig)
    dull_replies_file: str | None = None
    use_learned_reward: bool = False


@dataclass(frozen=True)
class ResolvedOptions:
    """The values of the options whose defaults depend on the method and the model."""

    learning_rate: float
    batch_size: int
    min_entropy_ratio: float
    adversarial: AdversarialConfig


def resolve_options(config: RlConfig, policy: Policy) -> ResolvedOptions:
    defaults = DEFAULTS_BY_KIND[policy.kind]
    learning_rate = defaults.learning_rate
    adversarial_config = AdversarialConfig()
    default_entropy_ratio = DEFAULT_MIN_ENTROPY_RATIO
    if config.method == "seqgan" and isinstance(policy.network, Seq2Seq):
        adversarial_config = _SEQ2SEQ_SEQGAN_CONFIG
        default_entropy_ratio = _SEQ2SEQ_SEQGAN_MIN_ENTROPY_RATIO
        # An Adam step changes a narrow layer's output less, and most of the run is warmup.
        learning_rate *= sqrt(max(Architecture.hidden / policy.network.architecture.hidden, 1))
    adversarial_config = replace(adversarial_config, **config.adversarial_overrides)
    min_entropy_ratio = config.min_entropy_ratio
    if min_entropy_ratio is None:
        # The operator's own reward or entropy limit may call for a narrower policy.
        is_overridden = config.reward != "bleu" or adversarial_config.min_entropy > 0
        min_entropy_ratio = 0 if is_overridden else default_entropy_ratio
    return ResolvedOptions(
        config.learning_rate or learning_rate,
        config.batch_size or defaults.batch_size,
        min_entropy_ratio,
        adversarial_config,
    )
