"""Confidence intervals, for the gate, the canary and the dashboard."""

from dataclasses import dataclass
from math import hypot, sqrt

from scipy.special import gammaincinv, ndtri, stdtrit

CONFIDENCE_LEVEL = 0.95

_LOWER_QUANTILE = (1 - CONFIDENCE_LEVEL) / 2
_UPPER_QUANTILE = (1 + CONFIDENCE_LEVEL) / 2
_Z_SCORE = float(ndtri(_UPPER_QUANTILE))


@dataclass(frozen=True)
class Estimate:
    """A point estimate and its two-sided interval at `CONFIDENCE_LEVEL`."""

    value: float
    low: float
    high: float


def compute_t_interval(mean: float, standard_error: float, degrees_of_freedom: float) -> Estimate:
    """Return `mean` with its Student's t interval."""
    margin = float(stdtrit(degrees_of_freedom, _UPPER_QUANTILE)) * standard_error
    return Estimate(mean, mean - margin, mean + margin)


def compute_wilson_interval(proportion: float, sample_size: float) -> Estimate:
    """Return `proportion` with its Wilson score interval. `sample_size` may be fractional."""
    shrinkage = _Z_SCORE**2 / sample_size
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    margin = sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4) / (1 + shrinkage)
    # Rounding can move a bound past `proportion` or outside [0, 1].
    low = max(min(center - margin, proportion), 0)
    high = min(max(center + margin, proportion), 1)
    return Estimate(proportion, low, high)


def compute_poisson_interval(event_count: float, exposure: float) -> Estimate:
    """Return the rate `event_count / exposure` with Garwood's exact interval."""
    low = float(gammaincinv(event_count, _LOWER_QUANTILE)) if event_count else 0.0
    high = float(gammaincinv(event_count + 1, _UPPER_QUANTILE))
    return Estimate(event_count / exposure, low / exposure, high / exposure)


def compute_newcombe_interval(new: Estimate, old: Estimate) -> Estimate:
    """Return the difference `new - old` of two proportions, from their Wilson intervals."""
    difference = new.value - old.value
    lower_margin = hypot(new.value - new.low, old.high - old.value)
    upper_margin = hypot(new.high - new.value, old.value - old.low)
    return Estimate(difference, difference - lower_margin, difference + upper_margin)
