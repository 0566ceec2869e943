"""Conversations and the replies logged in and outside them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Result, Select, delete, select, update
from sqlalchemy.orm import Session

from app.errors import ConflictError, NotFoundError
from app.store import tombstones
from app.store.columns import get_current_time
from app.store.database import acquire_advisory_lock
from app.store.tables import Conversation, Handoff, Reply, ReplySource

_MAX_TITLE_LENGTH = 80
_TURNS_PER_FETCH = 4


@dataclass(frozen=True)
class ConversationRef:
    """The conversation that a reply is appended to."""

    conversation_id: str
    is_new: bool = False
    replaced_reply_id: str | None = None
    expected_reply_id: str | None = None  # must still be the last reply when this one is stored


def get_conversation(
    session: Session, conversation_id: str, user: str, *, lock: bool = False
) -> Conversation:
    conversation = session.get(Conversation, conversation_id, with_for_update=lock)
    # Another user's conversation is reported as missing, so that ids can't be probed.
    if conversation is None or conversation.user != user:
        raise NotFoundError(
            "conversation_id names no conversation of this user.", "conversation_id"
        )
    return conversation


def list_conversations(
    session: Session, user: str, limit: int, offset: int, id_prefix: str = ""
) -> Sequence[Conversation]:
    query = select(Conversation).where(Conversation.user == user)
    if id_prefix:
        query = query.where(Conversation.id.startswith(id_prefix, autoescape=True))
    query = query.order_by(Conversation.updated_at.desc(), Conversation.id)
    return session.scalars(query.limit(limit).offset(offset)).all()


def list_turns(session: Session, conversation_id: str, limit: int | None = None) -> list[Reply]:
    """Return the last `limit` replies that are not superseded, oldest first."""
    return list(session.scalars(_filter_turns(select(Reply), conversation_id, limit)))[::-1]


def stream_turns(
    session: Session, conversation_id: str, limit: int
) -> Result[Any, str, ReplySource | None]:
    """Return each turn's `messages`, `text` and `source`, newest first, a few rows at a time."""
    query = _filter_turns(select(Reply.messages, Reply.text, Reply.source), conversation_id, limit)
    return session.execute(query.execution_options(yield_per=_TURNS_PER_FETCH))


def is_learnable(session: Session, conversation_id: str, limit: int) -> bool:
    """Return whether the user allowed learning from each of the last `limit` turns."""
    rows = session.execute(_filter_turns(select(Reply.learn, Reply.script), conversation_id, limit))
    return all(learn or (script or {}).get("learn") for learn, script in rows.all())


def check_last_reply(
    session: Session, conversation_id: str, expected_reply_id: str | None
) -> str | None:
    """Return the last reply's id. Raise `ConflictError` if `expected_reply_id` is another.

    A person's replies may follow `expected_reply_id`: they arrive while the user is typing.
    """
    reply_id = session.scalar(_filter_turns(select(Reply.id), conversation_id, 1))
    if expected_reply_id in (None, reply_id):
        return reply_id
    is_candidate = Reply.source.is_distinct_from("human") | (Reply.id == expected_reply_id)
    query = _filter_turns(select(Reply.id).where(is_candidate), conversation_id, 1)
    if session.scalar(query) != expected_reply_id:
        raise ConflictError(
            "expected_reply_id is not the last reply of this conversation. Read it again.",
            "expected_reply_id",
            "stale_conversation",
        )
    return reply_id


def delete_conversation(session: Session, conversation_id: str, user: str) -> None:
    """Delete the conversation with its replies and their ratings."""
    acquire_advisory_lock(session)  # before the row lock, in the same order as an erasure
    get_conversation(session, conversation_id, user, lock=True)
    tombstones.write_tombstones(session, Reply.conversation_id == conversation_id)
    session.execute(delete(Conversation).where(Conversation.id == conversation_id))


def log_reply(session: Session, reply: Reply, conversation_ref: ConversationRef | None) -> None:
    """Store `reply`, in the conversation `conversation_ref` if there is one."""
    if conversation_ref:
        _update_conversation(session, reply, conversation_ref)
        reply.conversation_id = conversation_ref.conversation_id
    session.add(reply)


def _update_conversation(session: Session, reply: Reply, conversation_ref: ConversationRef) -> None:
    """Create or lock the conversation for `reply`, and supersede the reply that it replaces."""
    conversation_id = conversation_ref.conversation_id
    if conversation_ref.is_new:
        title = " ".join(reply.history[-1].content.split())[:_MAX_TITLE_LENGTH]
        session.add(Conversation(id=conversation_id, user=reply.user, title=title))
        session.flush()
    else:
        conversation = get_conversation(session, conversation_id, reply.user, lock=True)
        conversation.updated_at = get_current_time()
        is_answered = (Handoff.conversation_id == conversation_id) & (Handoff.status == "answered")
        changes = {"status": "waiting", "updated_at": conversation.updated_at}
        session.connection().execute(update(Handoff).where(is_answered).values(changes))
    if conversation_ref.expected_reply_id:  # another replica may have stored a reply meanwhile
        check_last_reply(session, conversation_id, conversation_ref.expected_reply_id)
    if replaced_id := conversation_ref.replaced_reply_id:
        session.execute(update(Reply).where(Reply.id == replaced_id).values(superseded=True))


def _filter_turns[*Columns](
    query: Select[*Columns], conversation_id: str, limit: int | None
) -> Select[*Columns]:
    query = query.where(Reply.conversation_id == conversation_id, ~Reply.superseded)
    return query.order_by(Reply.number.desc()).limit(limit)
