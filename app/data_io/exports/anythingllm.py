"""Reads AnythingLLM's export of workspace chats, as CSV or JSON."""

from collections.abc import Mapping

from app.data_io.columns import normalize_header
from app.data_io.errors import HAS_MEDIA, HAS_NO_REPLY, UnusableRowError
from app.data_io.exports.chat import ExportReader

_REQUIRED_COLUMNS = frozenset({"workspace", "prompt", "response", "sentat"})
# Each stands for any number of people, who would otherwise weigh as one rater.
_ANONYMOUS_USERS = ("unknown user", "API")


class AnythingLlmReader(ExportReader):
    product = "AnythingLLM"

    def matches_row(self, row: Mapping[str, object]) -> bool:
        return normalize_header(tuple(row)).keys() >= _REQUIRED_COLUMNS

    def convert_row(self, row: Mapping[str, object]) -> Mapping[str, object]:
        if row.get("attachments"):
            raise UnusableRowError(HAS_MEDIA)
        column_by_name = normalize_header(tuple(row))
        if not row[column_by_name["response"]]:  # as after a stopped reply
            raise UnusableRowError(HAS_NO_REPLY)
        user_column = column_by_name.get("username")
        if user_column and row[user_column] in _ANONYMOUS_USERS:
            return {**row, user_column: None}
        return row
