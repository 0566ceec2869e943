"""Terminal output that escapes control characters, and interprets no markup in users' text."""

import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NoReturn

import typer

# Control characters other than tab and newline, lone surrogates, and bidirectional overrides.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def escape_unprintable(text: str) -> str:
    """Replace what a terminal would interpret or can't encode with an escape such as `\\x1b`."""
    escaped_text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = sys.stdout.encoding
    return escaped_text.encode(encoding, "backslashreplace").decode(encoding)


def print_text(text: str = "", end: str = "\n") -> None:
    print(escape_unprintable(text), end=end, flush=True)


def exit_with_error(message: str) -> NoReturn:
    """Print `message` to stderr, and exit with code 1."""
    print(escape_unprintable(message), file=sys.stderr)
    raise typer.Exit(1)


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """Print each label and its value, unless that is None.

    Continuation lines are indented, so that a value can't imitate a label.
    """
    rows = [(label, str(value)) for label, value in fields if value is not None]
    label_width = max(len(label) for label, _ in rows) + 2
    for label, value in rows:
        print_text(label.ljust(label_width) + value.replace("\n", "\n" + " " * label_width))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. No cell is wrapped or truncated, so each can be copied."""
    text_rows = [
        [escape_unprintable("-" if cell is None else str(cell)) for cell in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(headings, *text_rows, strict=True)]
    for row in (headings, *text_rows):
        print_text("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


def format_local_time(iso_timestamp: str) -> str:
    return f"{datetime.fromisoformat(iso_timestamp).astimezone():%Y-%m-%d %H:%M}"


def format_count(count: int, noun: str) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
