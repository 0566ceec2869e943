"""Stops a check's sampling once the remaining prompts are unlikely to change its verdict.

This is stochastic curtailment of a fixed-size test. Given the mean of n prompts that represent all
N, the mean of all has the standard deviation `std * sqrt(1 / n - 1 / N)`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import sqrt
from typing import Self

import numpy as np

from model.config import GateConfig
from model.types import Floats

type _Values = Sequence[float] | Floats


@dataclass(frozen=True)
class SampleMean:
    mean: float
    std: float  # of one value
    count: int

    @classmethod
    def from_values(cls, values: _Values, weights: _Values | None = None) -> Self:
        samples = np.asarray(values, float)
        mean = np.average(samples, weights=weights)
        relative_weights = 1 if weights is None else np.divide(weights, np.mean(weights))
        sum_of_squares = np.square(relative_weights * (samples - mean)).sum()
        return cls(float(mean), sqrt(sum_of_squares / max(len(samples) - 1, 1)), len(samples))

    @classmethod
    def from_bounded_values(cls, values: _Values) -> Self:
        """For values of a scale of 1. A unit residual keeps equal values from being certain."""
        estimate = cls.from_values(values)
        return replace(estimate, std=sqrt(estimate.std**2 + 1 / estimate.count))

    @property
    def standard_error(self) -> float:
        return self.std / sqrt(self.count)

    @property
    def upper_bound(self) -> float:
        """One standard error above the mean."""
        return self.mean + self.standard_error


def run_sequential_test(
    indices: Sequence[int],
    estimate_mean: Callable[[Sequence[int]], SampleMean],
    is_acceptable: Callable[[SampleMean], bool],
    config: GateConfig,
) -> tuple[bool, SampleMean]:
    """Return the verdict on `indices`, and the estimate from the first conclusive prefix of them.

    Each prefix must be a representative sample, and `is_acceptable` must be monotonic in the mean.
    """
    total_count = len(indices)
    for count in range(config.sequential_batch_size, total_count, config.sequential_batch_size):
        estimate = estimate_mean(indices[:count])
        margin = config.early_stop_z * estimate.std * sqrt(1 / count - 1 / total_count)
        low_verdict, high_verdict = (
            is_acceptable(SampleMean(mean, estimate.std, total_count))
            for mean in (estimate.mean - margin, estimate.mean + margin)
        )
        if low_verdict == high_verdict:
            return low_verdict, estimate
    estimate = estimate_mean(indices)
    return is_acceptable(estimate), estimate
