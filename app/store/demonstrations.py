"""Imported dialogues for supervised training."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from app.store.tables import Demonstration


def get_trainable_turn_indices(dialogue: Sequence[Mapping[str, object]]) -> list[int]:
    """Return the indices of the assistant turns in `dialogue` that are training targets."""
    return [
        index
        for index, turn in enumerate(dialogue[1:], 1)
        if turn["role"] == "assistant"
        and turn["content"]
        and "weight" not in turn
        and dialogue[index - 1]["role"] == "user"
    ]


def get_latest_import_time(session: Session) -> datetime | None:
    """Return the newest pending demonstration's timestamp, which its whole import shares."""
    return session.scalar(select(func.max(Demonstration.created_at)).where(Demonstration.unlearned))


def sample_demonstrations(
    session: Session, limit: int, *, pending_only: bool
) -> Sequence[Demonstration]:
    """Return the first `limit` demonstrations by id, a uniform sample since ids are digests."""
    query = select(Demonstration).order_by(Demonstration.id).limit(limit)
    return session.scalars(query.where(Demonstration.unlearned) if pending_only else query).all()


def mark_trained(session: Session, until: datetime) -> None:
    is_trained = Demonstration.unlearned, Demonstration.created_at <= until
    session.execute(update(Demonstration).where(*is_trained).values(unlearned=False))
