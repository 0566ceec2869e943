"""Decides when the timer starts a round, and describes what the next round waits for."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil

from sqlalchemy.orm import Session

from app.settings import Settings
from app.store import demonstrations, ratings, rounds, training_data, versions
from app.store.columns import get_current_time
from app.store.round_failures import MAX_BACKOFF_EXPONENT, list_recent_failed_rounds


@dataclass(frozen=True)
class NextRound:
    explanation: str
    is_due: bool = False


def get_next_round(session: Session, settings: Settings, base: str) -> NextRound:
    """Return whether a timer round is due on the model `base`, and why.

    Only stored timestamps are used, so a round that became due during downtime runs at startup.
    """
    if round_ := rounds.find_unfinished_round(session):
        status = "is running" if round_.state == "running" else "is waiting for the worker"
        if round_.state == "running" and (seconds_left := round_.seconds_left) is not None:
            status += f", with about {max(round(seconds_left / 60), 1)} min left"
        return NextRound(f"Round {round_.id} {status}.")
    deployment = versions.get_deployment(session, base)
    if deployment.paused:
        return NextRound("Learning is paused.")
    if deployment.canary_version is not None:
        return NextRound(f"Waiting for ratings of the canary, version {deployment.canary_version}.")
    if not settings.round_interval_seconds:
        return NextRound("Rounds run only on request.")
    missing_count = settings.round_min_ratings - training_data.count_pending_ratings(session)
    # Demonstrations start a round regardless of `round_min_ratings`.
    if missing_count > 0 and not demonstrations.get_latest_import_time(session):
        noun = "rating" if missing_count == 1 else "ratings"
        return NextRound(f"Waiting for {missing_count} more {noun}.")
    delay = _get_earliest_start_time(session, settings) - get_current_time()
    if delay > timedelta(0):
        return NextRound(f"The next round starts in {ceil(delay.total_seconds())} s.")
    return NextRound("A round is due.", is_due=True)


def describe_learning(session: Session, settings: Settings, base: str) -> str:
    """Return the status text: the next round, a held version, and the last round if it failed."""
    sentences = [get_next_round(session, settings, base).explanation]
    if held_version := rounds.find_held_version(session, versions.get_deployment(session, base)):
        sentences.append(f"Version {held_version} awaits approval.")
    if failed_rounds := list_recent_failed_rounds(session):
        last_round = failed_rounds[0]
        outcome = "failed" if last_round.state == "failed" else "was rejected"
        sentences.append(f"Round {last_round.id} {outcome}: {last_round.reason}")
    return " ".join(sentences)


def _get_earliest_start_time(session: Session, settings: Settings) -> datetime:
    """Return one interval after the oldest pending data, or the end of the retry backoff."""
    interval = timedelta(seconds=settings.round_interval_seconds)
    pending_since = (
        ratings.get_oldest_pending_time(session)
        or demonstrations.get_latest_import_time(session)
        or get_current_time()
    )
    last_round = next(iter(rounds.list_rounds(session, 1)), None)
    if last_round is None or last_round.finished_at is None:
        return pending_since + interval
    # A retry on the same ratings is likely to fail too, so the delay doubles with each failure.
    backoff_exponent = 0
    new_rating_count = training_data.count_pending_ratings(session, last_round.created_at)
    if new_rating_count < settings.round_min_ratings:
        backoff_exponent = min(len(list_recent_failed_rounds(session)), MAX_BACKOFF_EXPONENT)
    backoff: timedelta = interval * 2**backoff_exponent
    return max(pending_since + interval, last_round.finished_at + backoff)
