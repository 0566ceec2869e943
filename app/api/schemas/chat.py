"""Request and response bodies of /v1/chat and /v1/conversations."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel

from app.api.schemas.common import TurnFields
from app.api.schemas.handoffs import HandoffOut
from app.api.schemas.ratings import RatingOut
from app.chat.checked_generation import get_source
from app.chat.response_stream import ResponseMetadata
from app.store.knowledge import Citation
from app.store.tables import Rating, Reply, ReplySource
from app.text_fields import Id, MessageText
from model.types import Completion, FinishReason


class RegenerateIn(TurnFields):
    stream: bool = False
    expected_reply_id: Id | None = None


class ChatIn(RegenerateIn):
    message: MessageText
    conversation_id: Id | None = None


class RuleOut(BaseModel):
    intent: str
    slots: dict[str, str]
    complete: bool


# The data of a stream's `start` event.
class ReplyStart(BaseModel):
    id: str
    conversation_id: str
    version: int

    @classmethod
    def from_metadata(cls, metadata: ResponseMetadata, **extra_fields: object) -> Self:
        fields = {
            "id": metadata.reply_ids[0],
            "conversation_id": metadata.conversation_id,
            "version": metadata.version,
        }
        return cls.model_validate(fields | extra_fields)


class ReplyOut(ReplyStart):
    reply: str
    finish_reason: FinishReason
    rule: RuleOut | None
    passages: list[str]
    source: ReplySource
    confidence: float | None
    citations: list[Citation]

    @classmethod
    def from_completion(cls, metadata: ResponseMetadata, completion: Completion) -> Self:
        return cls.from_metadata(
            metadata,
            reply=completion.text,
            finish_reason=completion.finish_reason,
            rule=metadata.plan.rule,
            passages=metadata.plan.passage_names,
            source=get_source(metadata.plan, completion),
            confidence=metadata.plan.confidence,
            citations=metadata.plan.citations,
        )


class TurnOut(BaseModel):
    id: str
    message: str
    reply: str
    version: int
    finish_reason: FinishReason
    rule: RuleOut | None
    passages: list[str]
    source: ReplySource | None  # None for an imported reply, or one stored by an earlier release
    confidence: float | None
    citations: list[Citation]
    rating: RatingOut | None
    created_at: datetime

    @classmethod
    def from_reply(cls, reply: Reply, rating: Rating | None) -> Self:
        return cls(
            id=reply.id,
            message=reply.history[-1].content,
            reply=reply.text,
            version=reply.version,
            finish_reason=reply.finish_reason,
            rule=(reply.script or {}).get("rule"),
            passages=reply.passages or [],
            source=reply.source,
            confidence=reply.confidence,
            citations=[Citation(**citation) for citation in reply.citations or []],
            rating=RatingOut.model_validate(rating) if rating else None,
            created_at=reply.created_at,
        )


class ConversationSummary(BaseModel, from_attributes=True):
    id: str
    title: str
    created_at: datetime
    updated_at: datetime


class ConversationList(BaseModel):
    data: list[ConversationSummary]


class ConversationOut(ConversationSummary):
    turns: list[TurnOut]
    rating: RatingOut | None
    handoff: HandoffOut | None  # the open one, or else the latest
