"""SeqGAN (Yu et al. 2017). Conditioned on a history, it is adversarial dialogue (Li et al. 2017).

The papers' reward is the discriminator's probability, which saturates once it is confident. The
default here is its log-odds, which still ranks replies then, and minimizes KL(policy || data).

The paper runs Monte Carlo rollouts after every token, from a lagging copy of the policy, with no
baseline. Here the policy itself runs them after every `stride` tokens, and the advantage of those
tokens is the change in value across them. That has the same expectation, and costs less.
"""

from collections.abc import Sequence

import numpy as np

from model.training.offline.adversarial import WeightedAdversarialMethod
from model.training.offline.config import AdversarialConfig, RolloutConfig
from model.training.offline.on_policy import (
    RolloutContext,
    compute_rloo_advantages,
    get_group_indices,
)
from model.types import Floats, TokenizedExample


class SeqGan(WeightedAdversarialMethod):
    def __init__(
        self, context: RolloutContext, config: AdversarialConfig, rollout_config: RolloutConfig
    ) -> None:
        super().__init__(context, config)
        self._rollout_config = rollout_config

    def compute_weights(self, rollouts: Sequence[TokenizedExample]) -> Sequence[Floats] | Floats:
        groups = get_group_indices(rollouts)
        if self._rollout_config.rollout_count == 0:
            return compute_rloo_advantages(self._compute_rewards(rollouts), groups)
        prefix_values = self._estimate_prefix_values(rollouts)
        # Replies to one prompt have the same empty prefix, so they pool their estimates of it.
        initial_values = [values[0] for values in prefix_values]
        group_values = np.bincount(groups, initial_values) / np.bincount(groups)
        rewards = self._compute_rewards(rollouts)
        advantages = []
        for index, rollout in enumerate(rollouts):
            values = [group_values[groups[index]], *prefix_values[index][1:], rewards[index]]
            token_advantages = np.diff(values).repeat(self._rollout_config.stride)
            advantages.append(token_advantages[: len(rollout.token_ids)])
        return advantages

    def _estimate_prefix_values(self, examples: Sequence[TokenizedExample]) -> list[Floats]:
        """Return each reply's mean rollout reward after 0, `stride`, 2 * `stride`... tokens."""
        rollout_count = self._rollout_config.rollout_count
        stride = self._rollout_config.stride
        prefix_lengths = [range(0, len(example.token_ids), stride) for example in examples]
        prefixes = [
            (index, length)
            for index, lengths in enumerate(prefix_lengths)
            for length in lengths
            for _ in range(rollout_count)
        ]
        rewards = self._compute_rewards(self.trainable.complete_prefixes(examples, prefixes))
        values = rewards.reshape(-1, rollout_count).mean(1)
        offsets = np.cumsum([len(lengths) for lengths in prefix_lengths])
        return np.split(values, offsets[:-1])

    def _compute_rewards(self, examples: Sequence[TokenizedExample]) -> Floats:
        if self._rollout_config.reward_type == "log-odds":
            return self.discriminator.predict_log_odds(examples)
        return self.discriminator.predict_probabilities(examples)
