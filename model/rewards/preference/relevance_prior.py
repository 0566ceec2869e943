"""The reward model's prior: a good reply follows from its prompt, and contradicts nothing."""

from collections.abc import Sequence
from math import log

import numpy as np
from scipy.special import log_ndtr

from model.config import RelevancePriorConfig
from model.policies.transformer.rag_prompt import get_passage
from model.rewards.preference.changepoint import compute_weighted_correlation
from model.rewards.preference.cross_encoders import CrossEncoders
from model.rewards.preference.expectation_maximization import EmResult
from model.rewards.preference.features import FeatureGroups
from model.text.ngrams import compute_ngram_overlap
from model.text.stop_words import ENGLISH_STOP_WORDS
from model.text.words import compute_degeneration_factor, tokenize_words
from model.types import Exchange, Floats, Indices

_SIGNAL_WEIGHTS = {
    "next sentence": 1.0,
    "contradiction": -0.25,
    "prompt similarity": 0.4,
    "history similarity": 0.35,
    "shared words": -0.5,  # they raise the other signals, and alone make no reply relevant
    "repeated reply": -0.75,
    "degeneration factor": 0.8,
    "question after question": -0.6,
}
# Shorter ones, such as "a" and "no", are words of other languages too.
_STOP_WORDS = {word for word in ENGLISH_STOP_WORDS if len(word) > 2}
_MIN_STOP_WORD_FRACTION = 0.1  # of the words of English traffic
_LENIENCY_PRIOR_RATINGS = 4  # shrink each rater's mean toward the overall mean


class RelevancePrior:
    """Scores exchanges by the ranks of their signals among those of the rated exchanges.

    Ranks need no calibration to the traffic, and are bounded, so a policy gains nothing from an
    extreme signal. The rated exchanges' scores have a mean of 0 and a variance of 1.
    """

    def __init__(
        self, cross_encoders: CrossEncoders, exchanges: Sequence[Exchange], groups: FeatureGroups
    ) -> None:
        """`groups` are the dense features of `exchanges`, with their embeddings."""
        self._cross_encoders = cross_encoders
        logits = cross_encoders.extract_features(exchanges)["logits"]
        signals = _collect_signals(exchanges, groups, logits)
        self._sorted_signals = np.sort(signals)
        self._std = max(float(self._sum_ranks(signals).std()), 1e-3)

    def add_features(self, exchanges: Sequence[Exchange], groups: FeatureGroups) -> FeatureGroups:
        """Return `groups` with the cross-encoders' outputs, and the scores as "prior"."""
        states = self._cross_encoders.extract_features(exchanges)
        logits = states.pop("logits")
        scores = self._sum_ranks(_collect_signals(exchanges, groups, logits)) / self._std
        numeric = np.hstack([groups["numeric"], logits])
        return groups | states | {"numeric": numeric, "prior": scores[:, None]}

    def _sum_ranks(self, signals: Floats) -> Floats:
        midranks = [
            (np.searchsorted(rated, values) + np.searchsorted(rated, values, "right")) / len(rated)
            for rated, values in zip(self._sorted_signals, signals, strict=True)
        ]
        return np.asarray(list(_SIGNAL_WEIGHTS.values()) @ (np.array(midranks) - 1))


def needs_relevance_prior(
    exchanges: Sequence[Exchange],
    scores: Floats,
    weights: Floats,
    em_result: EmResult,
    config: RelevancePriorConfig,
) -> bool:
    """Return whether the cross-encoders are worth their download and their time.

    They are not if a rule explains the ratings, or if too few ratings could confirm the prior. They
    know only English. A grounded reply doesn't count, since `AnswerLocator` is its prior.
    """
    is_ungrounded = [not get_passage(row.history) for row in exchanges]
    if weights @ is_ungrounded < config.min_ratings or not _is_english(exchanges):
        return False
    oriented_scores = em_result.rater_posterior.reliability * scores
    correlation = compute_weighted_correlation(em_result.loo_predictions, oriented_scores, weights)
    return correlation < config.max_rule_correlation


def compute_prior_evidence(
    prior_scores: Floats, scores: Floats, weights: Floats, rater_indices: Indices
) -> float:
    """Return -log(2p) for the one-sided test that `scores` rise with `prior_scores`, [ratings].

    The prior has no fitted parameter, so this needs far fewer ratings than the leave-one-out Bayes
    factor. It is on the same scale: random scores exceed a value t with a probability under e^-t.
    Each rater's leniency is subtracted first.
    """

    def center_by_rater(values: Floats) -> Floats:
        centered = values - np.average(values, weights=weights)
        totals = np.bincount(rater_indices, weights) + _LENIENCY_PRIOR_RATINGS
        offsets = np.bincount(rater_indices, weights * centered) / totals
        return np.asarray(centered - offsets[rater_indices])

    products = weights * center_by_rater(prior_scores) * center_by_rater(scores)
    z_score = products.sum() / (np.linalg.norm(products) + 1e-9)
    return -float(log_ndtr(-z_score)) - log(2)


def _is_english(exchanges: Sequence[Exchange]) -> bool:
    words = [word for row in exchanges for word in tokenize_words(f"{row.prompt} {row.reply}")]
    return sum(word in _STOP_WORDS for word in words) > _MIN_STOP_WORD_FRACTION * len(words)


def _collect_signals(
    exchanges: Sequence[Exchange], groups: FeatureGroups, logits: Floats
) -> Floats:
    """Return [signals, exchanges], in the order of `_SIGNAL_WEIGHTS`."""
    similarities = [np.vecdot(groups["reply"], groups[name]) for name in ("prompt", "context")]
    overlaps = [
        compute_ngram_overlap(tokenize_words(row.reply), tokenize_words(row.prompt), 1)
        for row in exchanges
    ]
    is_repeated = [row.reply in row.earlier_replies for row in exchanges]
    factors = [compute_degeneration_factor(row, 1) for row in exchanges]
    asks_back = ["?" in row.prompt and "?" in row.reply for row in exchanges]
    return np.vstack([logits.T, similarities, overlaps, is_repeated, factors, asks_back])
