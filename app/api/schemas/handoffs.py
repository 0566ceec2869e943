"""Request and response bodies of /v1/handoffs and /v1/admin/handoffs."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from app.api.schemas.common import RequestBody
from app.store.tables import HandoffStatus, ReplySource
from app.text_fields import Id, MessageText, Text, UserName


class HandoffIn(RequestBody):
    conversation_id: Id
    contact: Annotated[Text, StringConstraints(max_length=300)] | None = None
    message: Annotated[Text, StringConstraints(max_length=5000)] | None = None
    user: UserName | None = None


class HandoffOut(BaseModel, from_attributes=True):
    id: str
    conversation_id: str
    status: HandoffStatus
    contact: str | None
    message: str | None
    created_at: datetime
    updated_at: datetime
    answered_at: datetime | None


class HandoffTurn(BaseModel):
    id: str
    message: str
    reply: str | None = Field(description="Null if the message was addressed to the person.")
    source: ReplySource | None


class AdminHandoffOut(HandoffOut):
    user: str
    question: str
    turns: list[HandoffTurn] = Field(description="The conversation's latest turns.")
    webhook_error: str | None
    webhook_due_at: datetime | None


class AdminHandoffList(BaseModel):
    data: list[AdminHandoffOut]
    handoff_enabled: bool


class HandoffReplyIn(RequestBody):
    text: MessageText
    close: bool = False
