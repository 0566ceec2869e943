"""Caps the weight of a rater who would otherwise dominate a metric. Other ratings weigh 1."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from app.analytics.timeline import Timeline
from app.analytics.traffic import NO_RATER, RatingColumns, TrafficColumns, sum_by_rater
from model.rewards.preference.raters import MIN_WEIGHT_CAP, compute_capped_weights
from model.types import Floats, Indices

_UNCAPPED_FRACTION = 0.1  # of the other raters' total weight; up to this, no rater is capped

_Grouping = Callable[[TrafficColumns], Indices]


@dataclass(frozen=True)
class GroupCaps:
    """The scale factors of the raters who dominate a group, under one grouping of the rows."""

    assign_groups: _Grouping
    factors: dict[tuple[int, int], float]  # by group and rater

    def compute_scales(self, rows: TrafficColumns) -> Floats:
        """Return each row's factor, or 1 if its rater is not capped in its group."""
        scales = np.ones(len(rows.raters))
        if not self.factors:
            return scales
        # A vectorized dictionary lookup, with each (group, rater) flattened into one key.
        stride = max(rater for _, rater in self.factors) + 1
        keys = np.array([group * stride + rater for group, rater in self.factors])
        factors = np.array(list(self.factors.values()))
        key_order = keys.argsort()
        row_keys = self.assign_groups(rows) * stride + rows.raters
        key_indices = key_order[np.searchsorted(keys, row_keys, sorter=key_order) % len(keys)]
        has_valid_key = (rows.raters != NO_RATER) & (rows.raters < stride)
        is_capped = has_valid_key & (keys[key_indices] == row_keys)
        scales[is_capped] = factors[key_indices[is_capped]]
        return scales


@dataclass(frozen=True)
class RaterWeights:
    rating_weights: Floats
    group_caps: list[GroupCaps]

    @property
    def capped_raters(self) -> set[int]:
        return {rater for caps in self.group_caps for _, rater in caps.factors}

    def compute_scales(self, rows: TrafficColumns) -> Floats:
        """Return each row's factor under all groupings."""
        return np.asarray(np.prod([caps.compute_scales(rows) for caps in self.group_caps], axis=0))


def compute_rater_weights(ratings: RatingColumns, timeline: Timeline) -> RaterWeights:
    """Cap each rater per arm, then per time bucket, then over the entire period."""
    groupings: list[_Grouping] = [
        lambda rows: rows.arms,
        timeline.assign_groups,
        lambda rows: rows.control_flags,
    ]
    weights = np.ones(len(ratings.raters))
    group_caps = []
    for assign_groups in groupings:
        factors = _compute_cap_factors(assign_groups(ratings), ratings.raters, weights)
        caps = GroupCaps(assign_groups, factors)
        weights = weights * caps.compute_scales(ratings)
        group_caps.append(caps)
    return RaterWeights(weights, group_caps)


def _compute_cap_factors(
    groups: Indices, raters: Indices, weights: Floats
) -> dict[tuple[int, int], float]:
    """Return the factors below 1, by group and rater."""
    if not len(groups):
        return {}
    totals = sum_by_rater(weights, groups, raters, int(groups.max()) + 1)
    max_totals = totals.max(axis=1).toarray()
    thresholds = np.maximum(MIN_WEIGHT_CAP, _UNCAPPED_FRACTION * (totals.sum(axis=1) - max_totals))
    factors = {}
    for group in np.flatnonzero(max_totals > thresholds).tolist():
        row = slice(*totals.indptr[group : group + 2])
        group_raters = totals.indices[row]
        rater_totals = totals.data[row]
        training_weights = compute_capped_weights(np.arange(len(rater_totals)), rater_totals)
        min_weights = _UNCAPPED_FRACTION * (rater_totals.sum() - rater_totals)
        capped_totals = np.maximum(training_weights, min_weights)
        for index in np.flatnonzero(capped_totals < rater_totals):
            factor = capped_totals[index] / rater_totals[index]
            factors[group, int(group_raters[index])] = float(factor)
    return factors
