"""Gaussian process regression, for graded preferences: similar exchanges get similar scores."""

from math import prod

import numpy as np
from scipy.linalg import cholesky, lapack
lazy from scipy.optimize import minimize

from model.config import GaussianProcessConfig
from model.nn.progress import record_work_unit
from model.rewards.preference.features import FeatureGroups
from model.types import Floats

# The kernel is a weighted sum of these products. A factor is the RBF kernel of a feature group, or
# its linear kernel. A term whose group is missing is omitted.
_KERNEL_TERMS = (
    ("linear binary",),
    ("numeric",),
    ("binary", "numeric"),
    ("reply",),
    ("linear reply",),
    ("context",),
    ("reply", "prompt"),
    ("reply", "numeric"),
    ("pair",),
    ("pair", "numeric"),
    ("linear prior",),
    ("linear transition",),
    ("linear continuation",),
    ("linear entailment",),
)
# A few dimensions of a cross-encoder's states are far larger than the others.
_COLUMN_SCALED_GROUPS = ("numeric", "transition", "continuation", "entailment")
_FACTORS = {factor for term in _KERNEL_TERMS for factor in term}
_MEAN_VARIANCE = 0.1  # the constant kernel: the remaining uncertainty of the mean
_FEATURE_VARIANCE_EPSILON = 1e-3


class GaussianProcessRegressor:
    """Models a rating as the true score times its rater's reliability, plus noise."""

    def __init__(
        self,
        features: FeatureGroups,
        scores: Floats,
        weights: Floats,
        reliability: Floats,
        config: GaussianProcessConfig,
    ) -> None:
        """Fit on `features`. `scores`, `weights` and `reliability` are [ratings]."""
        self._feature_means = {name: group.mean(0) for name, group in features.items()}
        self._feature_scales = {
            name: _compute_scale(name, group) for name, group in features.items()
        }
        self._train_features = self._standardize_features(features)
        self._terms = [
            term
            for term in _KERNEL_TERMS
            if all(factor.removeprefix("linear ") in features for factor in term)
        ]

        gains = np.sqrt(weights) * reliability
        targets = np.sqrt(weights) * scores
        # One pseudo-rating of 0 keeps the mean defined when every gain is 0.
        self._mean = float(gains @ targets / (gains @ gains + 1))
        self._prior_slope = config.prior_slope
        prior_means = self._compute_prior_means(features)
        residuals = targets - gains * prior_means
        self._variances, noise_variance = self._fit_variances(gains, residuals, config)

        covariance = self._compute_covariance(self._train_features)
        observed_covariance = covariance * gains[:, None] * gains
        observed_covariance[np.diag_indices_from(observed_covariance)] += noise_variance
        precision, _ = _invert_positive_definite(observed_covariance)
        solution = precision @ residuals
        self._coefficients = gains * solution
        # The leave-one-out identity, in a form that also holds where a gain is 0.
        self_influence = (
            np.einsum("ij,ij,j->i", covariance, precision, gains) / precision.diagonal()
        )
        predictions = prior_means + covariance @ self._coefficients
        self.loo_predictions: Floats = np.clip(predictions - self_influence * solution, -1, 1)

    def predict(self, features: FeatureGroups) -> Floats:
        """Return the posterior mean score of each row of `features`, from -1 to 1."""
        covariance = self._compute_covariance(self._standardize_features(features))
        predictions = self._compute_prior_means(features) + covariance @ self._coefficients
        return np.asarray(np.clip(predictions, -1, 1))

    def _compute_prior_means(self, features: FeatureGroups) -> Floats | float:
        if "prior" not in features:
            return self._mean
        return self._mean + self._prior_slope * features["prior"][:, 0]

    def _standardize_features(self, features: FeatureGroups) -> FeatureGroups:
        return {
            name: ((group - self._feature_means[name]) / self._feature_scales[name]).astype(
                np.float32
            )
            for name, group in features.items()
        }

    def _compute_covariance(self, features: FeatureGroups) -> Floats:
        """Return the kernel between `features` and the training set, [rows, ratings]."""
        kernels = _compute_kernels(features, self._train_features)
        covariance = np.full(kernels["numeric"].shape, _MEAN_VARIANCE)
        for variance, term in zip(self._variances, self._terms, strict=True):
            covariance += prod((kernels[factor] for factor in term), start=np.float32(variance))
        return covariance

    def _fit_variances(
        self, gains: Floats, residuals: Floats, config: GaussianProcessConfig
    ) -> tuple[Floats, float]:
        """Return the MAP variance of each kernel term and of the noise, fitted on a subsample."""
        order = np.random.default_rng(0).permutation(len(gains))
        # Ratings with a low gain are uninformative, so they are sampled last.
        has_low_gain = np.abs(gains[order]) < 0.5 * np.abs(gains).max()
        rows = order[np.argsort(has_low_gain, kind="stable")[: config.max_tuning_samples]]
        features = {name: group[rows] for name, group in self._train_features.items()}
        targets = residuals[rows]

        kernels = _compute_kernels(features, features)
        gain_products = np.outer(gains[rows], gains[rows])
        terms = [
            prod((kernels[factor] for factor in term), start=gain_products) for term in self._terms
        ]
        components = np.stack([*terms, np.eye(len(rows))]).reshape(len(terms) + 1, -1)
        term_prior_means = np.full(len(terms), config.log_variance_prior_mean)
        if "prior" in features:
            term_prior_means += config.log_variance_shift_with_prior
        prior_means = np.append(term_prior_means, np.log(targets.var() + 0.05))
        prior_std = config.log_variance_prior_std

        def compute_loss_and_gradient(log_variances: Floats) -> tuple[float, Floats]:
            record_work_unit()
            variances = np.exp(log_variances)
            z_scores = (log_variances - prior_means) / prior_std
            covariance = (variances @ components).reshape(gain_products.shape)
            precision, log_determinant = _invert_positive_definite(covariance)
            solution = precision @ targets
            gradient = variances * (components @ (precision - np.outer(solution, solution)).ravel())
            loss = solution @ targets + log_determinant + z_scores @ z_scores
            return float(loss) / 2, gradient / 2 + z_scores / prior_std

        bounds = [(-10.0, 2.0)] * len(terms) + [(np.log(config.min_noise_variance), 2.0)]
        options = {"maxfun": config.max_tuning_evaluations, "ftol": 1e-3}
        result = minimize(
            compute_loss_and_gradient, prior_means, jac=True, bounds=bounds, options=options
        )
        variances = np.exp(result.x)
        return variances[:-1], float(variances[-1])


