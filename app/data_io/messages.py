"""Parses messages in the formats of OpenAI, Anthropic, ShareGPT, TRL, LLaMA-Factory and Alpaca."""

import json
import re
from ast import literal_eval
from collections.abc import Mapping
from contextlib import suppress
from math import isnan

from app.data_io.errors import HAS_MEDIA, USES_TOOLS, RowError, UnusableRowError
from app.data_io.masks import is_masked, may_be_rated_down
from app.data_io.reasoning import strip_reasoning
from app.data_io.records import Turn
from model.types import Role

_ALIASES_BY_ROLE: dict[Role, str] = {
    "system": "system developer",
    "user": "user human prompter",
    "assistant": "assistant gpt bot model chatgpt ai bing bard",
}
_ROLE_BY_ALIAS = {
    alias: role for role, aliases in _ALIASES_BY_ROLE.items() for alias in aliases.split()
}
_TOOL_ROLES = {"tool", "function", "function_call", "observation", "ipython"}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool")
_CONTENT_KEYS = ("content", "value", "parts")
_TEXT_PART_TYPES = {"", "text", "input_text", "output_text"}
_REASONING_PART_TYPES = {"reasoning", "thinking", "think", "redacted_thinking"}
_MESSAGE_LIST_PREFIX = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")
_TRANSCRIPT_SPEAKER = re.compile(r"(?:^|\n\n)(Human|Assistant):")


def parse_text(cell: object) -> str:
    """Return a scalar `cell` as stripped text. A missing value gives ""."""
    if isinstance(cell, str):
        return cell.replace("\r\n", "\n").strip()
    if isinstance(cell, dict | list):
        raise RowError("it has a list or an object where text is expected")
    if cell is None or (isinstance(cell, float) and isnan(cell)):  # pandas writes a blank as NaN
        return ""
    if isinstance(cell, float) and cell.is_integer():  # a workbook stores integers as floats
        return str(int(cell))
    if isinstance(cell, bytes):  # a Parquet column that its writer didn't mark as text
        try:
            return parse_text(cell.decode())
        except UnicodeDecodeError as error:
            raise RowError("it has binary data where text is expected") from error
    return parse_text(str(cell))


def parse_turns(cell: object, default_role: Role) -> list[Turn]:
    """Return the messages in `cell`. Plain text is one message with `default_role`."""
    if isinstance(cell, str) and _MESSAGE_LIST_PREFIX.match(cell):
        cell = _parse_serialized_list(cell)
    if isinstance(cell, dict):
        cell = cell.get("messages", [cell])
    if isinstance(cell, list):
        return [turn for item in cell for turn in _parse_list_item(item, is_last=item is cell[-1])]
    text = parse_text(cell)
    return [_build_turn(default_role, text)] if text else []


def parse_dialogue(cell: object) -> list[Turn]:
    """Like `parse_turns`, but text must be a serialized list or a "Human: ..." transcript."""
    if not isinstance(cell, str):
        return parse_turns(cell, "user")
    if not cell.strip():
        return []
    preamble, *parts = _TRANSCRIPT_SPEAKER.split(cell.strip())
    if preamble:
        return parse_turns(_parse_serialized_list(cell), "user")
    return [
        _build_turn(_ROLE_BY_ALIAS[speaker.lower()], parse_text(text))
        for speaker, text in zip(parts[::2], parts[1::2], strict=True)
    ]


def get_speaker(fields: Mapping[str, object]) -> str:
    """Return the lowercase role name of a message, or "" if it has none."""
    langchain_type = fields.get("type") if fields.get("type") in _LANGCHAIN_TYPES else None
    return str(fields.get("role") or fields.get("from") or langchain_type or "").strip().lower()


def _build_turn(role: Role, text: str) -> Turn:
    content = strip_reasoning(text) if role == "assistant" else text
    if text and not content:
        raise UnusableRowError("have reasoning and no reply")
    return {"role": role, "content": content}


def _parse_serialized_list(cell: str) -> list[object]:
    """Parse JSON, or pandas' repr of a list or an array, which has line breaks for commas."""
    text = re.sub(r"\}\n *\{", "}, {", cell.strip())
    for deserialize in (json.loads, literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(items := deserialize(text), list):
                return items
    raise RowError("it has plain text where a list of messages is expected")


def _parse_list_item(item: object, *, is_last: bool) -> list[Turn]:
    if isinstance(item, dict) and len(item) == 2:  # most messages are plain, so this is first
        alias, content = item.get("role"), item.get("content")
        if isinstance(content, str) and isinstance(alias, str) and alias in _ROLE_BY_ALIAS:
            return [_build_turn(_ROLE_BY_ALIAS[alias], parse_text(content))]
    if isinstance(item, list) and len(item) == 2:  # a [prompt, reply] pair of Alpaca's history
        return [
            Turn(role="user", content=parse_text(item[0])),
            _build_turn("assistant", parse_text(item[1])),
        ]
    fields = {key.lower(): value for key, value in item.items()} if isinstance(item, dict) else {}
    speaker = get_speaker(fields)
    # Training on such a reply would make the model state facts that only the tool provided.
    if speaker in _TOOL_ROLES or fields.get("tool_calls") or fields.get("function_call"):
        raise UnusableRowError(USES_TOOLS)
    if "reasoning" in (speaker, fields.get("type")) or fields.get("channel") == "analysis":
        return []
    if not speaker or fields.keys().isdisjoint(_CONTENT_KEYS):
        raise RowError("a message lacks its role or its content")
    if speaker not in _ROLE_BY_ALIAS:
        raise RowError(f'the role "{speaker[:40]}" is not system, user or assistant')
    content = _get_first_value(fields, _CONTENT_KEYS)
    parts = _select_text_parts(content) if isinstance(content, list) else [{"text": content}]
    text = "\n".join([parse_text(_get_part_text(part)) for part in parts])
    turn = _build_turn(_ROLE_BY_ALIAS[speaker], text)
    is_masked_reply = turn["role"] == "assistant" and (
        any(map(is_masked, (fields, *parts))) or may_be_rated_down(fields, is_scale_known=is_last)
    )
    if is_masked_reply or fields.get("weight") in (0, "0"):
        turn["weight"] = 0
    return [turn]


def _select_text_parts(parts: list[object]) -> list[dict[str, object]]:
    """Return `parts` without the reasoning. Raise UnusableRowError if another one is not text."""
    text_parts = []
    for item in parts:
        part: dict[str, object] = item if isinstance(item, dict) else {"text": item}
        part_type = str(part.get("type") or "").lower()
        if part_type in _REASONING_PART_TYPES or part.get("thought") is True:
            continue
        if "tool" in part_type or "function" in part_type:
            raise UnusableRowError(USES_TOOLS)
        if part_type not in _TEXT_PART_TYPES or _get_part_text(part) is None:
            raise UnusableRowError(HAS_MEDIA)
        text_parts.append(part)
    return text_parts


def _get_part_text(part: Mapping[str, object]) -> object:
    text = _get_first_value(part, ("text", "value", "content"))
    return text.get("value") if isinstance(text, dict) else text  # OpenAI's Assistants API


def _get_first_value(fields: Mapping[str, object], keys: tuple[str, ...]) -> object:
    """Skip nulls, since Parquet gives every message the keys of all the others."""
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None
