"""MaliGAN (Che et al. 2017): w is r / sum(r) - b, with r = D / (1 - D).

With a perfect discriminator, that is maximum likelihood by importance sampling. The paper raises b
from 0 to the mean weight, and may start samples from a real prefix. Here b is always that mean, and
the sum is over the replies to one prompt. With `GROUP_SIZE` = 4 replies, the expected step is
shorter and slightly rotated: the estimate is exact only for large groups, as in plain sequences.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from model.training.offline.adversarial import WeightedAdversarialMethod
from model.training.offline.on_policy import get_group_indices
from model.types import Floats, TokenizedExample


class MaliGan(WeightedAdversarialMethod):
    def compute_weights(self, rollouts: Sequence[TokenizedExample]) -> Floats:
        log_odds = self.discriminator.predict_log_odds(rollouts)
        groups = get_group_indices(rollouts)
        weights = np.empty(len(rollouts))
        for group in np.unique(groups):
            is_member = groups == group
            # Scaled by the group's size, so that a sample weighs as much as a teacher-forced reply.
            weights[is_member] = is_member.sum() * softmax(log_odds[is_member]) - 1
        return weights
