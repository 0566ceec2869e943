"""Baselines: expected rewards, which are subtracted to reduce the policy gradient's variance."""

from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from model.config import AdvantageConfig, BaselineName
from model.policies.episodes import Episode
from model.rewards.preference.binary_features import (
    BinaryFeatureVectorizer,
    extract_history_features,
)
from model.types import Floats, Indices

# Maps a batch's episodes, rewards [batch] and weights [batch] to expected rewards [batch].
Baseline = Callable[[Sequence[Episode], Floats, Floats, AdvantageConfig], Floats]


def assign_group_indices(keys: Iterable[Hashable]) -> Indices:
    """Return an index for each of `keys`, counted from 0 and equal where the keys are equal."""
    indices: dict[Hashable, int] = {}
    return np.array([indices.setdefault(key, len(indices)) for key in keys])


def compute_leave_one_out_means(
    rewards: Floats, groups: Indices, weights: Floats | None = None, prior_weight: float = 0.0
) -> Floats:
    """Return, for each reward, the weighted mean of the other rewards in its group.

    All arrays are [batch]. Including a sample's own reward would bias the gradient. Each mean also
    includes a reward of 0 with `prior_weight`.
    """
    if weights is None:
        weights = np.ones(len(rewards))
    peer_rewards = _sum_over_peers(weights * rewards, groups)
    return peer_rewards / (_sum_over_peers(weights, groups) + prior_weight)


def compute_mean_baseline(
    episodes: Sequence[Episode], rewards: Floats, weights: Floats, config: AdvantageConfig
) -> Floats:
    """Return the weighted mean of `rewards`, shrunk toward 0, for every episode."""
    mean_reward = weights @ rewards / (weights.sum() + config.baseline_prior_weight)
    return np.full(len(episodes), mean_reward)


def compute_leave_one_out_baseline(
    episodes: Sequence[Episode], rewards: Floats, weights: Floats, config: AdvantageConfig
) -> Floats:
    """Return the mean reward of the other replies to the same history, or else of all others."""
    groups = assign_group_indices(episode.request.history for episode in episodes)
    prior_weight = config.baseline_prior_weight
    group_means = compute_leave_one_out_means(rewards, groups, weights, prior_weight)
    batch_means = compute_leave_one_out_means(rewards, np.zeros_like(groups), weights, prior_weight)
    has_peers = _sum_over_peers(weights, groups) > 0
    return np.where(has_peers, group_means, batch_means)


def compute_learned_baseline(
    episodes: Sequence[Episode], rewards: Floats, weights: Floats, config: AdvantageConfig
) -> Floats:
    """Return leave-one-out predictions of a ridge regression on features of the history.

    The regularization is the one in `config.baseline_feature_variances` with the lowest error.
    """
    feature_names = [extract_history_features(episode.exchange) for episode in episodes]
    vectorizer = BinaryFeatureVectorizer(feature_names)
    features = vectorizer.transform(feature_names).toarray() * np.sqrt(vectorizer.prior)
    kernel = features @ features.T  # [batch, batch]
    noise = np.diag(1 / np.maximum(weights, 1e-6))
    intercept_variance = 1 / config.baseline_prior_weight

    def predict_leave_one_out(feature_variance: float) -> Floats:
        precision = np.linalg.inv(intercept_variance + feature_variance * kernel + noise)
        return np.asarray(rewards - precision @ rewards / precision.diagonal())

    def compute_squared_error(predictions: Floats) -> float:
        return float(weights @ (rewards - predictions) ** 2)

    candidates = map(predict_leave_one_out, config.baseline_feature_variances)
    return min(candidates, key=compute_squared_error)


def _sum_over_peers(values: Floats, groups: Indices) -> Floats:
    return np.asarray(np.bincount(groups, values)[groups] - values)


BASELINES: dict[BaselineName, Baseline] = {
    "mean": compute_mean_baseline,
    "learned": compute_learned_baseline,
    "leave_one_out": compute_leave_one_out_baseline,
}
