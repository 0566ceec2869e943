"""A report's one-sentence summary and its caveats."""

from dataclasses import dataclass
from math import floor
from typing import Literal

from app.analytics.arm_comparisons import ArmComparison, ArmComparisons, Finding
from app.analytics.rating_metrics import MIN_RATING_COUNT, RatingMetrics, ThumbCounts

_SENTENCE_PREFIXES = {
    "better": "Yes",
    "worse": "No, it is doing worse",
    "unclear": "No clear change",
}
_MIN_RATER_COUNT = 5  # per arm; with fewer, the summary has a caution
_SAMPLE_SIZE_WARNING = (
    f"Each side needs {MIN_RATING_COUNT} thumbs, and one rater's flood counts as few."
)
_CONFOUNDING_WARNING = (
    "This compares different times, so a change in users or topics would look the same. "
    "Only a control group rules that out."
)


@dataclass(frozen=True)
class Answer:
    finding: Finding | Literal["no_comparison"]
    sentence: str
    cautions: list[str]


def summarize_report(
    total: RatingMetrics,
    comparisons: ArmComparisons,
    live_version: int,
    anchor: int,
    live_thumbs: ThumbCounts,
) -> Answer:
    """Return whether the bot is improving. `live_thumbs` covers only `live_version`."""
    if live_version == anchor and total.enough:
        sentence = (
            f"Nothing to compare: v{live_version} is live, and it has not learned from ratings."
        )
        return Answer("no_comparison", sentence, [])
    # The control group has priority, since it covers the same period and topics.
    ranked = list(filter(None, (comparisons.control, comparisons.earliest, comparisons.previous)))
    estimated = [comparison for comparison in ranked if comparison.gain]
    if not estimated:
        return _summarize_small_sample(total, next(iter(ranked), None), live_version, live_thumbs)
    primary = estimated[0]
    # A long-term gain must not hide a recent regression.
    regressions = (comparison for comparison in estimated if comparison.finding == "worse")
    reported = next(regressions, primary)
    prefix = _SENTENCE_PREFIXES[reported.finding]
    cautions = _list_cautions(reported, live_version, live_thumbs)
    if reported is not primary:
        prefix = "Not lately"
        cautions.insert(0, f"Over the period, {_format_comparison(primary)}.")
    return Answer(reported.finding, f"{prefix}: {_format_comparison(reported)}.", cautions)


def _list_cautions(
    comparison: ArmComparison, live_version: int, live_thumbs: ThumbCounts
) -> list[str]:
    cautions = []
    if not comparison.old.control:
        cautions.append(_CONFOUNDING_WARNING)
    if live_version not in comparison.new.versions:
        cautions.append(f"v{live_version} is live, but has no ratings in this period.")
    pooled_approval = comparison.new.approval
    if live_thumbs.approval and pooled_approval and live_thumbs.approval.high < pooled_approval.low:
        counts = f"{live_thumbs.up:,} up and {live_thumbs.down:,} down"
        cautions.append(f"v{live_version} alone fares worse: {counts}.")
    rater_count = min(comparison.new.raters, comparison.old.raters)
    if rater_count < _MIN_RATER_COUNT:
        raters = "one rater" if rater_count == 1 else f"{rater_count} raters"
        cautions.append(f"One side has only {raters}, so this says little about other users.")
    return cautions


def _summarize_small_sample(
    total: RatingMetrics,
    comparison: ArmComparison | None,
    live_version: int,
    live_thumbs: ThumbCounts,
) -> Answer:
    cautions = [_SAMPLE_SIZE_WARNING]
    if comparison:
        arms = comparison.new, comparison.old
        reason = ", and ".join(f"{arm.up + arm.down:,} for {arm.name}" for arm in arms)
    elif not total.enough:
        reason = f"{total.up + total.down:,} in this period"
        cautions = []
    elif live_thumbs.raters:
        live_count = live_thumbs.up + live_thumbs.down
        reason = f"{live_count:,} for v{live_version}, and none for its ancestors in this period"
    else:
        reason = f"v{live_version} is live, but has no ratings in this period"
    return Answer("too_few", f"Too few ratings to tell: {reason}.", cautions)


def _format_comparison(comparison: ArmComparison) -> str:
    new = comparison.new
    old = comparison.old
    gain = comparison.gain
    assert new.approval and old.approval and gain
    return (
        f"approval is {_round_percent(new.approval.value)}% for {new.name}, "
        f"against {_round_percent(old.approval.value)}% for {old.name} "
        f"({_round_percent(gain.value):+d} points, "
        f"95% interval {_round_percent(gain.low):+d} to {_round_percent(gain.high):+d})"
    )


def _round_percent(fraction: float) -> int:
    """Return `fraction` in percent, rounded half up as on the dashboard."""
    return floor(100 * fraction + 0.5)
