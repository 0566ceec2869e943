"""The operator's blind votes between two versions. They are counted, and never trained on."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.errors import ConflictError, NotFoundError
from app.store.tables import Comparison, VoteChoice
from model.evaluation.intervals import Estimate, compute_wilson_interval


@dataclass(frozen=True)
class VoteTally:
    older: int
    newer: int
    older_wins: int
    newer_wins: int
    ties: int
    newer_share: Estimate | None  # of the votes that were not ties


def record_vote(session: Session, base: str, comparison_id: int, choice: VoteChoice) -> Comparison:
    comparison = session.get(Comparison, comparison_id, with_for_update=True)
    if comparison is None or comparison.base != base:
        raise NotFoundError(f"There is no comparison {comparison_id}.", "id")
    if comparison.choice not in (None, choice):
        raise ConflictError("The versions have been revealed, so the vote can't change.", "choice")
    comparison.choice = choice
    return comparison


def count_votes(session: Session, base: str, version_a: int, version_b: int) -> VoteTally:
    """Return the votes between two versions of `base`, in whichever order they were shown."""
    numbers = sorted((version_a, version_b))
    group_columns = Comparison.first_version, Comparison.second_version, Comparison.choice
    query = select(*group_columns, func.count()).where(
        Comparison.base == base,
        Comparison.first_version.in_(numbers),
        Comparison.second_version.in_(numbers),
        Comparison.choice.is_not(None),
    )
    rows = session.execute(query.group_by(*group_columns))
    wins = Counter[int]()
    tie_count = 0
    for first_version, second_version, choice, vote_count in rows:
        if choice == "tie":
            tie_count += vote_count
        else:
            wins[first_version if choice == "first" else second_version] += vote_count
    older, newer = numbers
    win_count = wins[older] + wins[newer]
    win_rate = compute_wilson_interval(wins[newer] / win_count, win_count) if win_count else None
    return VoteTally(older, newer, wins[older], wins[newer], tie_count, win_rate)
