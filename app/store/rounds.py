"""The queue of training rounds, and their history."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from itertools import islice

from sqlalchemy import exists, select, update
from sqlalchemy.orm import Session

from app.errors import NotFoundError
from app.store import versions
from app.store.columns import get_current_time
from app.store.database import acquire_advisory_lock
from app.store.tables import (
    Deployment,
    DeploymentChange,
    Round,
    RoundOutcome,
    RoundState,
    RoundTrigger,
    Version,
)

LEASE_DURATION = timedelta(seconds=60)

_MAX_ATTEMPTS = 3
_MAX_SCANNED_ROUNDS = 50
_REFITTED_POLICY_CHECKS = ("selector_accuracy", "instruction_reward")  # as in `Round.checks`
_TRIGGERS_BY_PRIORITY: list[RoundTrigger] = ["timer", "request", "rebuild"]


class LeaseLostError(Exception):
    """Another worker has taken the round over."""


def enqueue_round(session: Session, trigger: RoundTrigger) -> Round:
    """Return a queued round. An existing one is reused, with the higher-priority `trigger`."""
    acquire_advisory_lock(session)
    round_ = session.scalar(select(Round).where(Round.state == "queued").limit(1))
    if round_ is None:
        round_ = Round(trigger=trigger)
        session.add(round_)
    round_.trigger = max(round_.trigger, trigger, key=_TRIGGERS_BY_PRIORITY.index)
    session.flush()
    return round_


def find_unfinished_round(session: Session) -> Round | None:
    query = select(Round).where(Round.state.in_(["queued", "running"]))
    return session.scalar(query.order_by(Round.id).limit(1))


def claim_round(
    session: Session,
    holder: str | None = None,
    is_claimable: Callable[[Round], bool] = lambda _: True,
) -> Round | None:
    """Lease the oldest unfinished round to `holder` and return it, if `is_claimable` allows."""
    acquire_advisory_lock(session)
    round_ = find_unfinished_round(session)
    if round_ is None or not is_claimable(round_):
        return None
    if round_.attempts >= _MAX_ATTEMPTS:
        advice = "Is memory short? If it stalled, its log shows where."
        fail_round(round_, f"The worker died {_MAX_ATTEMPTS} times in this round. {advice}")
        return None
    round_.state = "running"
    round_.started_at = get_current_time()
    round_.stage = "Gathering ratings"
    round_.progress = 0.0
    round_.holder = holder
    round_.leased_until = get_current_time() + LEASE_DURATION
    round_.attempts += 1
    return round_


def renew_lease(session: Session, claimed_round: Round) -> None:
    is_same_attempt = Round.id == claimed_round.id, Round.attempts == claimed_round.attempts
    session.execute(
        update(Round)
        .where(*is_same_attempt)
        .values(leased_until=get_current_time() + LEASE_DURATION)
    )


def lock_claimed_round(session: Session, claimed_round: Round) -> Round:
    """Return the round, locked against takeover. Raise `LeaseLostError` if it was taken over."""
    acquire_advisory_lock(session)
    round_ = get_round(session, claimed_round.id)
    if (round_.state, round_.attempts) != ("running", claimed_round.attempts):
        raise LeaseLostError
    return round_


def finish_round(
    round_: Round, outcome: RoundOutcome, reason: str, version: int | None = None
) -> None:
    _end_round(round_, "done", reason)
    round_.outcome = outcome
    round_.version = version


def fail_round(round_: Round, reason: str) -> None:
    _end_round(round_, "failed", reason)


def get_round(session: Session, round_id: int) -> Round:
    round_ = session.get(Round, round_id)
    if round_ is None:
        raise NotFoundError(f"There is no round {round_id}.", "round_id")
    return round_


def find_held_version(session: Session, deployment: Deployment) -> int | None:
    """Return the newest version that awaits approval. A change of the live version clears all.

    A held rebuild survives a rollback, which is only a mitigation until the rebuild is approved.
    """
    has_later_promotion = exists().where(
        DeploymentChange.base == deployment.base,
        DeploymentChange.action == "promoted",
        DeploymentChange.created_at > Round.finished_at,
    )
    query = select(Version.number).join(Round, Round.version == Version.number)
    query = query.where(
        Version.state != "retired",
        Version.base == deployment.base,
        Round.outcome == "held",
        (Round.finished_at > deployment.live_since)
        | ((Round.trigger == "rebuild") & ~has_later_promotion),
    )
    return session.scalar(query.order_by(Version.number.desc()).limit(1))


def list_failing_cases(session: Session, deployment: Deployment) -> list[str]:
    """Return the prompts of the gate cases that the live version failed when it was last checked.

    That was as the candidate of the round that made its adapter, or as the parent in a later one.
    """
    # A rebuild's parent is the anchor, whichever version is live.
    was_parent = (Round.started_at >= deployment.live_since) & (Round.trigger != "rebuild")
    query = select(Round).where(was_parent, Round.outcome != "skipped").order_by(Round.id.desc())
    for round_ in session.scalars(query.limit(_MAX_SCANNED_ROUNDS)):
        if _has_checked_generator(round_):
            return _list_failing_prompts(round_, "parent_violations")
    for version in islice(versions.iterate_lineage(session, deployment), _MAX_SCANNED_ROUNDS):
        source_round = session.scalar(select(Round).where(Round.version == version.number))
        if source_round is None:
            break
        if _has_checked_generator(source_round):
            key = "parent_violations" if has_rejected_generator(source_round) else "violations"
            return _list_failing_prompts(source_round, key)
    return []


def has_rejected_generator(round_: Round) -> bool:
    return any(
        not check["passed"]
        for check in round_.checks
        if check["name"] not in _REFITTED_POLICY_CHECKS
    )


def list_rounds(session: Session, limit: int, offset: int = 0) -> Sequence[Round]:
    return session.scalars(
        select(Round).order_by(Round.id.desc()).limit(limit).offset(offset)
    ).all()


def _has_checked_generator(round_: Round) -> bool:
    return any(check["name"] not in _REFITTED_POLICY_CHECKS for check in round_.checks)


def _list_failing_prompts(round_: Round, key: str) -> list[str]:
    failures = (failure for check in round_.checks for failure in check.get("failures", ()))
    return [failure["prompt"] for failure in failures if failure[key]]


def _end_round(round_: Round, state: RoundState, reason: str) -> None:
    round_.state = state
    round_.finished_at = get_current_time()
    round_.reason = reason
    round_.stage = None
    round_.progress = None
