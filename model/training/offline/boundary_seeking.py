"""Boundary-seeking GAN (Hjelm et al. 2018): moves replies to the discriminator's boundary.

The paper's weights for discrete data equal MaliGAN's. So this minimizes its objective for
continuous data, the squared log-odds, by policy gradient.
"""

from collections.abc import Sequence

from model.training.offline.adversarial import WeightedAdversarialMethod
from model.training.offline.on_policy import compute_rloo_advantages, get_group_indices
from model.types import Floats, TokenizedExample


class BoundarySeeking(WeightedAdversarialMethod):
    def compute_weights(self, rollouts: Sequence[TokenizedExample]) -> Floats:
        log_odds = self.discriminator.predict_log_odds(rollouts)
        rewards = -(log_odds**2) / 2
        return compute_rloo_advantages(rewards, get_group_indices(rollouts))
