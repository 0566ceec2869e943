"""A Bayesian average of small decision trees over binary features, for rule-like preferences.

Each leaf has one of `_APPROVAL_RATES`. Ratings enter only through their likelihood under each rate,
so label noise, unreliable raters and weights need no special case. The sum over trees is exact for
the last split of every branch, and uses beam search above it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from model.config import TreeEnsembleConfig
from model.nn.progress import record_work_unit
from model.rewards.preference.binary_features import BinaryFeatureVectorizer
from model.types import Floats, Indices

# No rate is 0 or 1, because any rating may be noise. The prior favors nearly pure leaves.
_APPROVAL_RATES = np.array([0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97])
_RATE_PRIOR = np.array([0.08, 0.25, 0.09, 0.055, 0.05, 0.055, 0.09, 0.25, 0.08])
_PRUNING_THRESHOLD = 1e-7  # posterior probability of a split


@dataclass(frozen=True)
class Branch:
    """A split whose two sides are split further."""

    probability: float
    feature_index: int
    present: BayesianTreeEnsemble
    absent: BayesianTreeEnsemble


@dataclass(frozen=True)
class BayesianTreeEnsemble:
    """The posterior over the subtrees at one node."""

    log_evidence: float
    base_probs: Floats  # [rates], from subtrees with at most one split, if no feature is present
    feature_indices: Indices  # [splits]
    feature_offsets: Floats  # [splits, rates], added to `base_probs` if the feature is present
    branches: list[Branch]

    def predict(self, features: csr_array) -> Floats:
        """Return the expected score of each row of `features`, from -1 to 1."""
        return _compute_expected_score(self.compute_posterior(features))

    def predict_leave_one_out(self, features: csr_array, log_likelihood: Floats) -> Floats:
        """Return `predict` on the training data, with each rating's own likelihood divided out."""
        return _compute_expected_score(self.compute_posterior(features) * np.exp(-log_likelihood))

    def compute_posterior(self, features: csr_array) -> Floats:
        """Return the probability of each approval rate for each row, [rows, rates]."""
        has_feature = features.astype(bool).toarray()
        return self._compute_rate_probs(has_feature, np.arange(features.shape[0]))

    def _compute_rate_probs(self, has_feature: NDArray[np.bool_], rows: Indices) -> Floats:
        offsets = has_feature[rows][:, self.feature_indices] @ self.feature_offsets
        probs: Floats = self.base_probs + offsets
        for branch in self.branches:
            is_present = has_feature[rows, branch.feature_index]
            for mask, child in ((is_present, branch.present), (~is_present, branch.absent)):
                probs[mask] += branch.probability * child._compute_rate_probs(
                    has_feature, rows[mask]
                )
        return probs


def compute_rating_log_likelihood(scores: Floats, expected_scores: Floats) -> Floats:
    """Return the Bernoulli log-likelihood of `scores`, which are soft labels from -1 to 1."""
    labels = (1 + scores) / 2
    probs = np.clip((1 + expected_scores) / 2, _APPROVAL_RATES[0], _APPROVAL_RATES[-1])
    return np.asarray(labels * np.log(probs) + (1 - labels) * np.log1p(-probs))


def compute_leaf_log_likelihood(scores: Floats, weights: Floats, reliability: Floats) -> Floats:
    """Return each rating's weighted log-likelihood under each approval rate, [ratings, rates].

    `reliability` is 1 for an honest rater, 0 for a random one and -1 for an inverted one.
    """
    expected_scores = np.outer(reliability, 2 * _APPROVAL_RATES - 1)
    return weights[:, None] * compute_rating_log_likelihood(scores[:, None], expected_scores)


def compute_leaf_posterior(log_likelihood: Floats) -> tuple[Floats, Floats]:
    """Return a leaf's log evidence and rate posterior from its `log_likelihood`, [..., rates]."""
    return _normalize_log_probs(log_likelihood + np.log(_RATE_PRIOR))


