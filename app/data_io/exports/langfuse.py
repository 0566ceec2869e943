"""Reads Langfuse's export of traces or observations, as CSV, JSON or JSONL.

Each score has a column of its own name, whose cells list the values that it was given.
"""

from collections.abc import Mapping
from functools import lru_cache
from statistics import fmean

from app.data_io.columns import normalize_header
from app.data_io.errors import UnusableRowError
from app.data_io.exports.chat import ExportReader
from app.data_io.json_cells import decode_json, unwrap_payload

_REQUIRED_COLUMNS = frozenset({"id", "name", "input", "output"})
_TIME_COLUMNS = frozenset({"timestamp", "starttime"})
_TRACING_COLUMNS = frozenset({"userid", "sessionid", "traceid"})
# Flags and counts would be taken for ratings, and `comments` is a list of objects.
_IGNORED_COLUMNS = frozenset(
    [
        "bookmarked",
        "public",
        "release",
        "version",
        "tags",
        "tracetags",
        "comments",
        "latency",
        "timetofirsttoken",
        "usage",
        "promptversion",
        "errorcount",
        "warningcount",
        "defaultcount",
        "debugcount",
        "observationcount",
        "toolcalls",
        "toolcallnames",
        "toolcallscount",
        "tooldefinitionscount",
        "tokenspersecond",
    ]
)
_IGNORED_SUFFIXES = ("tokens", "cost", "usage", "price")


class LangfuseReader(ExportReader):
    product = "Langfuse"

    def matches_row(self, row: Mapping[str, object]) -> bool:
        names = normalize_header(tuple(row)).keys()
        return bool(
            names >= _REQUIRED_COLUMNS and names & _TIME_COLUMNS and names & _TRACING_COLUMNS
        )

    def convert_row(self, row: Mapping[str, object]) -> Mapping[str, object]:
        cells = {}
        for name, column in _select_columns(tuple(row)):
            cell = decode_json(row[column])
            if name in ("input", "output"):
                cell = _unwrap_dialogue(cell, is_input=name == "input")
            elif isinstance(cell, list):
                cell = _merge_scores(cell)
            cells["timestamp" if name == "starttime" else column] = cell
        return cells


@lru_cache(maxsize=16)
def _select_columns(header: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return the normalized and the original name of each column that is not ignored."""
    return [
        (name, column)
        for name, column in normalize_header(header).items()
        if name not in _IGNORED_COLUMNS and not name.endswith(_IGNORED_SUFFIXES)
    ]


def _unwrap_dialogue(cell: object, *, is_input: bool) -> object:
    if isinstance(cell, str) and cell.startswith(("{", "[")):
        cell = decode_json(cell)  # some versions encode it twice
    if not isinstance(cell, dict | list) and cell not in (None, ""):
        return cell
    content = unwrap_payload(cell, "user" if is_input else "assistant")
    if not content:
        raise UnusableRowError("are traces with no message in their input or output")
    return content


def _merge_scores(values: list[object]) -> object:
    numbers = [value for value in values if isinstance(value, int | float)]
    if numbers and len(numbers) == len(values):
        return fmean(numbers)
    # Categories that disagree stay a list, which is reported if the column is used as the score.
    return values[0] if len(set(map(str, values))) == 1 else values or None
