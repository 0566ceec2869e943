"""REGS (Li et al. 2017): a reward for every generation step, from a discriminator of prefixes.

The paper trains it on one random prefix of each reply, and learns a baseline. Here one pass scores
all prefixes, and a token's baseline is the log-odds before it. The difference then estimates
log(P_data(x_t) / P_policy(x_t)).
"""

from collections.abc import Sequence

import numpy as np

from model.training.offline.adversarial import WeightedAdversarialMethod
from model.types import Floats, TokenizedExample


class Regs(WeightedAdversarialMethod):
    scores_every_prefix = True

    def compute_weights(self, rollouts: Sequence[TokenizedExample]) -> list[Floats]:
        prefix_log_odds = self.discriminator.predict_prefix_log_odds(rollouts)
        return [np.diff(log_odds) for log_odds in prefix_log_odds]
