"""Estimators of the difference in mean score between two versions, with confidence intervals."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax, stdtr

from model.evaluation.intervals import compute_t_interval
from model.types import Floats

_MAX_DIFFERENCE = 2.0  # scores run from -1 to 1


@dataclass(frozen=True)
class MeanDifference:
    """The new version's mean score minus the old version's."""

    value: float
    standard_error: float
    effective_sample_size: float

    @property
    def _degrees_of_freedom(self) -> float:
        return max(self.effective_sample_size - 1, 1)

    @property
    def confidence_interval(self) -> tuple[float, float]:
        """The 95% Student's t interval, clipped to the possible range."""
        interval = compute_t_interval(self.value, self.standard_error, self._degrees_of_freedom)
        return max(interval.low, -_MAX_DIFFERENCE), min(interval.high, _MAX_DIFFERENCE)

    @property
    def probability_negative(self) -> float:
        """The probability that the true difference is below 0, under a flat prior."""
        t_statistic = self.value / max(self.standard_error, 1e-9)
        return float(stdtr(self._degrees_of_freedom, -t_statistic))

    def __str__(self) -> str:
        low, high = self.confidence_interval
        return f"{self.value:+.2f} (95% interval {low:+.2f} to {high:+.2f})"


def estimate_off_policy_difference(
    scores: Floats, weights: Floats, new_log_ratios: Floats, old_log_ratios: Floats
) -> MeanDifference:
    """Return the difference by self-normalized importance sampling. All arrays are [ratings].

    A log-ratio is a reply's log-probability under one version minus its logged log-probability.
    """
    new_weights = softmax(new_log_ratios + np.log(weights))
    old_weights = softmax(old_log_ratios + np.log(weights))
    contrast = new_weights - old_weights
    # The variance of the weighted residuals would vanish when one reply has all the weight.
    standard_error = np.sqrt(_estimate_variance(scores, weights) * np.square(contrast).sum())
    sample_size = min(map(_compute_effective_sample_size, (new_weights, old_weights)))
    return MeanDifference(float(contrast @ scores), float(standard_error), sample_size)


def estimate_paired_difference(new_scores: Floats, old_scores: Floats) -> MeanDifference:
    """Return the difference from both versions' scores on the same prompts, each [prompts]."""
    differences = new_scores - old_scores
    count = len(differences)
    standard_error = np.sqrt(_estimate_variance(differences, np.ones(count)) / count)
    return MeanDifference(float(differences.mean()), float(standard_error), count)


def estimate_unpaired_difference(scores: Floats, weights: Floats, is_new: Floats) -> MeanDifference:
    """Return the difference from ratings of each version's own replies. All arrays are [ratings].

    `is_new` is 1 for the new version and 0 for the old one. Both need a positive total weight.
    """
    new_weights = weights * is_new
    old_weights = weights * (1 - is_new)
    # Weights are frequencies: a rating with weight 0.5 counts as half an observation.
    new_count = new_weights.sum()
    old_count = old_weights.sum()
    difference = (new_weights / new_count - old_weights / old_count) @ scores
    standard_error = np.sqrt(_estimate_variance(scores, weights) * (1 / new_count + 1 / old_count))
    sample_size = new_count + old_count - 1
    return MeanDifference(float(difference), float(standard_error), float(sample_size))


def _estimate_variance(values: Floats, weights: Floats) -> float:
    """Return the weighted variance, with a unit residual added so that it is never 0."""
    sum_of_squares = weights @ np.square(values - np.average(values, weights=weights))
    return float((sum_of_squares + 1) / weights.sum())


def _compute_effective_sample_size(normalized_weights: Floats) -> float:
    return float(1 / np.square(normalized_weights).sum())
