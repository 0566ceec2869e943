"""Handoffs: a visitor's request for a person, and that person's replies.

Every write locks the conversation before the handoff, in the same order as a chat request.
"""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from uuid import uuid4

from sqlalchemy import Select, case, delete, func, select
from sqlalchemy.orm import Session

from app.errors import ConflictError, NotFoundError
from app.store import conversations
from app.store.columns import get_current_time
from app.store.database import Database
from app.store.tables import Conversation, Handoff, Reply
from model.types import Message, SamplingParams

# The `rule.intent` of the built-in replies in app/chat/handoff.py.
OFFER_INTENT = "handoff_offer"
RELAY_INTENT = "handoff_relay"
RECENT_TURN_COUNT = 20


def open_handoff(
    session: Session,
    conversation_id: str,
    user: str,
    contact: str | None,
    message: str | None,
    *,
    has_webhook: bool,
) -> Handoff:
    """Return a new handoff, or update the conversation's open one.

    If `contact` or `message` is None, it is left unchanged. If it is blank, it is removed.
    """
    conversation = conversations.get_conversation(session, conversation_id, user, lock=True)
    now = get_current_time()
    conversation.updated_at = now
    handoff = session.scalar(_select_for_conversation(conversation_id))
    if handoff is None or handoff.status == "closed":
        handoff = Handoff(id=f"handoff-{uuid4().hex}", conversation_id=conversation_id)
        handoff.webhook_due_at = now if has_webhook else None
        session.add(handoff)
    if contact is not None:
        handoff.contact = contact.strip() or None
    if message is not None:
        handoff.message = message.strip() or None
    handoff.status = "waiting"
    handoff.updated_at = now
    session.flush()
    return handoff


def find_latest_handoff(session: Session, conversation_id: str) -> Handoff | None:
    return session.scalar(_select_for_conversation(conversation_id))


def is_handed_off(session: Session, conversation_id: str) -> bool:
    """Return whether a person has joined the conversation, and not closed its handoff."""
    handoff = find_latest_handoff(session, conversation_id)
    return bool(handoff and handoff.status != "closed" and handoff.answered_at)


def get_handoff(
    session: Session, handoff_id: str, user: str | None = None, *, lock: bool = False
) -> Handoff:
    """With `user`, another user's handoff is reported as missing, so that ids can't be probed."""
    query = select(Conversation.user).join(Handoff).where(Handoff.id == handoff_id)
    owner = session.scalar(query.with_for_update(of=Conversation) if lock else query)
    handoff = session.get(Handoff, handoff_id)
    if handoff is None or user not in (None, owner):
        raise NotFoundError("id names no handoff. It may have been erased.", "id")
    return handoff


def list_handoffs(session: Session, limit: int, offset: int, *, is_open: bool) -> Sequence[Handoff]:
    """List the open handoffs, longest wait first, or the closed ones, latest first."""
    if is_open:
        query = select(Handoff).where(Handoff.status.in_(["waiting", "answered"]))
        query = query.order_by(case((Handoff.status == "waiting", 0), else_=1), Handoff.updated_at)
    else:
        query = select(Handoff).where(Handoff.status == "closed")
        query = query.order_by(Handoff.updated_at.desc())
    return session.scalars(query.order_by(Handoff.id).limit(limit).offset(offset)).all()


def count_waiting(session: Session) -> int:
    return session.scalar(select(func.count()).where(Handoff.status == "waiting")) or 0


def find_question(turns: Sequence[Reply]) -> str:
    """Return the visitor's latest message that is neither small talk nor a request for a person."""
    for turn in reversed(turns):
        if turn.source not in ("human", "small_talk") and get_intent(turn) != OFFER_INTENT:
            return turn.history[-1].content
    return turns[-1].history[-1].content if turns else ""


def get_intent(reply: Reply) -> str | None:
    rule = (reply.script or {}).get("rule")
    return rule["intent"] if rule else None


def add_human_reply(session: Session, handoff: Handoff, text: str, base: str, version: int) -> None:
    """Append `text` to the conversation of `handoff`, which the caller has locked."""
    if handoff.status == "closed":
        raise ConflictError("This handoff is closed, so the reply was not sent.", "id")
    conversation = session.get_one(Conversation, handoff.conversation_id)
    turns = conversations.list_turns(session, conversation.id, RECENT_TURN_COUNT)
    reply = Reply(
        id=f"chatcmpl-{uuid4().hex}",
        user=conversation.user,
        conversation_id=conversation.id,
        source="human",
        # No policy wrote it, and it may be personal. This also excludes the later turns.
        learn=False,
        base=base,
        version=version,
        messages=[Message("user", find_question(turns)).to_json()],
        text=text,
        finish_reason="stop",
        sampling=asdict(SamplingParams(max_tokens=0)),
        prompt_ids=[],
        token_ids=[],
        policy_logprobs=[],
        sampler_logprobs=[],
    )
    session.add(reply)
    handoff.status = "answered"
    handoff.answered_at = handoff.updated_at = conversation.updated_at = get_current_time()
    session.flush()


def close_handoff(handoff: Handoff) -> None:
    if handoff.status != "closed":
        handoff.status = "closed"
        handoff.webhook_due_at = None  # nobody is waiting for a person any more
        handoff.updated_at = get_current_time()


def delete_expired_handoffs(database: Database, before: datetime) -> None:
    """Delete contacts also from the rated conversations that retention spares."""
    with database.write() as session:
        session.execute(delete(Handoff).where(Handoff.updated_at < before))


def _select_for_conversation(conversation_id: str) -> Select[Handoff]:
    """Select the open handoff, or else the latest closed one."""
    query = select(Handoff).where(Handoff.conversation_id == conversation_id)
    return query.order_by(Handoff.status == "closed", Handoff.created_at.desc()).limit(1)