def fit_tree_ensemble(
    vectorizer: BinaryFeatureVectorizer,
    features: csr_array,
    log_likelihood: Floats,
    config: TreeEnsembleConfig,
) -> BayesianTreeEnsemble:
    """Return the posterior from `features`, [ratings, features], and their `log_likelihood`."""
    record_work_unit()  # every iteration of EM and of the changepoint search fits one
    has_feature = features.astype(bool).toarray()
    # The same splits in another order reach the same rows.
    node_cache: dict[tuple[int, bytes], BayesianTreeEnsemble] = {}

    def get_node(rows: Indices, depth: int) -> BayesianTreeEnsemble:
        key = (depth, rows.tobytes())
        if key not in node_cache:
            node_cache[key] = fit_node(rows, depth)
        return node_cache[key]

    def fit_node(rows: Indices, depth: int) -> BayesianTreeEnsemble:
        node_features = features[rows]
        counts = np.bincount(node_features.indices, minlength=features.shape[1])
        candidates = np.flatnonzero((counts > 0) & (counts < len(rows)))
        total = log_likelihood[rows].sum(0)  # [rates]
        present_totals = (node_features.T @ log_likelihood[rows])[candidates]  # [candidates, rates]
        leaf_evidence, leaf_probs = compute_leaf_posterior(total)
        present_evidence, present_probs = compute_leaf_posterior(present_totals)
        absent_evidence, absent_probs = compute_leaf_posterior(total - present_totals)

        # One log joint probability per candidate split, and a last one for no split.
        feature_prior = vectorizer.prior[candidates]
        log_prior = np.log(config.split_prior * feature_prior / feature_prior.sum())
        leaf_log_prior = np.log1p(-config.split_prior) if len(candidates) else 0
        log_joint = np.append(
            log_prior + present_evidence + absent_evidence, leaf_evidence + leaf_log_prior
        )

        children = {}
        if depth < len(config.beam_widths) and len(rows) >= config.min_split_size:
            is_user_feature = vectorizer.is_user_feature[candidates]
            for split in _select_splits(log_joint, is_user_feature, depth, config):
                is_present = has_feature[rows, candidates[split]]
                present = get_node(rows[is_present], depth + 1)
                absent = get_node(rows[~is_present], depth + 1)
                log_joint[split] = log_prior[split] + present.log_evidence + absent.log_evidence
                children[split] = (present, absent)

        log_evidence, split_probs = _normalize_log_probs(log_joint)
        branches = [
            Branch(split_probs[split], candidates[split], *subtrees)
            for split, subtrees in children.items()
            if split_probs[split] > _PRUNING_THRESHOLD
        ]
        split_probs[list(children)] = 0
        stumps = np.flatnonzero(split_probs[:-1] > _PRUNING_THRESHOLD)
        base_probs = split_probs[-1] * leaf_probs + split_probs[stumps] @ absent_probs[stumps]
        offsets = split_probs[stumps, None] * (present_probs[stumps] - absent_probs[stumps])
        return BayesianTreeEnsemble(
            float(log_evidence), base_probs, candidates[stumps], offsets, branches
        )

    return get_node(np.arange(features.shape[0]), 0)


def _select_splits(
    log_joint: Floats, is_user_feature: NDArray[np.bool_], depth: int, config: TreeEnsembleConfig
) -> list[int]:
    """Return the indices of the splits that beam search expands at `depth`."""
    probs = _normalize_log_probs(log_joint)[1][:-1]
    ranked = np.argsort(-log_joint[:-1], kind="stable")
    selected = [
        split
        for split in ranked[: config.beam_widths[depth]]
        if probs[split] > config.min_relative_split_probability * probs.max()
    ]
    # A feature of the user's message may have no marginal effect, yet decide which rule applies.
    if depth < config.user_feature_depth:
        selected.extend(ranked[is_user_feature[ranked]][:2])
    return list(dict.fromkeys(selected))


def _normalize_log_probs(log_probs: Floats) -> tuple[Floats, Floats]:
    """Return the log-sum-exp and the softmax over the last axis."""
    maximum = log_probs.max(-1, keepdims=True)
    probs = np.exp(log_probs - maximum)
    total = probs.sum(-1, keepdims=True)
    return (maximum + np.log(total))[..., 0], probs / total


def _compute_expected_score(rate_weights: Floats) -> Floats:
    return np.asarray(2 * (rate_weights @ _APPROVAL_RATES) / rate_weights.sum(1) - 1)
