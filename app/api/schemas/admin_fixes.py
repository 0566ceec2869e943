"""Request and response bodies of the fix routes."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from app.api.schemas.admin_topics import TopicExampleOut
from app.api.schemas.common import RequestBody
from app.knowledge.fix_drafts import FixKind
from app.text_fields import Id, MessageText


class FixIn(RequestBody):
    kind: FixKind
    questions: Annotated[list[MessageText], Field(min_length=1, max_length=100)]
    answer: MessageText | None = Field(
        default=None, description="A new answer's text, or the part of a linked passage to send."
    )
    item_id: Id | None = Field(default=None, description="The answer or passage to link to.")
    reply_id: Id | None = Field(default=None, description="The reply that the fix starts from.")


class FixPreviewOut(BaseModel):
    caught_count: int = Field(description="The logged questions that now get the fix's reply.")
    is_lower_bound: bool = Field(description="Whether counting stopped at its limit.")
    examples: list[TopicExampleOut] = Field(description="Up to 10 of them, the least similar.")
    near_misses: list[TopicExampleOut] = Field(description="The 10 most similar that it misses.")


class FixOut(BaseModel):
    id: str = Field(description="For a new answer, also the answer's id.")
    kind: FixKind
    questions: list[str]
    answer: str | None = Field(description="The reply. None if out of scope, or not live.")
    item_id: str | None
    is_live: bool = Field(description="False if the linked answer or passage has been removed.")
    caught_count: int = Field(description="When the fix was made.")
    created_at: datetime


class CreatedFixOut(FixOut, FixPreviewOut):
    pass


class FixList(BaseModel):
    data: list[FixOut]