def _compute_scale(name: str, group: Floats) -> Floats:
    """Return the divisor that gives rows a norm of about 1, for each column or for all of them."""
    is_column_scaled = name in _COLUMN_SCALED_GROUPS
    variance = group.var(0) * group.shape[1] if is_column_scaled else group.var(0).sum()
    return np.asarray(np.sqrt(variance + _FEATURE_VARIANCE_EPSILON))


def _compute_kernels(left: FeatureGroups, right: FeatureGroups) -> dict[str, Floats]:
    """Return each factor of `_KERNEL_TERMS` by name, as [left rows, right rows]."""
    kernels = {}
    for name, group in left.items():
        dot_products = group @ right[name].T
        if name in _FACTORS:
            squared_norms = np.square(group).sum(1)[:, None] + np.square(right[name]).sum(1)
            kernels[name] = np.exp(dot_products - squared_norms / 2)
        if f"linear {name}" in _FACTORS:
            kernels[f"linear {name}"] = dot_products
    return kernels


def _invert_positive_definite(matrix: Floats) -> tuple[Floats, float]:
    """Return the inverse and the log determinant of `matrix`."""
    factor = cholesky(matrix, lower=True, check_finite=False)
    lower = lapack.dpotri(factor, lower=True)[0]
    return lower + np.tril(lower, -1).T, 2 * float(np.log(factor.diagonal()).sum())
