import numpy as np
import pytest

from model.config import GateConfig
from model.evaluation.sequential import SampleMean, run_sequential_test

LIMIT = 7.8


def is_acceptable(estimate):
    return estimate.upper_bound <= LIMIT


@pytest.mark.parametrize(
    ("true_mean", "max_mean_count"), [(3, 17), (6, 36), (7, 48), (7.5, 48), (8, 48), (14, 20)]
)
def test_run_sequential_test_agrees_with_fixed_size_test(true_mean, max_mean_count):
    """The values are skewed, like the KL of replies."""
    disagreements = []
    counts = []
    for values in np.random.default_rng(0).gamma(5, true_mean / 5, (300, 48)):
        passed, estimate = run_sequential_test(
            range(48),
            lambda indices, values=values: SampleMean.from_values(values[list(indices)]),
            is_acceptable,
            GateConfig(),
        )
        assert passed == is_acceptable(estimate)
        disagreements.append(passed != is_acceptable(SampleMean.from_values(values)))
        counts.append(estimate.count)
    assert np.mean(disagreements) <= 0.05
    assert np.mean(counts) <= max_mean_count
