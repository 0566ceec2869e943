"""One conversation in full, as an admin sees it: with sources, citations and ratings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from app.errors import NotFoundError
from app.store.knowledge import Citation
from app.store.tables import Rating, Reply, ReplySource

_MAX_TURN_COUNT = 200
_MAX_FOLLOWING_TURN_COUNT = 50  # after the requested reply, which leaves room for earlier ones


@dataclass(frozen=True)
class TranscriptMessage:
    role: str
    content: str


@dataclass(frozen=True)
class TranscriptRating:
    user: str
    score: float
    comment: str | None
    correction: str | None


@dataclass(frozen=True)
class TranscriptTurn:
    reply_id: str
    message: str | None  # None if the reply follows no new message of the user
    question: str  # the last message, with its subject if it is a follow-up
    reply: str
    source: ReplySource | None
    confidence: float | None
    citations: list[Citation]
    version: int | None  # None for an imported reply
    learn: bool
    superseded: bool
    ratings: list[TranscriptRating]
    created_at: datetime


@dataclass(frozen=True)
class Transcript:
    conversation_id: str | None
    user: str
    earlier_messages: list[TranscriptMessage]  # the history that a stateless request sent
    turns: list[TranscriptTurn]
    omitted_count: int  # replies
    ratings: list[TranscriptRating]  # of the whole conversation


def get_transcript(session: Session, conversation_or_reply_id: str) -> Transcript:
    """Return the conversation with that id, or that of the reply with that id."""
    reply = session.scalar(select(Reply).where(Reply.id == conversation_or_reply_id))
    conversation_id = reply.conversation_id if reply else conversation_or_reply_id
    if reply and conversation_id is None:
        replies, omitted_count = [reply], 0
    else:
        replies, omitted_count = _load_replies(session, conversation_id, reply)
    if not replies:
        raise NotFoundError("id names no conversation or reply.", "id")
    ratings = _load_ratings(session, replies, conversation_id)
    turns = [
        _build_turn(reply, previous_reply, ratings[reply.id])
        for previous_reply, reply in zip([None, *replies], replies, strict=False)
    ]
    return Transcript(
        conversation_id=conversation_id,
        user=replies[0].user,
        earlier_messages=[] if conversation_id else list_earlier_messages(replies[0]),
        turns=turns,
        omitted_count=omitted_count,
        ratings=ratings[None],
    )


def list_earlier_messages(reply: Reply) -> list[TranscriptMessage]:
    """Return the turns before the message that `reply` answers, without the system prompt."""
    return [
        TranscriptMessage(message.role, message.content)
        for message in reply.history[:-1]
        if message.role != "system"
    ]


def _load_replies(
    session: Session, conversation_id: str | None, included_reply: Reply | None
) -> tuple[list[Reply], int]:
    """Return the last replies that include `included_reply`, and the number of the others."""
    in_conversation = Reply.conversation_id == conversation_id
    numbers = session.scalars(
        select(Reply.number).where(in_conversation).order_by(Reply.number)
    ).all()
    end = len(numbers)
    if included_reply and end > _MAX_TURN_COUNT:
        end = numbers.index(included_reply.number) + 1 + _MAX_FOLLOWING_TURN_COUNT
    query = select(Reply).where(Reply.number.in_(numbers[:end][-_MAX_TURN_COUNT:]))
    replies = list(session.scalars(query.order_by(Reply.number)))
    return replies, len(numbers) - len(replies)


def _load_ratings(
    session: Session, replies: Sequence[Reply], conversation_id: str | None
) -> defaultdict[str | None, list[TranscriptRating]]:
    """Return the current ratings by reply id. Those of the whole conversation have None."""
    is_target: ColumnElement[bool] = Rating.reply_id.in_([reply.id for reply in replies])
    if conversation_id:
        is_target |= Rating.conversation_id == conversation_id
    ratings = defaultdict[str | None, list[TranscriptRating]](list)
    for rating in session.scalars(select(Rating).where(is_target, Rating.stands)):
        ratings[rating.reply_id].append(
            TranscriptRating(rating.user, rating.score or 0.0, rating.comment, rating.correction)
        )
    return ratings


def _build_turn(
    reply: Reply, previous_reply: Reply | None, ratings: list[TranscriptRating]
) -> TranscriptTurn:
    last_message = reply.history[-1]
    is_regenerated = previous_reply is not None and previous_reply.superseded
    has_new_message = reply.source != "human" and not is_regenerated
    return TranscriptTurn(
        reply_id=reply.id,
        message=last_message.content if has_new_message else None,
        question=reply.decision["query"] if reply.decision else last_message.content,
        reply=reply.text,
        source=reply.source,
        confidence=reply.confidence,
        citations=[Citation(**citation) for citation in reply.citations or ()],
        version=None if reply.imported else reply.version,
        learn=bool(reply.learn or (reply.script or {}).get("learn")),
        superseded=reply.superseded,
        ratings=ratings,
        created_at=reply.created_at,
    )
