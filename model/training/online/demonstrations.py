"""SFT on imported dialogues: w_t is constant.

Each is trained on once and with the KL penalty, so a round learns their style within its KL budget
and does not memorize them.
"""

from collections.abc import Sequence
from itertools import batched

from model.loss import LossInput, compute_kl_per_reply, make_constant_weights
from model.policies.episodes import Episode
from model.training.trainer import LoraTrainer


def train_on_demonstrations(trainer: LoraTrainer, demonstrations: Sequence[Episode]) -> None:
    """Train one epoch on `demonstrations`, in random order."""
    config = trainer.config
    weight_function = make_constant_weights(config.demonstration_weight)
    order = trainer.rng.permutation(len(demonstrations)).tolist()
    for indices in batched(order, config.demonstration_batch_size, strict=False):
        inputs = [
            LossInput(demonstrations[index].example, weight_function, kl_coef=trainer.kl_coef)
            for index in indices
        ]
        stats = trainer.train_step(inputs, config.demonstration_lr_scale)
        trainer.update_kl_estimate(compute_kl_per_reply(stats), len(inputs))
