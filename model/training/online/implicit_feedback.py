"""Implicit feedback as a weak reward: a reply that drew a frustration signal gets advantage -1.

The reward model and the gate never see it. All of it is negative, so it would bias them.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from model.rewards.preference.raters import compute_trust_weights
from model.training.advantages import AdvantageSample
from model.training.online.data import ImplicitNegative
from model.training.trainer import LoraTrainer


def train_on_implicit_feedback(
    trainer: LoraTrainer, negatives: Sequence[ImplicitNegative], rater_trust: Mapping[str, float]
) -> None:
    """Train one epoch on `negatives`. The baseline is 0, the reward of a reply with no signal."""
    raters = [negative.rater for negative in negatives]
    trust_weights = compute_trust_weights(raters, [1.0] * len(negatives), rater_trust)
    samples = []
    for negative, trust_weight in zip(negatives, trust_weights.tolist(), strict=True):
        ones = np.ones(len(negative.episode.token_ids))
        weight = trust_weight * negative.weight
        samples.append(AdvantageSample(negative.episode, -ones, ones, weight, reward=-1.0))
    trainer.train_epoch(samples, trainer.config.implicit_feedback_lr_scale)
