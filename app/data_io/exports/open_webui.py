"""Reads Open WebUI's export of chats, whose replies carry their thumbs."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter

from app.data_io.errors import HAS_MEDIA, USES_TOOLS
from app.data_io.exports.chat import Chat, ChatMessage, ExportReader, format_comment
from app.data_io.records import compute_digest

_TOOL_TAGS = ('<details type="tool_calls"', '<details type="code_interpreter"')


class _Annotation(BaseModel):
    rating: str | float | None = None
    reason: str | None = None
    comment: str | None = None


class _OutputItem(BaseModel):
    type: str
    content: Any = None


class _Message(BaseModel):
    parent_id: str | None = Field(None, alias="parentId")
    role: str | None = None
    content: Any = None
    output: list[_OutputItem] | None = None  # in the format of OpenAI's Responses API
    timestamp: Any = None
    done: bool | None = None
    error: Any = None
    files: Any = None
    sources: Any = None
    annotation: _Annotation | None = None


class _History(BaseModel):
    messages: Any
    current_id: str | None = Field(None, alias="currentId")


class _ChatBody(BaseModel):
    history: _History


class _ChatRow(BaseModel):
    id: str | None = None
    user_id: str | None = None
    updated_at: Any = None
    chat: _ChatBody


_MESSAGES_ADAPTER = TypeAdapter(dict[str, _Message | None])
_NO_ANNOTATION = _Annotation()


class OpenWebUiReader(ExportReader):
    product = "Open WebUI"

    def matches_row(self, row: Mapping[str, object]) -> bool:
        body = row.get("chat", row)  # older exports have only the body
        return isinstance(body, dict) and isinstance(body.get("history"), dict)

    def convert_row(self, row: Mapping[str, object]) -> Chat:
        export = _ChatRow.model_validate(row if "chat" in row else {"chat": row})
        history = export.chat.history
        messages = read_history(history.messages)
        return Chat(messages, history.current_id, export.user_id, export.updated_at, export.id)


def read_history(messages: object) -> dict[str, ChatMessage]:
    """Convert the `history.messages` of a chat."""
    return {
        message_id: _convert_message(message)
        for message_id, message in _MESSAGES_ADAPTER.validate_python(messages).items()
        if message
    }


def compute_reply_id(chat_id: str | None, message_id: str | None, user: str) -> str:
    """The chat and feedback exports share this id, so importing both adds one reply."""
    return f"import-{compute_digest({'chat_id': chat_id, 'message_id': message_id}, user)}"


def _convert_message(message: _Message) -> ChatMessage:
    annotation = message.annotation or _NO_ANNOTATION
    output = message.output or []
    output_parts = [
        part
        for item in output
        if item.type == "message" and isinstance(item.content, list)
        for part in item.content
    ]
    uses_tools = (
        message.sources
        or any(tag in str(message.content) for tag in _TOOL_TAGS)
        or any(item.type not in ("message", "reasoning") for item in output)
    )
    return ChatMessage(
        message.parent_id,
        message.role,
        message.content or output_parts,
        message.timestamp,
        thumb=annotation.rating,
        comment=format_comment(annotation.reason, annotation.comment),
        is_incomplete=bool(message.error) or message.done is False,
        unusable_reason=HAS_MEDIA if message.files else USES_TOOLS if uses_tools else None,
    )
