"""Streams the rows of a JSON file: a top-level list, JSON Lines, or concatenated objects."""

import json
import re
from collections.abc import Iterator
from typing import TextIO

from app.data_io.errors import FileError, RowError

MAX_ROW_CHARACTERS = 32 << 20  # frontends embed images in their chats

_CHUNK_CHARACTERS = 1 << 20
_WHITESPACE = re.compile(r"[\s\ufeff]*")  # concatenated files each start with a byte-order mark
_DECODER = json.JSONDecoder()
_WRAPPER_KEYS = ("data", "items", "rows")


class _InvalidJsonError(FileError):
    """A syntax error. Outside a list it affects only one row."""


def iter_json_rows(stream: TextIO) -> Iterator[tuple[str, object]]:
    """Yield each row's location and value. An invalid line's value is a `RowError`."""
    scanner = _JsonScanner(stream)
    while character := scanner.peek_character():
        if character == "[":
            yield from _iter_list_items(scanner)
            continue
        location = f"line {scanner.line_number}"
        try:
            value = scanner.read_value()
        except _InvalidJsonError as error:
            suffix = "" if error.location == location else f" on {error.location}"
            yield location, RowError(f"{error}{suffix}")
            scanner.skip_row()
            continue
        if rows := _unwrap_rows(value):
            for item_number, row in enumerate(rows, 1):
                yield f"{location}, item {item_number}", row
        else:
            yield location, value


def _iter_list_items(scanner: _JsonScanner) -> Iterator[tuple[str, object]]:
    scanner.skip_character()
    item_number = 0
    while scanner.peek_character() != "]":
        item_number += 1
        # The line number alone is not enough, since a list is often written on one line.
        yield f"line {scanner.line_number}, item {item_number}", scanner.read_value()
        delimiter = scanner.peek_character()
        if delimiter == ",":
            scanner.skip_character()
        elif delimiter != "]":
            cause = "a comma is missing" if delimiter else "the file ends inside its list"
            raise FileError(f"this is not valid JSON: {cause}", f"line {scanner.line_number}")
    scanner.skip_character()


def _unwrap_rows(value: object) -> list[object]:
    """Return the rows of a wrapper such as `{"data": [...]}`, or [] if `value` is no wrapper."""
    if not isinstance(value, dict):
        return []
    if value and all(isinstance(column, dict) and "0" in column for column in value.values()):
        raise FileError('it holds columns, not rows. In pandas, save with orient="records"')
    for key in _WRAPPER_KEYS:
        if isinstance(rows := value.get(key), list):
            return rows
    return []


class _JsonScanner:
    """Buffers a stream for `json.JSONDecoder`. Streaming parsers report no line numbers."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._buffer = ""
        self._position = 0
        self.line_number = 1

    def peek_character(self) -> str:
        """Skip whitespace, and return the next character, or "" at the end of the stream."""
        while True:
            whitespace = _WHITESPACE.match(self._buffer, self._position)
            self._advance_to(whitespace.end() if whitespace else self._position)
            if self._position < len(self._buffer) or not self._read_chunk():
                return self._buffer[self._position : self._position + 1]

    def skip_character(self) -> None:
        self._position += 1

    def skip_row(self) -> None:
        """Advance to the next line that starts with "{", or to the end of the stream."""
        while (end := self._buffer.find("\n{", self._position)) < 0:
            self._advance_to(max(self._position, len(self._buffer) - 1))
            if not self._read_chunk():
                end = len(self._buffer)
                break
        self._advance_to(end)

    def read_value(self) -> object:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                self._extend_buffer_or_raise(error)
            except (RecursionError, ValueError) as error:
                cause = "this row is nested too deeply, or holds too long a number"
                raise FileError(cause, f"line {self.line_number}") from error
            else:
                self._advance_to(end)
                return value

    def _extend_buffer_or_raise(self, error: json.JSONDecodeError) -> None:
        # No JSON token spans lines, so an error before a line break is not caused by truncation.
        is_syntax_error = self._buffer.find("\n", error.pos) >= 0
        error_line = self.line_number + self._buffer.count("\n", self._position, error.pos)
        if not is_syntax_error and len(self._buffer) - self._position > MAX_ROW_CHARACTERS:
            cause = f"this row is not valid JSON, or has over {MAX_ROW_CHARACTERS:,} characters"
            raise FileError(cause, f"line {self.line_number}") from error
        if is_syntax_error or not self._read_chunk():
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            message = f"this is not valid JSON ({cause})"
            raise _InvalidJsonError(message, f"line {error_line}") from error

    def _advance_to(self, position: int) -> None:
        self.line_number += self._buffer.count("\n", self._position, position)
        self._position = position

    def _read_chunk(self) -> bool:
        """Drop the consumed text and append a chunk. Return False at the end of the stream."""
        unconsumed = self._buffer[self._position :]
        chunk = self._stream.read(max(_CHUNK_CHARACTERS, len(unconsumed)))
        self._buffer = unconsumed + chunk
        self._position = 0
        return bool(chunk)
