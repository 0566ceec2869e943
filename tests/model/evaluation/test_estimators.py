"""The 95% confidence intervals, against simulated ratings whose true difference is known."""

import numpy as np
import pytest
from scipy.special import softmax

from model.evaluation.estimators import (
    estimate_off_policy_difference,
    estimate_paired_difference,
    estimate_unpaired_difference,
)

TRIAL_COUNT = 1500


def sample_scores(rng, approval_rates):
    return np.where(rng.random(np.shape(approval_rates)) < approval_rates, 1.0, -1.0)


def simulate_unpaired(rng, count):
    is_new = (np.arange(2 * count) < count / 2).astype(float)
    scores = sample_scores(rng, np.where(is_new, 0.7, 0.6))
    return estimate_unpaired_difference(scores, np.ones(len(scores)), is_new), 0.2


def simulate_paired(rng, count):
    old_scores = rng.uniform(-0.5, 0.5, count)
    new_scores = old_scores + rng.normal(0.1, 0.5, count)
    return estimate_paired_difference(new_scores, old_scores), 0.1


def simulate_off_policy(rng, count):
    """Simulate ten replies, which a version older than both logged with equal probability."""
    approval_rates = np.linspace(0.3, 0.7, 10)
    new_policy = softmax(5 * approval_rates)
    old_policy = softmax(approval_rates)
    replies = rng.integers(10, size=count)
    log_ratios = [np.log(10 * policy[replies]) for policy in (new_policy, old_policy)]
    scores = sample_scores(rng, approval_rates[replies])
    estimate = estimate_off_policy_difference(scores, np.ones(count), *log_ratios)
    return estimate, 2 * (new_policy - old_policy) @ approval_rates


@pytest.mark.parametrize("simulate", [simulate_unpaired, simulate_paired, simulate_off_policy])
@pytest.mark.parametrize(("count", "max_coverage"), [(16, 0.999), (200, 0.975)])
def test_confidence_interval_has_nominal_coverage(simulate, count, max_coverage):
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(TRIAL_COUNT):
        estimate, true_difference = simulate(rng, count)
        low, high = estimate.confidence_interval
        covered_count += low <= true_difference <= high
    assert 0.93 <= covered_count / TRIAL_COUNT <= max_coverage


def test_estimate_off_policy_difference_is_inconclusive_with_one_dominant_reply():
    scores = np.array([-1.0, 1, 1, 1, 1, 1])
    log_ratios = np.array([100.0, 0, 0, 0, 0, 0])
    estimate = estimate_off_policy_difference(scores, np.ones(6), log_ratios, np.zeros(6))
    low, high = estimate.confidence_interval
    assert low < estimate.value < 0 < high


def test_estimate_unpaired_difference_is_wide_with_few_equal_scores():
    estimate = estimate_unpaired_difference(np.ones(4), np.ones(4), np.array([1.0, 1, 0, 0]))
    low, high = estimate.confidence_interval
    assert low < -0.5 < 0.5 < high
