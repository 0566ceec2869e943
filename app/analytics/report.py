"""Builds the report of a period."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.analytics.arm_comparisons import ArmComparisons, compare_arms
from app.analytics.conversation_metrics import ConversationMetrics, compute_conversation_metrics
from app.analytics.rater_weights import compute_rater_weights
from app.analytics.rating_metrics import RatingMetrics, WeightedTraffic
from app.analytics.summary import Answer, summarize_report
from app.analytics.timeline import Timeline
from app.analytics.traffic import (
    ReportScope,
    count_conversations,
    get_conversation_time_range,
    load_ratings,
)
from app.store import versions
from app.store.tables import Version

_MAX_LISTED_VERSIONS = 100
_MAX_LISTED_RATERS = 5
_CAPPED_WEIGHT_THRESHOLD = 0.5  # a rater is listed if their mean rating weight is lower


@dataclass(frozen=True)
class TimeBucket:
    start: datetime
    served: RatingMetrics
    control: RatingMetrics


@dataclass(frozen=True)
class VersionRatingMetrics(RatingMetrics):
    version: int
    control: bool


@dataclass(frozen=True)
class CappedRater:
    user: str
    ratings: int
    counted_as: float


@dataclass(frozen=True)
class Report:
    model: str
    live_version: int
    answer: Answer
    contrasts: ArmComparisons
    total: RatingMetrics
    step_seconds: int
    over_time: list[TimeBucket]
    by_version: list[VersionRatingMetrics]  # newest first
    versions_left_out: int
    floods: list[CappedRater]
    conduct: ConversationMetrics


def build_report(session: Session, scope: ReportScope, utc_offset: int = 0) -> Report:
    """Return the report of `scope`. Days start at midnight, `utc_offset` seconds east of UTC."""
    traffic, timeline = _load_traffic(session, scope, utc_offset)
    deployment = versions.get_deployment(session, scope.base)
    live_version = deployment.live_version
    anchor = versions.get_live_anchor(session, deployment)
    parent_query = select(Version.number, Version.parent).where(Version.base == scope.base)
    parents = dict(session.execute(parent_query).all())
    comparisons = compare_arms(traffic, live_version, anchor, parents)
    (total,) = traffic.compute_metrics(
        np.zeros_like(traffic.ratings.arms), np.zeros_like(traffic.conversations.arms), 1
    )
    version_metrics, omitted_count = _compute_version_metrics(traffic)
    live_thumbs = traffic.count_thumbs(traffic.ratings.arms == 2 * live_version)
    return Report(
        model=deployment.model,
        live_version=live_version,
        answer=summarize_report(total, comparisons, live_version, anchor, live_thumbs),
        contrasts=comparisons,
        total=total,
        step_seconds=timeline.bucket_seconds,
        over_time=_compute_time_buckets(traffic, timeline),
        by_version=version_metrics,
        versions_left_out=omitted_count,
        floods=_list_capped_raters(traffic),
        conduct=compute_conversation_metrics(session, scope),
    )


def _load_traffic(
    session: Session, scope: ReportScope, utc_offset: int
) -> tuple[WeightedTraffic, Timeline]:
    ratings = load_ratings(session, scope)
    bounds = get_conversation_time_range(session, scope)
    if len(ratings.timestamps):
        bounds += [int(ratings.timestamps.min()), int(ratings.timestamps.max())]
    first_time = min(bounds, default=0)
    last_time = max(bounds, default=0)
    timeline = Timeline.from_range(first_time, last_time, len(ratings.timestamps), utc_offset)
    weights = compute_rater_weights(ratings, timeline)
    # On PostgreSQL each statement sees later commits, which could lie outside the timeline.
    timeline_scope = replace(
        scope, since=max(first_time, scope.since), until=min(last_time + 1, scope.until)
    )
    conversations = count_conversations(
        session,
        timeline_scope,
        timeline.start,
        timeline.bucket_seconds,
        ratings.rater_names,
        weights.capped_raters,
    )
    # A capped rater's conversations are scaled like their ratings, or they would dilute the rate.
    conversation_weights = conversations.counts * weights.compute_scales(conversations)
    traffic = WeightedTraffic(ratings, weights.rating_weights, conversations, conversation_weights)
    return traffic, timeline if bounds else replace(timeline, bucket_count=0)


def _compute_time_buckets(traffic: WeightedTraffic, timeline: Timeline) -> list[TimeBucket]:
    metrics = traffic.compute_metrics(
        timeline.assign_groups(traffic.ratings),
        timeline.assign_groups(traffic.conversations),
        2 * timeline.bucket_count,
    )
    return [
        TimeBucket(
            start=datetime.fromtimestamp(timeline.start + timeline.bucket_seconds * index, UTC),
            served=metrics[2 * index],
            control=metrics[2 * index + 1],
        )
        for index in range(timeline.bucket_count)
    ]


def _compute_version_metrics(traffic: WeightedTraffic) -> tuple[list[VersionRatingMetrics], int]:
    """Return the metrics of each arm, newest first, and the number of omitted versions.

    The newest versions are listed, with the oldest as a baseline, and so are all control groups.
    """
    arms = np.union1d(traffic.ratings.arms, traffic.conversations.arms)
    treatment_arms = arms[arms % 2 == 0]
    omitted_arms = treatment_arms[1 : 1 - _MAX_LISTED_VERSIONS]
    listed_arms = np.setdiff1d(arms, omitted_arms)[::-1]
    group_by_arm = np.full(arms.max(initial=0) + 1, -1)
    group_by_arm[listed_arms] = np.arange(len(listed_arms))
    group_metrics = traffic.compute_metrics(
        group_by_arm[traffic.ratings.arms],
        group_by_arm[traffic.conversations.arms],
        len(listed_arms),
    )
    version_metrics = [
        VersionRatingMetrics(**vars(metrics), version=arm // 2, control=bool(arm % 2))
        for arm, metrics in zip(listed_arms.tolist(), group_metrics, strict=True)
    ]
    return version_metrics, len(omitted_arms)


def _list_capped_raters(traffic: WeightedTraffic) -> list[CappedRater]:
    ratings = traffic.ratings
    counts = np.bincount(ratings.raters)
    weights = np.bincount(ratings.raters, traffic.rating_weights)
    capped_raters = np.flatnonzero(weights < _CAPPED_WEIGHT_THRESHOLD * counts)
    return [
        CappedRater(ratings.rater_names[rater], int(counts[rater]), float(weights[rater]))
        for rater in capped_raters[np.argsort(-counts[capped_raters])][:_MAX_LISTED_RATERS]
    ]
