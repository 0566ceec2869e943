"""Weighted ridge regression, with leave-one-out predictions and cluster-robust errors."""

from typing import NamedTuple

import numpy as np

from model.types import Floats, Indices


class Regression(NamedTuple):
    coefficients: Floats  # [features]
    z_scores: Floats  # [features]
    loo_predictions: Floats  # [rows], each from the other rows


def fit_ridge_regression(
    features: Floats, targets: Floats, weights: Floats, clusters: Indices, damping: float
) -> Regression:
    """Regress `targets`, of a scale of about 1, on `features`, [rows, features]. No intercept."""
    weighted = weights[:, None] * features
    inverse_gram = np.linalg.inv(features.T @ weighted + damping * np.eye(features.shape[1]))
    influences = weighted @ inverse_gram  # [rows, features]
    coefficients = targets @ influences
    leverages = (influences * features).sum(1)
    loo_residuals = (targets - features @ coefficients) / (1 - leverages)

    # The unit residual keeps a few identical rows from being certain.
    residual_variance = (weights @ np.square(loo_residuals) + 1) / weights.sum()
    independent_variances = residual_variance * inverse_gram.diagonal()
    cluster_errors = np.zeros((clusters.max() + 1, len(coefficients)))
    np.add.at(cluster_errors, clusters, influences * loo_residuals[:, None])
    clustered_variances = np.square(cluster_errors).sum(0)
    standard_errors = np.sqrt(np.maximum(independent_variances, clustered_variances))
    return Regression(coefficients, coefficients / standard_errors, targets - loo_residuals)
