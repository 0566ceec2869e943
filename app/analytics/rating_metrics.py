"""Approval rate and thumbs down per 100 conversations, for groups of ratings."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from app.analytics.traffic import ConversationColumns, RatingColumns, sum_by_rater
from model.evaluation.intervals import Estimate, compute_poisson_interval, compute_wilson_interval
from model.types import Floats, Indices

Mask = NDArray[np.bool_]

MIN_RATING_COUNT = 20


@dataclass(frozen=True)
class ThumbCounts:
    """The counts are unweighted. `approval` is weighted, with each rater's weight capped."""

    up: int
    down: int
    neutral: int
    raters: int
    enough: bool  # the weight of the thumbs is at least `MIN_RATING_COUNT`
    approval: Estimate | None


@dataclass(frozen=True)
class RatingMetrics(ThumbCounts):
    conversations: int
    down_per_100: Estimate | None


@dataclass(frozen=True)
class _GroupStatistics:
    thumbs: ThumbCounts
    down_weight: float
    efficiency: float  # effective sample size per unit of weight: 1 / design effect


@dataclass(frozen=True)
class WeightedTraffic:
    ratings: RatingColumns
    rating_weights: Floats
    conversations: ConversationColumns
    conversation_weights: Floats

    def count_thumbs(self, mask: Mask) -> ThumbCounts:
        """Return the counts of the ratings that `mask` selects."""
        (statistics,) = self._compute_statistics(np.where(mask, 0, -1), 1)
        return statistics.thumbs

    def compute_metrics(
        self, rating_groups: Indices, conversation_groups: Indices, group_count: int
    ) -> list[RatingMetrics]:
        """Return the metrics of each group. Rows with a negative group index are excluded."""
        is_included = conversation_groups >= 0
        groups = conversation_groups[is_included]
        counts = np.bincount(groups, self.conversations.counts[is_included], group_count).tolist()
        weights = np.bincount(groups, self.conversation_weights[is_included], group_count).tolist()
        return [
            RatingMetrics(
                **vars(statistics.thumbs),
                conversations=round(counts[group]),
                down_per_100=_estimate_down_rate(statistics, weights[group]),
            )
            for group, statistics in enumerate(self._compute_statistics(rating_groups, group_count))
        ]

    def _compute_statistics(self, groups: Indices, group_count: int) -> list[_GroupStatistics]:
        row_indices = np.flatnonzero(groups >= 0)
        groups = groups[row_indices]
        raters = self.ratings.raters[row_indices]
        signs = self.ratings.signs[row_indices]
        weights = self.rating_weights[row_indices]
        sign_counts = np.bincount(3 * groups + signs + 1, minlength=3 * group_count)
        up_weights = np.bincount(groups, np.where(signs > 0, weights, 0), group_count)
        down_weights = np.bincount(groups, np.where(signs < 0, weights, 0), group_count)
        total_weights = up_weights + down_weights
        approval_rates = up_weights / np.where(total_weights, total_weights, 1)

        # One rater's ratings are correlated, so the variance treats each rater as a cluster.
        errors = np.where(signs > 0, 1, 0) - approval_rates[groups]
        residuals = np.where(signs == 0, 0, weights * errors)
        rater_residuals = sum_by_rater(residuals, groups, raters, group_count)
        rater_counts = np.diff(rater_residuals.indptr)
        squared_sums = rater_residuals.power(2).sum(axis=1)
        clustered_variances = squared_sums * rater_counts / np.maximum(rater_counts - 1, 1)
        independent_variances = total_weights * approval_rates * (1 - approval_rates)

        statistics = []
        for group, (down, neutral, up) in enumerate(sign_counts.reshape(group_count, 3).tolist()):
            efficiency = 1.0
            if clustered_variances[group] > independent_variances[group] > 0:
                efficiency = float(independent_variances[group] / clustered_variances[group])
            total_weight = float(total_weights[group])
            approval = None
            if total_weight:
                sample_size = total_weight * efficiency
                approval = compute_wilson_interval(float(approval_rates[group]), sample_size)
            has_enough = total_weight >= MIN_RATING_COUNT
            thumbs = ThumbCounts(up, down, neutral, int(rater_counts[group]), has_enough, approval)
            statistics.append(_GroupStatistics(thumbs, float(down_weights[group]), efficiency))
        return statistics


def _estimate_down_rate(
    statistics: _GroupStatistics, conversation_weight: float
) -> Estimate | None:
    """Return thumbs down per 100 conversations. Without ratings, 0 would mislead, so None."""
    if not (conversation_weight and statistics.thumbs.raters):
        return None
    event_count = statistics.down_weight * statistics.efficiency
    return compute_poisson_interval(event_count, conversation_weight * statistics.efficiency / 100)
