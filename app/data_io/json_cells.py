"""Decodes JSON in a cell, and finds the messages or the text in a logged request or response."""

import json
from contextlib import suppress
from typing import Any

from app.data_io.columns import normalize_name
from app.data_io.messages import get_speaker
from model.types import Role

_TEXT_KEYS_BY_ROLE: dict[Role, tuple[str, ...]] = {
    "user": ("question", "query", "prompt", "input", "userinput", "usermessage", "text", "content"),
    "assistant": (
        "answer",
        "response",
        "reply",
        "completion",
        "output",
        "result",
        "text",
        "content",
    ),
    "system": (),
}


def decode_json(cell: object) -> object:
    """Return the string, list or object that `cell` encodes, or else `cell` itself."""
    if isinstance(cell, str) and cell.lstrip().startswith(('"', "[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def decode_dialogue_cell(cell: object, role: Role, *, is_json_column: bool) -> object:
    """Return the text or the messages in a prompt or response `cell`.

    Unless `is_json_column` is set, a quotation or an object that is no message stays text,
    since an answer may be either.
    """
    value = decode_json(cell)
    is_encoded = value is not cell
    if is_encoded and isinstance(value, str):
        if not (is_json_column or "\\" in str(cell)):
            return cell
        cell = value
        value = decode_json(value) if value.startswith(("{", "[")) else value  # encoded twice
    if not isinstance(value, dict | list):
        return value
    content = unwrap_payload(value, role)
    if not is_encoded:
        return value if content is None else content
    if isinstance(content, str):
        return content if is_json_column else cell
    return content if content and (is_json_column or _ends_with_role(content, role)) else cell


def unwrap_payload(value: object, role: Role) -> str | list[object] | None:
    """Return the text or the messages in `value`, or None if it holds neither."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        if value and all(map(_is_message, value)):
            return value
        return unwrap_payload(value[0], role) if len(value) == 1 else None
    if not isinstance(value, dict):
        return None
    if _is_message(value):
        return [value]
    fields = {normalize_name(key): field for key, field in value.items()}
    for key in ("messages", "choices", *_TEXT_KEYS_BY_ROLE[role], "message", "kwargs", "args"):
        if content := unwrap_payload(fields.get(key), role):
            return content
    return None


def _is_message(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    fields = {key.lower(): field for key, field in value.items()}
    return bool(fields.keys() & {"content", "value", "parts", "tool_calls"} and get_speaker(fields))


def _ends_with_role(messages: list[Any], role: Role) -> bool:
    """An answer that shows a request's body ends with a user's message, and must stay text."""
    return role != "assistant" or get_speaker(messages[-1]) not in ("user", "human")
