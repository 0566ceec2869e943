"""Fits the tree ensemble and the posterior over rater classes jointly, by EM."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from model.config import RewardModelConfig
from model.rewards.preference.binary_features import BinaryFeatureVectorizer
from model.rewards.preference.raters import (
    RaterPosterior,
    initialize_rater_posterior,
    update_rater_posterior,
)
from model.rewards.preference.tree_ensemble import (
    BayesianTreeEnsemble,
    compute_leaf_log_likelihood,
    fit_tree_ensemble,
)
from model.types import Floats, Indices


@dataclass(frozen=True)
class RatingData:
    """Ratings as arrays, oldest first."""

    vectorizer: BinaryFeatureVectorizer
    features: csr_array  # [ratings, features]
    scores: Floats  # [ratings]
    rater_indices: Indices  # [ratings]
    weights: Floats  # [ratings]

    def compute_log_likelihood(self, posterior: RaterPosterior) -> Floats:
        """Return each rating's log-likelihood under each approval rate, [ratings, rates]."""
        return compute_leaf_log_likelihood(self.scores, self.weights, posterior.reliability)


@dataclass(frozen=True)
class EmResult:
    ensemble: BayesianTreeEnsemble
    loo_predictions: Floats  # [ratings]
    rater_posterior: RaterPosterior


def fit_em(ratings: RatingData, config: RewardModelConfig) -> EmResult:
    """Return the fit after alternating updates, first with single splits and then with trees."""
    posterior = initialize_rater_posterior(ratings.rater_indices, ratings.weights, config.raters)
    schedule = [replace(config.trees, beam_widths=())] * config.raters.stump_iterations
    schedule += [config.trees] * config.raters.max_tree_iterations
    for tree_config in schedule:
        log_likelihood = ratings.compute_log_likelihood(posterior)
        ensemble = fit_tree_ensemble(
            ratings.vectorizer, ratings.features, log_likelihood, tree_config
        )
        loo_predictions = ensemble.predict_leave_one_out(ratings.features, log_likelihood)
        previous_reliability = posterior.reliability
        posterior = update_rater_posterior(
            posterior.class_prior,
            ratings.rater_indices,
            ratings.scores,
            ratings.weights,
            loo_predictions,
            config.raters,
        )
        change = np.abs(posterior.reliability - previous_reliability).mean()
        if tree_config.beam_widths and change < config.raters.tolerance:
            break
    return EmResult(ensemble, loo_predictions, posterior)
