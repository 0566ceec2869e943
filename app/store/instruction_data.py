"""The query on the ratings that the instruction policy trains on."""

from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.store import rewards
from app.store.tables import Reply

_HAS_CHOICE = Reply.instructions.is_not(None) & ~Reply.imported


class InstructedReply(NamedTuple):
    instructions: dict[str, Any]
    text: str
    finish_reason: str


def list_instructed_rewards(
    session: Session, limit: int
) -> list[tuple[rewards.Reward, InstructedReply]]:
    """Return up to `limit` of the newest rewards with `Reply.instructions`, oldest first."""
    recent = rewards.list_recent_rewards(session, limit, reply_condition=_HAS_CHOICE)
    numbers = {reward.reply_number for reward in recent}
    query = select(Reply.number, Reply.instructions, Reply.text, Reply.finish_reason)
    rows = session.execute(query.where(Reply.number.in_(numbers)))
    replies = {
        number: InstructedReply(choice, text, finish_reason)
        for number, choice, text, finish_reason in rows
        if choice
    }
    return [(reward, reply) for reward in recent if (reply := replies.get(reward.reply_number))]
