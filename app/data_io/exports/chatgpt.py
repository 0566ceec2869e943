"""Reads ChatGPT's conversations.json, with the thumbs of a message_feedback.json beside it."""

import re
import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ValidationError

from app.data_io.errors import HAS_MEDIA, USES_TOOLS, FileError, UnusableRowError
from app.data_io.exports.chat import Chat, ChatMessage, ExportReader, format_comment
from app.data_io.json_cells import decode_json
from app.data_io.json_rows import iter_json_rows
from app.data_io.spool import Spool

FEEDBACK_FILE_NAME = "message_feedback.json"

_HIDDEN_CONTENT_TYPES = {
    "thoughts",
    "reasoning_recap",
    "user_editable_context",
    "model_editable_context",
}
_HIDDEN_FLAGS = ("is_visually_hidden_from_conversation", "is_thinking_preamble_message")
# Private-use characters delimit the citations and widgets that a web search leaves in a reply.
_SEARCH_MARKER = re.compile("\ue200[^\ue201]*\ue201")


class _Author(BaseModel):
    role: str


class _Content(BaseModel):
    content_type: str = "text"
    parts: list[Any] | None = None


class _Message(BaseModel):
    author: _Author
    content: _Content
    create_time: Any = None
    status: str | None = None
    recipient: str | None = None
    metadata: dict[str, Any] | None = None


class _Node(BaseModel):
    parent: str | None = None
    message: _Message | None = None


class _Conversation(BaseModel):
    id: str | None = None
    conversation_id: str | None = None
    mapping: dict[str, _Node]
    current_node: str | None = None
    create_time: Any = None


class _Feedback(BaseModel):
    id: str | None = None
    message_id: str | None = None
    conversation_id: str
    rating: str | None = None
    content: Any = None

    @property
    def comment(self) -> str | None:
        details = decode_json(self.content)
        text = details.get("text") if isinstance(details, dict) else None
        return format_comment(None, str(text or ""))


class ChatGptReader(ExportReader):
    product = "ChatGPT"

    def matches_row(self, row: Mapping[str, object]) -> bool:
        return isinstance(row.get("mapping"), dict) and ("current_node" in row or "title" in row)

    def convert_row(self, row: Mapping[str, object]) -> Chat:
        conversation = _Conversation.model_validate(row)
        messages = {node_id: _convert_node(node) for node_id, node in conversation.mapping.items()}
        conversation_id = conversation.conversation_id or conversation.id or ""
        feedback = self._feedback
        thumbs = feedback.iter_values(conversation_id) if feedback else ()
        for message_id, thumb, comment in thumbs:
            message = messages.get(message_id)
            if message is None:  # any of its replies may be the bad one
                raise UnusableRowError("have a thumb that names none of their messages")
            message.thumb = thumb
            message.comment = comment
        return Chat(
            messages,
            conversation.current_node,
            updated_at=conversation.create_time,
            export_has_thumbs=feedback is not None,
        )

    @cached_property
    def _feedback(self) -> Spool | None:
        """The message id, thumb and comment of each rating, by conversation id. None if none."""
        path = self.path.with_name(FEEDBACK_FILE_NAME)
        if not path.is_file():
            return None
        spool = Spool()
        weakref.finalize(self, spool.close)
        has_thumbs = False
        try:
            with path.open(encoding="utf-8-sig") as file:
                for _, row in iter_json_rows(file):
                    feedback = _Feedback.model_validate(row)
                    value = (feedback.message_id or feedback.id, feedback.rating, feedback.comment)
                    spool.add_value(feedback.conversation_id, value)
                    has_thumbs = True
        except (ValidationError, UnicodeDecodeError, FileError, OSError) as error:
            cause = f"the {FEEDBACK_FILE_NAME} beside it is not a readable list of ratings"
            raise FileError(cause) from error
        return spool if has_thumbs else None


def _convert_node(node: _Node) -> ChatMessage:
    message = node.message
    if message is None:
        return ChatMessage(node.parent, None)
    metadata = message.metadata or {}
    role = message.author.role
    if role == "tool" or message.recipient not in (None, "all"):
        return ChatMessage(node.parent, None, unusable_reason=USES_TOOLS)
    if message.content.content_type in _HIDDEN_CONTENT_TYPES or any(
        map(metadata.get, _HIDDEN_FLAGS)
    ):
        return ChatMessage(node.parent, None)
    parts = message.content.parts
    if (
        parts is None
        or metadata.get("attachments")
        or not all(isinstance(part, str) for part in parts)
    ):
        return ChatMessage(node.parent, role, unusable_reason=HAS_MEDIA)
    text = "\n".join(parts)
    finish_details = metadata.get("finish_details")
    finish_type = finish_details.get("type") if isinstance(finish_details, dict) else None
    is_finished = message.status in (None, "finished", "finished_successfully")
    return ChatMessage(
        node.parent,
        role if text else None,
        text,
        message.create_time,
        is_incomplete=not is_finished or finish_type in ("interrupted", "max_tokens"),
        unusable_reason=USES_TOOLS if _SEARCH_MARKER.search(text) else None,
    )
