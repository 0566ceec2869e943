"""REINFORCE with a reward for the whole reply: w_t is R - b. With BLEU as R, this is PG-BLEU.

Yu et al. 2017 use Monte Carlo rollouts here too. This uses a leave-one-out baseline instead.
"""

from model.training.offline.loop import ENTROPY, Metrics
from model.training.offline.on_policy import (
    OnPolicyMethod,
    RewardFunction,
    RolloutContext,
    compute_rloo_advantages,
    get_group_indices,
)
from model.training.offline.trainable_policy import compute_mean_nll, make_weighted_examples


class PolicyGradient(OnPolicyMethod):
    def __init__(self, context: RolloutContext, reward_function: RewardFunction) -> None:
        super().__init__(context)
        self._reward_function = reward_function

    def step(self, step_index: int, progress: float) -> Metrics:
        rollouts = self.generate_rollouts(self.sample_real_groups())
        rewards = self._reward_function(rollouts)
        advantages = compute_rloo_advantages(rewards, get_group_indices(rollouts))
        stats = self.trainable.train_step(make_weighted_examples(rollouts, advantages))
        entropy = compute_mean_nll(sequence.logprobs for sequence in stats)
        return {"reward": float(rewards.mean()), ENTROPY: entropy}
