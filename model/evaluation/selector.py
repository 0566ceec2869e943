"""Compares two selectors by their estimated accuracy on held-out ratings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from model.config import SelectorConfig
from model.evaluation.checks import Check
from model.evaluation.estimators import MeanDifference, estimate_paired_difference
from model.policies.selector.index import Query, SearchIndex
from model.policies.selector.policy import rank_candidates
from model.policies.selector.types import Candidate
from model.policies.selector.weights import SelectorWeights

_CHECK_NAME = "selector_accuracy"


class HeldOutRating(NamedTuple):
    query: Query
    candidates: Sequence[Candidate]
    rated_index: int
    advantage: float  # the reward less the fallback's, scaled by the rater's weight and reliability
    propensity: float


@dataclass(frozen=True)
class SelectorEvaluation:
    check: Check
    is_unchanged: bool = False
    gain: MeanDifference | None = None  # in accuracy, with a fallback at its fixed reward

    @property
    def passed(self) -> bool:
        return self.check.passed


UNCHANGED = SelectorEvaluation(
    Check(_CHECK_NAME, False, "The ratings change none of the selector's choices."), True
)


def evaluate_selector(
    candidate: SelectorWeights,
    baseline: SelectorWeights,
    ratings: Sequence[HeldOutRating],
    index: SearchIndex,
    config: SelectorConfig,
) -> SelectorEvaluation:
    """Estimate the gain of the greedy `candidate` by clipped inverse propensity scoring.

    It passes unless it is probably worse: a round has too few ratings to prove a small gain.
    """
    if not ratings:
        return SelectorEvaluation(Check(_CHECK_NAME, True, "No rating was held out to compare on."))

    def estimate_accuracy(weights: SelectorWeights, rating: HeldOutRating) -> float:
        choice = find_greedy_choice(weights, rating.query, rating.candidates, index, config)
        if choice != rating.rated_index:
            return 0.0
        # Rewards span 2 from a wrong answer to a right one.
        return min(1 / rating.propensity, config.max_importance_weight) * rating.advantage / 2

    gain = estimate_paired_difference(
        np.array([estimate_accuracy(candidate, rating) for rating in ratings]),
        np.array([estimate_accuracy(baseline, rating) for rating in ratings]),
    )
    passed = gain.probability_negative < config.max_regression_probability
    detail = f"Estimated accuracy changes by {gain} on {len(ratings)} held-out ratings."
    return SelectorEvaluation(Check(_CHECK_NAME, passed, detail), gain=gain)


def find_greedy_choice(
    weights: SelectorWeights,
    query: Query,
    candidates: Sequence[Candidate],
    index: SearchIndex,
    config: SelectorConfig,
) -> int | None:
    """Return the index in `candidates` of the choice at temperature 0, or None for the fallback."""
    ranking = rank_candidates(index, query, candidates, weights, config)
    if ranking.utility <= 0:
        return None
    best = ranking.candidates[0]
    keys = [(candidate.item_id, candidate.features) for candidate in candidates]
    return keys.index((best.item_id, best.features))
