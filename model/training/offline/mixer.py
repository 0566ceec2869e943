"""MIXER (Ranzato et al. 2016): likelihood on a real reply's prefix, and REINFORCE on the rest.

The paper shortens the prefix by a few tokens every few epochs, and learns a baseline. Here the
prefix's fraction falls linearly, and the baseline is the mean of the prefix's other completions.
"""

import numpy as np

from model.training.offline.loop import ENTROPY, Metrics
from model.training.offline.on_policy import (
    GROUP_SIZE,
    OnPolicyMethod,
    RewardFunction,
    RolloutContext,
    compute_rloo_advantages,
)
from model.training.offline.trainable_policy import compute_mean_nll, make_weighted_examples

_ANNEALING_RATIO = 0.75  # the progress at which the prefix becomes empty


class Mixer(OnPolicyMethod):
    def __init__(self, context: RolloutContext, reward_function: RewardFunction) -> None:
        super().__init__(context)
        self._reward_function = reward_function

    def step(self, step_index: int, progress: float) -> Metrics:
        real_examples = self.sample_real_groups()
        prefix_fraction = max(0, 1 - progress / _ANNEALING_RATIO)
        # At least the last token is sampled.
        prefix_lengths = [
            int(prefix_fraction * (min(len(example.token_ids), self.trainable.max_tokens) - 1))
            for example in real_examples
        ]
        rollouts = self.trainable.complete_prefixes(real_examples, list(enumerate(prefix_lengths)))
        rewards = self._reward_function(rollouts)
        advantages = compute_rloo_advantages(rewards, np.arange(len(rollouts)) // GROUP_SIZE)
        weights = [
            np.where(np.arange(len(rollout.token_ids)) < length, 1, advantage)
            for rollout, length, advantage in zip(rollouts, prefix_lengths, advantages, strict=True)
        ]
        stats = self.trainable.train_step(make_weighted_examples(rollouts, weights))
        entropy = compute_mean_nll(
            sequence.logprobs[length:]
            for sequence, length in zip(stats, prefix_lengths, strict=True)
        )
        return {"reward": float(rewards.mean()), ENTROPY: entropy, "imitated": prefix_fraction}
