"""Estimates how often each rater's thumb is the opposite of the truth, by EM over rater types."""

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from model.training.online.selector_data import Batch

# Honest, random and inverted raters.
_FLIP_RATES = np.array([0.1, 0.5, 0.9])
_PRIOR_RATER_COUNTS = np.array([4.0, 0.5, 0.5])
_EM_STEPS = 20


def estimate_flip_rates(batch: Batch, correct_probs: Tensor) -> Tensor:
    """Return a flip rate per observation, given the model's P(correct) of each.

    It is judged on the rater's other ratings, so that a surprising rating keeps its weight.
    """
    rater_indexes: dict[str | int, int] = {}
    raters = [rater_indexes.setdefault(o.rater, len(rater_indexes)) for o in batch.observations]
    # [observation, rater type]
    agreements = (batch.scores * (2 * correct_probs - 1)).numpy()[:, None] * (1 - 2 * _FLIP_RATES)
    log_likelihoods = batch.weights.numpy()[:, None] * np.log1p(agreements)
    rater_log_likelihoods = np.zeros((len(rater_indexes), len(_FLIP_RATES)))
    np.add.at(rater_log_likelihoods, raters, log_likelihoods)
    # One rating can't tell a bad rater from a bad model, so raters count by their other ratings.
    rater_weights = 1 - 1 / np.bincount(raters)
    type_counts = _PRIOR_RATER_COUNTS
    for _ in range(_EM_STEPS):
        posterior = softmax(rater_log_likelihoods + np.log(type_counts), 1)
        type_counts = _PRIOR_RATER_COUNTS + rater_weights @ posterior
    posterior = softmax(rater_log_likelihoods[raters] - log_likelihoods + np.log(type_counts), 1)
    return torch.tensor(posterior @ _FLIP_RATES, dtype=torch.float32)
