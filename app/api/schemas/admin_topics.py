"""Response bodies of the topic routes."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from app.store.tables import ReplySource


class ItemOut(BaseModel):
    id: str = Field(description="A link's `item_id`.")
    kind: Literal["answer", "passage"]
    document: str | None
    title: str
    text: str


class TopicExampleOut(BaseModel):
    reply_id: str
    message: str


class TrendPointOut(BaseModel):
    start: datetime
    question_count: int
    failure_count: int


class TopicOut(BaseModel):
    id: int
    label: str = Field(description="Its most central question, shortened.")
    gain: float = Field(description="Its open failures, weighted by how often it fails lately.")
    question_count: int
    open_count: int = Field(description="Failures that no change to the knowledge has resolved.")
    fallback_count: int
    thumbs_down_count: int
    low_confidence_count: int
    frustration_count: int
    complaints: dict[str, int] = Field(description="The number of comments of each kind.")
    trend: list[TrendPointOut] = Field(description="Equal intervals, the same for every topic.")
    needs: Literal["answer", "link"] = Field(description="A new answer, or a link to `suggestion`.")
    suggestion: ItemOut | None = Field(description="The nearest answer or passage.")
    examples: list[TopicExampleOut] = Field(description="Up to 10, open failures first.")


class TopicList(BaseModel):
    data: list[TopicOut]
    total: int = Field(description="The number of topics.")
    question_count: int = Field(description="The number of questions in all topics.")


class TopicMessageOut(BaseModel):
    role: str
    content: str


class TopicConversationOut(BaseModel):
    reply_id: str
    conversation_id: str | None
    question: str = Field(description="The last message, with its subject if it is a follow-up.")
    messages: list[TopicMessageOut] = Field(description="The turns before `reply`.")
    reply: str
    source: ReplySource | None
    confidence: float | None
    score: float | None = Field(description="The mean of its ratings.")
    comments: list[str]
    is_open: bool
    created_at: datetime


class TopicDetailOut(TopicOut):
    conversations: list[TopicConversationOut] = Field(description="Up to 20, open failures first.")
