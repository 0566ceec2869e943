"""Formats and parses Rapport's CSV: one row per current rating, or per record that has none."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from app.data_io.columns import normalize_name
from app.data_io.errors import RowError
from app.data_io.format_inference import FileFormatInference
from app.data_io.messages import parse_text
from app.data_io.records import (
    RECORD_ADAPTER,
    DemonstrationRecord,
    RaterRecord,
    RatingRecord,
    Record,
    ReplyRecord,
    Turn,
)
from app.data_io.scores import SIGNED_SCALE, parse_rating

HEADER = (
    *("type", "id", "conversation_id", "created_at", "user", "version"),
    *("prompt", "response", "score", "comment", "correction", "review", "rater", "rated_at"),
    *("learn", "superseded", "finish_reason", "title", "updated_at", "history"),
)

_COLUMN_BY_NORMALIZED_NAME = {normalize_name(column): column for column in HEADER}
_BOOLEAN_COLUMNS = ("learn", "superseded")
_OPTIONAL_REPLY_COLUMNS = ("conversation_id", "version", "finish_reason")
_FREE_TEXT_COLUMNS = ("prompt", "response", "comment", "correction", "title")
# A spreadsheet evaluates a cell that starts with =, +, - or @ as a formula, and CSV readers drop
# leading whitespace. A leading apostrophe prevents both, and so must itself be escaped.
_UNSAFE_PREFIX = re.compile(r"['\s=+\-@\uff1d\uff0b\uff0d\uff20]")
# A spreadsheet may convert these to a number, a date or a boolean.
_CONVERTIBLE_TEXT = re.compile(r"(?=.*\d).{1,20}|true|false", re.IGNORECASE)


def format_rows(record: Record) -> list[list[object]]:
    """Return the rows of `record`, with cells in the order of `HEADER`. A rater has none."""
    if isinstance(record, RaterRecord):
        return []
    cells = dict(vars(record))
    if isinstance(record, ReplyRecord):
        cells |= _format_history(record.messages) | {"response": record.text}
    elif isinstance(record, DemonstrationRecord):
        cells |= _format_demonstration(record)
    latest_ratings = {rating.user: rating for rating in cells.get("ratings", ())}.values()
    rows = [cells | _format_rating(rating) for rating in latest_ratings if rating.score is not None]
    return [[_escape_cell(column, row.get(column)) for column in HEADER] for row in rows or [cells]]


def is_native_row(row: Mapping[str, object]) -> bool:
    if len(row) < len(HEADER):
        return False
    return _COLUMN_BY_NORMALIZED_NAME.keys() <= set(map(normalize_name, row))


def parse_row(row: Mapping[str, object], file_format: FileFormatInference) -> Record:
    """Return the record of a row that `format_rows` wrote, and that may have been edited since."""
    cells = {
        _COLUMN_BY_NORMALIZED_NAME.get(normalize_name(column), ""): _unescape_cell(cell)
        for column, cell in row.items()
    }
    messages = _parse_history(cells["history"])
    if cells["prompt"]:
        messages.append({"role": "user", "content": cells["prompt"]})
    record_type = cells["type"].strip().lower()
    if record_type == "demonstration":
        if cells["response"]:
            messages.append({"role": "assistant", "content": cells["response"]})
        return RECORD_ADAPTER.validate_python({"type": record_type, "messages": messages})
    fields: dict[str, Any] = {
        "type": record_type,
        "id": cells["id"].strip(),
        "user": cells["user"],
        "created_at": file_format.parse_timestamp(cells["created_at"]),
        "ratings": _parse_ratings(cells, file_format),
    }
    if record_type == "conversation":
        fields["title"] = cells["title"]
        fields["updated_at"] = file_format.parse_timestamp(cells["updated_at"])
        return RECORD_ADAPTER.validate_python(fields)
    for column in _OPTIONAL_REPLY_COLUMNS:
        if value := cells[column].strip():
            fields[column] = value
    for column in _BOOLEAN_COLUMNS:
        if flag := parse_rating(cells[column]):
            fields[column] = flag.value > 0
    fields |= {"messages": messages, "text": cells["response"]}
    return RECORD_ADAPTER.validate_python(fields)


def _parse_history(cell: str) -> list[object]:
    with suppress(ValueError, RecursionError):
        if isinstance(messages := json.loads(cell or "[]"), list):
            return messages
    raise RowError("its history is not a JSON list")


def _parse_ratings(
    cells: Mapping[str, str], file_format: FileFormatInference
) -> list[dict[str, object]]:
    rating = parse_rating(cells["score"])
    if rating is None:
        return []
    fields: dict[str, object] = {
        "user": cells["rater"] or cells["user"],
        "created_at": file_format.parse_timestamp(cells["rated_at"]),
        "score": SIGNED_SCALE.normalize_value(rating.value),
    }
    for column in ("comment", "correction", "review"):
        fields[column] = cells[column] or None
    return [fields]


def _format_history(messages: list[Turn]) -> dict[str, object]:
    """Return the `prompt` cell, for a final user message, and the `history` cell for the rest."""
    *history, last_turn = messages
    if last_turn["role"] == "user" and last_turn["content"]:
        return {"prompt": last_turn["content"], "history": json.dumps(history, ensure_ascii=False)}
    return {"prompt": None, "history": json.dumps(messages, ensure_ascii=False)}


def _format_demonstration(record: DemonstrationRecord) -> dict[str, object]:
    *history, last_turn = record.messages
    if last_turn["role"] == "assistant" and last_turn["content"] and "weight" not in last_turn:
        return _format_history(history) | {"response": last_turn["content"]}
    return _format_history(record.messages)


def _format_rating(rating: RatingRecord) -> dict[str, object]:
    cells = rating.model_dump(include={"score", "comment", "correction", "review"})
    return cells | {"rater": rating.user, "rated_at": rating.created_at}


def _escape_cell(column: str, value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if not isinstance(value, str):
        return value
    is_convertible = column in _FREE_TEXT_COLUMNS and _CONVERTIBLE_TEXT.fullmatch(value)
    return f"'{value}" if is_convertible or _UNSAFE_PREFIX.match(value) else value


def _unescape_cell(cell: object) -> str:
    text = cell if isinstance(cell, str) else parse_text(cell)
    return text.removeprefix("'")
