"""Reads LibreChat's JSON export of a conversation: a list of messages, or a nested tree."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from app.data_io.errors import HAS_MEDIA
from app.data_io.exports.chat import Chat, ChatMessage, ExportReader, format_comment


class _Feedback(BaseModel):
    rating: str | None = None
    tag: str | dict[str, Any] | None = None
    text: str | None = None


_NO_FEEDBACK = _Feedback()


class _Message(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    message_id: str
    parent_message_id: str | None = None
    is_created_by_user: bool
    text: str | None = None
    content: list[dict[str, Any] | None] | None = None
    created_at: Any = None
    error: bool | None = None
    unfinished: bool | None = None
    files: list[Any] | None = None
    feedback: _Feedback | None = None


class LibreChatReader(ExportReader):
    product = "LibreChat"

    def matches_row(self, row: Mapping[str, object]) -> bool:
        items = row.get("messagesTree") or row.get("messages")
        if not (isinstance(items, list) and items and isinstance(items[0], dict)):
            return False
        return "isCreatedByUser" in items[0]

    def convert_row(self, row: Mapping[str, object]) -> Chat:
        items = _flatten_tree(row.get("messagesTree") or row.get("messages"))
        messages = map(_Message.model_validate, items)
        return Chat({message.message_id: _convert_message(message) for message in messages})


def _flatten_tree(roots: Any) -> Iterator[object]:
    """Yield the messages depth first, so that the newest branch's leaf is last."""
    stack = roots[::-1]
    while stack:
        yield (item := stack.pop())
        if isinstance(children := item.get("children"), list):
            stack += [child for child in reversed(children) if isinstance(child, dict)]


def _convert_message(message: _Message) -> ChatMessage:
    feedback = message.feedback or _NO_FEEDBACK
    reason = feedback.tag.get("key") if isinstance(feedback.tag, dict) else feedback.tag
    parts = [part for part in message.content or () if part]
    valid_parts = [part for part in parts if part.get("type") != "error"]
    return ChatMessage(
        message.parent_message_id,
        "user" if message.is_created_by_user else "assistant",
        valid_parts or message.text,
        message.created_at,
        thumb=feedback.rating,
        comment=format_comment(str(reason or ""), feedback.text),
        is_incomplete=bool(message.error or message.unfinished or valid_parts != parts),
        unusable_reason=HAS_MEDIA if message.files else None,
    )
