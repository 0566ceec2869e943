"""Actor-critic for sequences (Bahdanau et al. 2017): w_t is the return minus the critic's value.

The paper's critic reads the real reply and values every possible token, with a target network for
stability. This one values only the sampled prefixes, so it needs no real reply, and uses GAE
(Schulman et al. 2016), so it needs no target network.
"""

import numpy as np
import torch
from torch.nn.functional import mse_loss

from model.rewards.discriminator import Discriminator
from model.training.advantages import compute_gae
from model.training.offline.loop import ENTROPY, Metrics
from model.training.offline.on_policy import OnPolicyMethod, RewardFunction, RolloutContext
from model.training.offline.trainable_policy import compute_mean_nll, make_weighted_examples
from model.training.optimizers import ClippedAdamW

_CRITIC_LEARNING_RATE = 2e-3
_CRITIC_WARMUP_RATIO = 0.1  # the initial fraction of the run in which only the critic is trained
_GAE_LAMBDA = 0.9  # 1 is unbiased with any critic; 0 has the lowest variance with an exact one


class ActorCritic(OnPolicyMethod):
    def __init__(self, context: RolloutContext, reward_function: RewardFunction) -> None:
        super().__init__(context)
        self._reward_function = reward_function
        self.critic = Discriminator.for_policy(self.trainable.policy, "hierarchical")
        self._optimizer = ClippedAdamW(self.critic.trainable_parameters, _CRITIC_LEARNING_RATE)

    @property
    def optimizers(self) -> list[ClippedAdamW]:
        return [*super().optimizers, self._optimizer]

    def step(self, step_index: int, progress: float) -> Metrics:
        rollouts = self.generate_rollouts(self.sample_real_batch(self.context.batch_size))
        rewards = self._reward_function(rollouts)
        prefix_counts = [len(rollout.token_ids) + 1 for rollout in rollouts]
        prefix_values = self.critic(rollouts, every_prefix=True).split(prefix_counts)
        # The value before each token, [tokens] per reply. That of the whole reply is its reward.
        reply_values = [values[:-1] for values in prefix_values]
        advantages = [
            compute_gae(values.detach().cpu().numpy(), reward, _GAE_LAMBDA)
            for values, reward in zip(reply_values, rewards, strict=True)
        ]
        all_values = torch.cat(reply_values)
        returns = all_values.detach() + torch.from_numpy(np.concatenate(advantages)).to(all_values)
        critic_loss = self._optimizer.minimize(mse_loss(all_values, returns))
        metrics = {"reward": float(rewards.mean()), "critic's loss": critic_loss}
        if progress >= _CRITIC_WARMUP_RATIO:
            stats = self.trainable.train_step(make_weighted_examples(rollouts, advantages))
            metrics[ENTROPY] = compute_mean_nll(sequence.logprobs for sequence in stats)
        return metrics
