"""The cap on each rater's weight, and the posterior over each rater's class.

A rater is honest, inverted or indifferent. An indifferent rater's scores are independent of the
majority's preference: they are random, or follow another preference.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betaln, softmax

from model.config import RaterConfig
from model.rewards.preference.tree_ensemble import compute_rating_log_likelihood
from model.types import Floats, Indices

HONEST, INVERTED, INDIFFERENT = range(3)

# The canary and the dashboard apply the same cap, so it is not part of a round's config.
MIN_WEIGHT_CAP = 10
_CAP_TO_MEDIAN_RATIO = 2
_CAP_ONSET_RATINGS = 12  # the cap takes effect as other raters' ratings reach a few times this
_MIN_TRUST = 1e-3


def compute_capped_weights(rater_indices: Indices, weights: Floats) -> Floats:
    """Return `weights`, [ratings], scaled so that no rater's total far exceeds the median's."""
    totals = np.bincount(rater_indices, weights)  # [raters]
    # The lower median, so that the less active of two raters sets the cap.
    median = np.quantile(totals, 0.5, method="lower")
    sole_rater_caps = totals * np.exp((totals - totals.sum()) / _CAP_ONSET_RATINGS)
    caps = np.maximum(sole_rater_caps, max(_CAP_TO_MEDIAN_RATIO * median, MIN_WEIGHT_CAP))
    return np.asarray(weights * np.minimum(1, caps / totals)[rater_indices])


def compute_trust_weights(
    raters: Sequence[str], weights: Sequence[float], rater_trust: Mapping[str, float]
) -> Floats:
    """Return the capped `weights` times `rater_trust`, which is 1 for an unknown rater."""
    _, rater_indices = np.unique(raters, return_inverse=True)
    trust = [max(rater_trust.get(rater, 1), _MIN_TRUST) for rater in raters]
    return np.asarray(compute_capped_weights(rater_indices, np.array(weights)) * trust)


@dataclass(frozen=True)
class RaterPosterior:
    """Probabilities of the classes `HONEST`, `INVERTED` and `INDIFFERENT`."""

    class_prior: Floats  # [classes]
    rater_probs: Floats  # [raters, classes]
    # [ratings, classes], from the rater's other ratings: a rating must not affect its own weight.
    rating_probs: Floats

    @property
    def reliability(self) -> Floats:
        """For each rating, a value from -1 (inverted) to 1 (honest)."""
        return self.rating_probs[:, HONEST] - self.rating_probs[:, INVERTED]


def initialize_rater_posterior(
    rater_indices: Indices, weights: Floats, config: RaterConfig
) -> RaterPosterior:
    """Return the posterior before any score is seen. Both arrays are [ratings]."""
    class_prior = np.array(config.prior_counts) / sum(config.prior_counts)
    rater_probs = np.tile(class_prior, (int(rater_indices.max()) + 1, 1))
    posterior = RaterPosterior(class_prior, rater_probs, rater_probs[rater_indices])
    return _trust_dominant_rater(posterior, rater_indices, weights)


def update_rater_posterior(
    class_prior: Floats,
    rater_indices: Indices,
    scores: Floats,
    weights: Floats,
    loo_predictions: Floats,
    config: RaterConfig,
) -> RaterPosterior:
    """Return the posterior after one EM step. Ratings with a weight of 0 are ignored."""
    is_counted = weights > 0
    columns = [
        compute_rating_log_likelihood(scores, loo_predictions),
        compute_rating_log_likelihood(scores, -loo_predictions),
        (1 + scores) / 2,
        (1 - scores) / 2,
    ]
    rating_stats = is_counted[:, None] * np.column_stack(columns)  # [ratings, 4]
    rater_sums = [np.bincount(rater_indices, column) for column in rating_stats.T]
    rater_stats: Floats = np.column_stack(rater_sums).astype(float)  # [raters, 4]

    def compute_class_probs(stats: Floats) -> Floats:
        honest, inverted, up_counts, down_counts = stats.T
        log_likelihood = np.column_stack([honest, inverted, betaln(1 + up_counts, 1 + down_counts)])
        return np.asarray(softmax(log_likelihood + np.log(class_prior), axis=1))

    rater_probs = compute_class_probs(rater_stats)
    rating_probs = compute_class_probs(rater_stats[rater_indices] - rating_stats)
    class_counts = rater_probs[np.unique(rater_indices[is_counted])].sum(0) + config.prior_counts
    # Only an honest majority distinguishes a preference from its opposite.
    min_honest_odds = config.min_honest_fraction / (1 - config.min_honest_fraction)
    class_counts[HONEST] = max(
        class_counts[HONEST], class_counts[INVERTED:].sum() * min_honest_odds
    )
    posterior = RaterPosterior(class_counts / class_counts.sum(), rater_probs, rating_probs)
    return _trust_dominant_rater(posterior, rater_indices, weights)


def compute_log_bayes_factor(
    rater_indices: Indices,
    scores: Floats,
    weights: Floats,
    loo_predictions: Floats,
    config: RaterConfig,
) -> float:
    """Return the log-likelihood of `loo_predictions` minus that of the best constant prediction.

    Random scores fit some preference if the right raters are declared inverted. So each rater's
    class is marginalized under a fixed prior, which charges for every such rater.
    """
    rater_weights = csr_array((weights, (np.arange(len(scores)), rater_indices)))
    up_counts = (1 + scores) / 2 @ rater_weights  # [raters]
    down_counts = (1 - scores) / 2 @ rater_weights
    indifferent = betaln(1 + up_counts, 1 + down_counts)

    def compute_log_likelihood(predictions: Floats) -> float:
        honest = compute_rating_log_likelihood(scores, predictions) @ rater_weights
        inverted = compute_rating_log_likelihood(scores, -predictions) @ rater_weights
        joint = np.column_stack([honest, inverted, indifferent]) + np.log(
            config.evidence_class_prior
        )
        return float(np.logaddexp.reduce(joint, axis=1).sum())

    constants = np.linspace(-1, 1, 101)[:, None]
    return compute_log_likelihood(loo_predictions) - max(map(compute_log_likelihood, constants))


def _trust_dominant_rater(
    posterior: RaterPosterior, rater_indices: Indices, weights: Floats
) -> RaterPosterior:
    """Return `posterior` with a rater who has nearly all the weight taken as honest.

    There are no other ratings to compare that rater's with.
    """
    totals = np.bincount(rater_indices, weights)
    dominance = (totals / totals.sum())[:, None] ** 4  # [raters, 1]
    honest = np.eye(len(posterior.class_prior))[HONEST]
    return RaterPosterior(
        posterior.class_prior,
        posterior.rater_probs + dominance * (honest - posterior.rater_probs),
        posterior.rating_probs + dominance[rater_indices] * (honest - posterior.rating_probs),
    )
