"""Selects the arms to compare, from counts and timestamps alone and never from the scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from app.analytics.rating_metrics import Mask, ThumbCounts, WeightedTraffic
from model.evaluation.intervals import Estimate, compute_newcombe_interval

Finding = Literal["better", "worse", "unclear", "too_few"]

# A version seldom gets enough ratings before the next is live, so consecutive ones are pooled.
_MIN_POOL_WEIGHT = 50
_MIN_POOL_FRACTION = 0.1  # of the total weight


@dataclass(frozen=True)
class ComparisonArm(ThumbCounts):
    versions: list[int]
    control: bool
    name: str


@dataclass(frozen=True)
class ArmComparison:
    finding: Finding
    new: ComparisonArm
    old: ComparisonArm
    gain: Estimate | None  # in approval rate


@dataclass(frozen=True)
class ArmComparisons:
    control: ArmComparison | None
    earliest: ArmComparison | None
    previous: ArmComparison | None


def compare_arms(
    traffic: WeightedTraffic, live_version: int, anchor: int, parents: Mapping[int, int]
) -> ArmComparisons:
    """Compare `live_version` and its ancestors with the control group and with older versions.

    `parents` maps each version to its parent. Rolled-back versions are never in a new arm.
    """
    lineage = [live_version]
    while lineage[-1] in parents:
        lineage.append(parents[lineage[-1]])
    earliest, previous = _compare_with_older_versions(traffic, lineage)
    trained_versions = [number for number in lineage if number > anchor]
    control = _compare_with_control(traffic, trained_versions, anchor)
    return ArmComparisons(control, earliest, None if previous == earliest else previous)


def _compare_with_older_versions(
    traffic: WeightedTraffic, lineage: list[int]
) -> tuple[ArmComparison | None, ArmComparison | None]:
    """Compare the newest of `lineage` with the period's first versions, and with those since."""
    ratings = traffic.ratings
    is_treatment = ratings.control_flags == 0
    versions = ratings.versions
    version_count = max(lineage[0], int(versions.max(initial=0))) + 1
    treatment_weights = np.where(is_treatment, traffic.rating_weights, 0)
    weights = np.bincount(versions, treatment_weights, version_count)
    start_times = np.full(version_count, np.inf)
    timestamps = ratings.timestamps[is_treatment].astype(float)
    np.minimum.at(start_times, versions[is_treatment], timestamps)
    start_order = start_times.argsort(kind="stable").tolist()
    served_versions = [number for number in start_order if weights[number]]
    rated_lineage = [number for number in lineage if weights[number]]
    pool_weight = min(max(_MIN_POOL_WEIGHT, _MIN_POOL_FRACTION * weights.sum()), weights.sum() / 3)

    def pool_versions(numbers: list[int]) -> list[int]:
        """Return the shortest prefix of `numbers` whose weight reaches `pool_weight`."""
        return numbers[: np.searchsorted(weights[numbers].cumsum(), pool_weight) + 1]

    def compare_versions(new_versions: list[int], old_versions: list[int]) -> ArmComparison:
        new_mask = is_treatment & np.isin(versions, new_versions)
        old_mask = is_treatment & np.isin(versions, old_versions)
        return _compare_ratings(traffic, new_mask, old_mask)

    earliest = None
    if rated_lineage and rated_lineage[0] != served_versions[0]:
        new_pool = pool_versions(
            [number for number in rated_lineage if number != served_versions[0]]
        )
        first_new_index = np.isin(served_versions, new_pool).argmax()
        earliest = compare_versions(new_pool, pool_versions(served_versions[:first_new_index]))
    if len(rated_lineage) < 2:
        return earliest, None
    new_pool = pool_versions(rated_lineage[:-1])
    # All intermediate versions, since a regression can be spread over many small steps.
    intermediate_versions = rated_lineage[len(new_pool) : -1]
    return earliest, compare_versions(new_pool, intermediate_versions or rated_lineage[-1:])


def _compare_with_control(
    traffic: WeightedTraffic, trained_versions: list[int], anchor: int
) -> ArmComparison | None:
    """Compare `trained_versions` with the control group's ratings from the same time range."""
    ratings = traffic.ratings
    treatment_mask = (ratings.control_flags == 0) & np.isin(ratings.versions, trained_versions)
    if not treatment_mask.any():
        return None
    timestamps = ratings.timestamps[treatment_mask]
    is_in_range = (ratings.timestamps >= timestamps.min()) & (
        ratings.timestamps <= timestamps.max()
    )
    control_mask = (ratings.control_flags == 1) & (ratings.versions == anchor) & is_in_range
    return _compare_ratings(traffic, treatment_mask, control_mask) if control_mask.any() else None


def _compare_ratings(traffic: WeightedTraffic, new_mask: Mask, old_mask: Mask) -> ArmComparison:
    new = _build_arm(traffic, new_mask)
    old = _build_arm(traffic, old_mask)
    if not (new.enough and old.enough and new.approval and old.approval):
        return ArmComparison("too_few", new, old, None)
    gain = compute_newcombe_interval(new.approval, old.approval)
    if gain.low > 0:
        return ArmComparison("better", new, old, gain)
    return ArmComparison("worse" if gain.high < 0 else "unclear", new, old, gain)


def _build_arm(traffic: WeightedTraffic, mask: Mask) -> ComparisonArm:
    arms = np.flatnonzero(np.bincount(traffic.ratings.arms[mask]))
    versions = (arms // 2).tolist()
    is_control = bool(arms[0] % 2)
    name = "the control group" if is_control else _format_versions(versions)
    thumbs = traffic.count_thumbs(mask)
    return ComparisonArm(**vars(thumbs), versions=versions, control=is_control, name=name)


def _format_versions(versions: list[int]) -> str:
    if len(versions) <= 2:
        return " and ".join(f"v{number}" for number in versions)
    return f"{len(versions):,} versions from v{versions[0]} to v{versions[-1]}"
