"""Reads Claude's conversations.json, which has no thumbs."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from app.data_io.errors import HAS_MEDIA
from app.data_io.exports.chat import Chat, ChatMessage, ExportReader


class _Message(BaseModel):
    uuid: str | None = None
    parent_message_uuid: str | None = None  # older exports are linear, and have none
    sender: str
    text: str | None = None
    content: list[dict[str, Any]] | None = None
    created_at: Any = None
    attachments: list[Any] | None = None
    files: list[Any] | None = None


class _Conversation(BaseModel):
    chat_messages: list[_Message]
    current_leaf_message_uuid: str | None = None


class ClaudeReader(ExportReader):
    product = "Claude"

    def matches_row(self, row: Mapping[str, object]) -> bool:
        messages = row.get("chat_messages")
        return isinstance(messages, list) and all(
            isinstance(message, dict) and "sender" in message for message in messages[:1]
        )

    def convert_row(self, row: Mapping[str, object]) -> Chat:
        conversation = _Conversation.model_validate(row)
        messages: dict[str, ChatMessage] = {}
        for index, message in enumerate(conversation.chat_messages):
            # `text` also holds the reasoning, so it is used only if there are no content blocks.
            blocks = [
                block for block in message.content or () if block.get("type") != "token_budget"
            ]
            messages[message.uuid or str(index)] = ChatMessage(
                message.parent_message_uuid or next(reversed(messages), None),
                "user" if message.sender == "human" else message.sender,
                blocks or message.text,
                message.created_at,
                unusable_reason=HAS_MEDIA if message.attachments or message.files else None,
            )
        return Chat(messages, conversation.current_leaf_message_uuid, export_has_thumbs=False)
