"""Promotes or withdraws the canary by its ratings, and rolls back a live version that regresses."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

import numpy as np
from sqlalchemy.orm import Session

from app.settings import Settings
from app.store import raters, selector_data, training_data, versions
from app.store.columns import get_current_time
from app.store.database import Database
from app.store.tables import Deployment
from model.config import DEFAULT_SELECTOR_CONFIG
from model.evaluation.estimators import MeanDifference, estimate_unpaired_difference
from model.rewards.preference.raters import compute_trust_weights

_MAX_CANARY_DURATION = timedelta(days=1)
_CANARY_TARGET_RATINGS = 24
_MIN_CANARY_RATERS = 5
_MIN_RATINGS_PER_VERSION = 8
_MAX_RATINGS_PER_VERSION = 600
_RECENT_FALLBACK_RATINGS = 20
_MIN_RATINGS_WITHOUT_TOP_RATER = 24  # needed to exclude the most active rater
# The test is repeated as ratings arrive, so an early decision needs well over 95% confidence.
_EARLY_DECISION_CONFIDENCE = 0.98
_ROLLBACK_CONFIDENCE = 0.999
_FINAL_WITHDRAWAL_CONFIDENCE = 0.85
_MIN_ROLLBACK_SCORE_DROP = 0.1

type _DeploymentAction = Callable[[Session, Deployment], None]


def has_enough_canary_traffic(session: Session, settings: Settings) -> bool:
    """Return whether a canary would reach its target ratings in time, at the recent rate."""
    since = get_current_time() - _MAX_CANARY_DURATION
    rater_count, rating_count = training_data.count_live_traffic(session, since)
    expected_ratings = settings.canary_share * rating_count
    return rater_count >= _MIN_CANARY_RATERS and expected_ratings >= _CANARY_TARGET_RATINGS


def evaluate_deployment(database: Database, base: str) -> None:
    """Apply a rollback or a canary decision to the deployment of `base`, if one is due.

    The decision is made outside the write lock, and dropped if the deployment has changed since.
    """
    with database.read() as session:
        snapshot = versions.get_deployment(session, base)
        action = _decide_rollback(session, snapshot) or _decide_canary(session, snapshot)
    if action is None:
        return
    with database.write() as session:
        deployment = versions.get_deployment(session, base, lock=True)
        is_same_live = deployment.live_since == snapshot.live_since
        if is_same_live and deployment.canary_since == snapshot.canary_since:
            action(session, deployment)


def _decide_rollback(session: Session, deployment: Deployment) -> _DeploymentAction | None:
    fallback_number = deployment.fallback_version
    if fallback_number is None:
        return None
    fallback = versions.find_version(session, fallback_number)
    since = fallback.created_at if fallback else deployment.created_at
    compare_with_fallback = partial(
        _compare_versions, session, deployment.live_version, fallback_number, since
    )
    difference, _ = compare_with_fallback()
    if difference is None or difference.value >= -_MIN_ROLLBACK_SCORE_DROP:
        return None
    if not difference.probability_negative > _ROLLBACK_CONFIDENCE:
        return None
    # After a change of preference, only the fallback's latest ratings predict its current score.
    recent_difference, _ = compare_with_fallback(max_old_ratings=_RECENT_FALLBACK_RATINGS)
    if recent_difference and recent_difference.value >= -_MIN_ROLLBACK_SCORE_DROP:
        return None
    reason = f"The mean score changed by {difference} with version {deployment.live_version}."
    return partial(versions.set_live_version, number=fallback_number, reason=reason)


def _decide_canary(session: Session, deployment: Deployment) -> _DeploymentAction | None:
    canary_number = deployment.canary_version
    started_at = deployment.canary_since
    if canary_number is None or started_at is None:
        return None
    live_number = deployment.live_version
    difference, rating_count = _compare_versions(session, canary_number, live_number, started_at)
    is_expired = get_current_time() - started_at > _MAX_CANARY_DURATION
    is_final = is_expired or rating_count >= _CANARY_TARGET_RATINGS
    probability_worse = difference.probability_negative if difference else 0.5
    reason = f"Its mean score against version {live_number}'s is {difference or 'unknown'}."

    withdrawal_confidence = _FINAL_WITHDRAWAL_CONFIDENCE if is_final else _EARLY_DECISION_CONFIDENCE
    if probability_worse > withdrawal_confidence:
        return partial(versions.withdraw_canary, reason=reason)
    is_significantly_better = probability_worse < 1 - _EARLY_DECISION_CONFIDENCE
    if (is_final or is_significantly_better) and not deployment.paused:
        return partial(versions.set_live_version, number=canary_number, reason=reason, guarded=True)
    return None


def _compare_versions(
    session: Session,
    new_version: int,
    old_version: int,
    since: datetime,
    max_old_ratings: int = _MAX_RATINGS_PER_VERSION,
) -> tuple[MeanDifference | None, float]:
    """Return the mean score of `new_version` minus `old_version`'s, and the former's total weight.

    The difference is None if either version has too few ratings from `since` on.
    """
    rewards = [
        *training_data.list_version_rewards(session, new_version, since, _MAX_RATINGS_PER_VERSION),
        *training_data.list_version_rewards(session, old_version, since, max_old_ratings),
    ]
    if not rewards:
        return None, 0
    rater_keys = [reward.rater for reward in rewards]
    rater_by_user = {reward.user: reward.rater for reward in rewards if reward.user is not None}
    agreement_by_user = raters.get_agreement(session, rater_by_user)
    rater_trust = {rater_by_user[user]: value for user, value in agreement_by_user.items()}
    weights = compute_trust_weights(rater_keys, [reward.weight for reward in rewards], rater_trust)
    is_new = np.array([reward.version == new_version for reward in rewards])

    # A new version has few ratings, so one rater could decide the result even with a capped weight.
    _, rater_indices = np.unique(rater_keys, return_inverse=True)
    top_rater_index = np.bincount(rater_indices, np.where(is_new, weights, 0)).argmax()
    weights_without_top_rater = np.where(rater_indices == top_rater_index, 0, weights)
    if weights_without_top_rater.sum() >= _MIN_RATINGS_WITHOUT_TOP_RATER:
        weights = weights_without_top_rater

    new_weight = float(weights[is_new].sum())
    old_weight = float(weights[~is_new].sum())
    if min(new_weight, old_weight) < _MIN_RATINGS_PER_VERSION:
        return None, new_weight
    # Users can't tell whether a fallback was justified, so their scores would favor guessing.
    # An explored reply is a guess in place of the version's own choice, so it counts alike.
    explored = selector_data.find_explored_replies(session, {r.reply_number for r in rewards})
    is_fallback = [r.source == "fallback" or r.reply_number in explored for r in rewards]
    rated_scores = [reward.score for reward in rewards]
    scores = np.where(is_fallback, DEFAULT_SELECTOR_CONFIG.fallback_reward, rated_scores)
    return estimate_unpaired_difference(scores, weights, is_new.astype(float)), new_weight
