import numpy as np
import pytest
from scipy.stats import binomtest, chi2, ttest_1samp

from model.evaluation.intervals import (
    compute_newcombe_interval,
    compute_poisson_interval,
    compute_t_interval,
    compute_wilson_interval,
)

COUNTS = [(0, 7), (3, 10), (40, 40)]


@pytest.mark.parametrize(("success_count", "sample_size"), COUNTS)
def test_compute_wilson_interval_matches_scipy(success_count, sample_size):
    estimate = compute_wilson_interval(success_count / sample_size, sample_size)
    expected = binomtest(success_count, sample_size).proportion_ci(method="wilson")
    assert [estimate.low, estimate.high] == pytest.approx(list(expected))


@pytest.mark.parametrize(("event_count", "exposure"), COUNTS)
def test_compute_poisson_interval_matches_garwood(event_count, exposure):
    estimate = compute_poisson_interval(event_count, exposure)
    quantiles = chi2.ppf([0.025, 0.975], [2 * event_count, 2 * event_count + 2])
    expected = np.nan_to_num(quantiles) / 2 / exposure
    assert [estimate.low, estimate.high] == pytest.approx(list(expected))


def test_compute_newcombe_interval_matches_reference_values():
    estimate = compute_newcombe_interval(
        compute_wilson_interval(56 / 70, 70), compute_wilson_interval(48 / 80, 80)
    )
    assert [estimate.low, estimate.high] == pytest.approx([0.0524, 0.3339], abs=1e-4)


def test_compute_t_interval_matches_scipy():
    values = np.array([0.5, -1, 1, 1, 0.25])
    estimate = compute_t_interval(values.mean(), values.std(ddof=1) / np.sqrt(5), 4)
    expected = ttest_1samp(values, 0).confidence_interval()
    assert [estimate.low, estimate.high] == pytest.approx(list(expected))
