"""Change-point detection: finds where the raters' preference last changed."""

from itertools import pairwise

import numpy as np
from scipy.special import logsumexp

from model.config import ChangepointConfig, RewardModelConfig
from model.rewards.preference.expectation_maximization import RatingData
from model.rewards.preference.raters import initialize_rater_posterior
from model.rewards.preference.tree_ensemble import (
    BayesianTreeEnsemble,
    compute_leaf_posterior,
    fit_tree_ensemble,
)
from model.types import Floats, Indices


def find_last_changepoint(ratings: RatingData, config: RewardModelConfig) -> int:
    """Return the index of the first of `ratings` that reflects the current preference.

    Approval also changes as the policy learns, and one rater can flood the newest ratings. So two
    segments must fit much better than one, and most raters must contradict the old preference.
    """
    posterior = initialize_rater_posterior(ratings.rater_indices, ratings.weights, config.raters)
    log_likelihood = ratings.compute_log_likelihood(posterior)

    def fit_segment(start: int, end: int) -> BayesianTreeEnsemble:
        features = ratings.features[start:end]
        return fit_tree_ensemble(
            ratings.vectorizer, features, log_likelihood[start:end], config.trees
        )

    start = 0
    end = len(ratings.scores)
    while changepoint := _find_best_candidate(ratings, log_likelihood, start, config.changepoint):
        old_ensemble = fit_segment(start, changepoint)
        new_indices = np.arange(changepoint, end)
        predictions = old_ensemble.predict(ratings.features[new_indices])
        if not _is_contradicted(ratings, new_indices, predictions, config.changepoint):
            break
        split_evidence = old_ensemble.log_evidence + fit_segment(changepoint, end).log_evidence
        unsplit_evidence = fit_segment(start, end).log_evidence
        if split_evidence < unsplit_evidence + config.changepoint.acceptance_threshold:
            break
        start = changepoint
    return start


def compute_weighted_correlation(first: Floats, second: Floats, weights: Floats) -> float:
    """Return the weighted Pearson correlation, or 0 if `first` or `second` is constant."""
    covariance = np.cov(first, second, aweights=weights + 1e-12, ddof=0)
    variances = covariance.diagonal()
    return float(covariance[0, 1] / np.sqrt(variances.prod())) if variances.min() > 1e-9 else 0.0


def _find_best_candidate(
    ratings: RatingData, log_likelihood: Floats, start: int, config: ChangepointConfig
) -> int | None:
    """Return the likeliest change point after `start`, or None if none has enough evidence.

    It uses trees of one split, whose evidence at every candidate follows from cumulative sums.
    """
    end = len(ratings.scores)
    min_size = config.min_segment_size
    feature_prior = ratings.vectorizer.prior
    if end - start < 2 * min_size or not len(feature_prior):
        return None
    # Recent candidates are denser, since a few ratings matter more to a short segment.
    ages = np.geomspace(min_size, end - start - min_size, config.max_candidates).round().astype(int)
    candidates = np.unique(end - ages).tolist()
    segments = [slice(*bounds) for bounds in pairwise([start, *candidates, end])]
    # [segments, rates], and [segments, features, rates] for the ratings with each feature.
    totals = np.cumsum([log_likelihood[segment].sum(0) for segment in segments], 0)
    feature_totals = np.cumsum(
        [ratings.features[segment].T @ log_likelihood[segment] for segment in segments], 0
    )

    def compute_log_evidence(total: Floats, with_feature: Floats) -> Floats:
        leaf_evidence, _ = compute_leaf_posterior(total)
        present_evidence, _ = compute_leaf_posterior(with_feature)
        absent_evidence, _ = compute_leaf_posterior(total[:, None] - with_feature)
        split_evidence = logsumexp(present_evidence + absent_evidence, axis=1, b=feature_prior)
        return np.asarray(np.logaddexp(split_evidence, leaf_evidence))

    before = compute_log_evidence(totals, feature_totals)
    after = compute_log_evidence(totals[-1] - totals[:-1], feature_totals[-1] - feature_totals[:-1])
    log_bayes_factors = before[:-1] + after - before[-1]
    best_index = int(log_bayes_factors.argmax())
    is_significant = log_bayes_factors[best_index] > config.candidate_threshold
    return candidates[best_index] if is_significant else None


def _is_contradicted(
    ratings: RatingData, indices: Indices, predictions: Floats, config: ChangepointConfig
) -> bool:
    """Return whether most raters of `indices` disagree with `predictions`, which fail overall."""
    scores = ratings.scores[indices]
    weights = ratings.weights[indices]
    agreement = np.bincount(ratings.rater_indices[indices], scores * predictions)  # [raters]
    dissenter_count = int((agreement < 0).sum())
    rater_count = int(ratings.rater_indices.max()) + 1
    quorum = min(config.dissenter_quorum, rater_count // 2 + 1)
    if dissenter_count < quorum or dissenter_count <= (agreement > 0).sum():
        return False
    z_score = compute_weighted_correlation(predictions, scores, weights) * np.sqrt(weights.sum())
    return bool(z_score < config.max_correlation_z)
