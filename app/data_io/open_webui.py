"""Parses Open WebUI's feedback records, from its export or its API."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from app.data_io.dialogues import split_reply
from app.data_io.errors import UnusableRowError
from app.data_io.exports.chat import Chat, format_comment
from app.data_io.exports.open_webui import compute_reply_id, read_history
from app.data_io.records import RatingRecord, ReplyRecord, Turn, UtcTimestamp
from app.data_io.scores import SIGNED_SCALE, parse_rating
from app.data_io.staging import LoggedReplyRating
from app.store import record_queries
from app.text_fields import Text, UserName


class _FeedbackData(BaseModel):
    rating: str | float | None = None
    reason: Text | None = None
    comment: Text | None = None


class _FeedbackMetadata(BaseModel):
    chat_id: Text | None = None
    message_id: Text | None = None


class Feedback(BaseModel):
    user_id: UserName = Field(min_length=1)
    data: _FeedbackData | None = None
    meta: _FeedbackMetadata | None = None
    snapshot: Any = None
    updated_at: UtcTimestamp

    @property
    def message_id(self) -> str | None:
        return self.meta.message_id if self.meta else None

    def to_rating_record(self) -> RatingRecord:
        data = self.data or _FeedbackData()
        rating = parse_rating(data.rating)
        if rating is None or self.message_id is None:
            raise UnusableRowError("are Open WebUI records with no rating of a message")
        return RatingRecord(
            user=self.user_id,
            score=SIGNED_SCALE.normalize_value(rating.value),
            comment=format_comment(data.reason, data.comment),
            created_at=self.updated_at,
        )

    def find_logged_reply_id(self, session: Session) -> str | None:
        """Return the id of the rated reply, if this service generated it."""
        return record_queries.find_frontend_reply_id(session, self.message_id or "", self.user_id)


def is_feedback(row: Mapping[str, object]) -> bool:
    return {"user_id", "type", "updated_at"} <= row.keys() and ("data" in row or "meta" in row)


def parse_feedback(row: Mapping[str, object], session: Session) -> ReplyRecord | LoggedReplyRating:
    """Return a rating of the logged reply, or else a new reply from the record's chat snapshot."""
    feedback = Feedback.model_validate(row)
    rating = feedback.to_rating_record()
    if reply_id := feedback.find_logged_reply_id(session):
        return LoggedReplyRating(reply_id, rating)
    history, text = split_reply(_parse_rated_branch(feedback))
    chat_id = feedback.meta.chat_id if feedback.meta else None
    return ReplyRecord(
        id=compute_reply_id(chat_id, feedback.message_id, feedback.user_id),
        user=feedback.user_id,
        created_at=feedback.updated_at,
        messages=history,
        text=text,
        ratings=[rating],
    )


def _parse_rated_branch(feedback: Feedback) -> list[Turn]:
    """Return the turns on the path from the root of the chat's tree to the rated message."""
    messages = feedback.snapshot
    for key in ("chat", "chat", "history", "messages"):
        messages = messages.get(key) if isinstance(messages, dict) else None
    if not isinstance(messages, dict) or feedback.message_id not in messages:
        raise UnusableRowError("are Open WebUI ratings with no copy of their chat")
    turns = Chat(read_history(messages)).parse_branch(feedback.message_id)
    if not (turns and turns[-1]["content"]):
        raise UnusableRowError("are Open WebUI ratings of an empty reply")
    return turns
