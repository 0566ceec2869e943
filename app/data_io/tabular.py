"""Streams the rows of a CSV, TSV or Excel file, and detects its delimiter and its header row."""

import csv
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Literal, TextIO

from python_calamine import CalamineError, CalamineWorkbook

from app.data_io.columns import ColumnMapper
from app.data_io.errors import FileError, RowError
from app.data_io.json_rows import MAX_ROW_CHARACTERS
from app.data_io.worksheets import Worksheet

# Both yield a location with each row: as a list of cells, or as a dict by column or a `RowError`.
_RawRows = Iterator[tuple[str, Sequence[object]]]
_ParsedRows = Iterator[tuple[str, object]]
_Quoting = Literal[0, 3]  # csv.QUOTE_MINIMAL or csv.QUOTE_NONE

_DELIMITERS = ",;\t|"
_MAX_HEADER_SEARCH_ROWS = 50
_TEXT_ROLES = frozenset({"prompt", "input", "response", "chosen", "rejected", "correction"})


class _MissingHeaderError(FileError):
    def __init__(self) -> None:
        super().__init__(
            "no header names a prompt and a response column",
            option_advice="If yours have other names, give them, as in "
            "--column prompt=Kysymys --column response=Vastaus.",
        )


def iter_csv_rows(stream: TextIO, columns: ColumnMapper) -> _ParsedRows:
    """Yield the rows below the header of a seekable CSV or TSV `stream`."""
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    delimiter = _detect_delimiter(stream, columns)
    quoting: _Quoting = csv.QUOTE_MINIMAL
    if delimiter == "\t":
        try:
            deque(_read_csv(stream, delimiter, quoting), maxlen=0)
        except FileError:
            quoting = csv.QUOTE_NONE  # Excel quotes a TSV's cells, and most programs don't
    rows = _read_csv(stream, delimiter, quoting)
    return _apply_header(_find_header(rows, columns) or [], rows)


def iter_workbook_rows(
    path: Path,
    columns: ColumnMapper,
    skipped_sheets: set[str],
    on_progress: Callable[[float], None],
) -> _ParsedRows:
    """Yield the rows of each sheet that has a header, and add the others to `skipped_sheets`."""
    has_header = False
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            for sheet_name in workbook.sheet_names:
                sheet = Worksheet(path, workbook, sheet_name)
                rows = _read_sheet(sheet, on_progress)
                if header := _find_header(rows, columns):
                    sheet.text_columns = [
                        header.index(name)
                        for role, name in columns.map_roles(header).items()
                        if role in _TEXT_ROLES
                    ]
                    has_header = True
                    yield from _apply_header(header, rows)
                else:
                    skipped_sheets.add(sheet_name)
    except CalamineError as error:
        raise FileError(f"this is not a workbook that can be read ({error})") from error
    if not has_header:
        raise _MissingHeaderError


def _read_sheet(sheet: Worksheet, on_progress: Callable[[float], None]) -> _RawRows:
    for row_number, row in enumerate(sheet.iter_rows(), 1):
        on_progress(row_number / sheet.row_count)
        yield row


def _detect_delimiter(stream: TextIO, columns: ColumnMapper) -> str:
    for delimiter in _DELIMITERS:
        if _find_header(_read_csv(stream, delimiter, csv.QUOTE_MINIMAL, strict=False), columns):
            return delimiter
    raise _MissingHeaderError


def _read_csv(
    stream: TextIO, delimiter: str, quoting: _Quoting, *, strict: bool = True
) -> _RawRows:
    stream.seek(0)
    lines = iter(partial(stream.readline, MAX_ROW_CHARACTERS + 1), "")
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, strict=strict, skipinitialspace=True
    )
    line_number = 1
    try:
        for cells in reader:
            yield f"line {line_number}", cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        cause = f"a quotation mark is unbalanced, or a cell is too long ({error})"
        raise FileError(cause, f"line {line_number}") from error


def _find_header(rows: _RawRows, columns: ColumnMapper) -> list[str] | None:
    """Consume `rows` through the first one that names dialogue columns, and return its names."""
    candidates = (_clean_column_names(cells) for _, cells in rows if not _is_blank(cells))
    for names in islice(candidates, _MAX_HEADER_SEARCH_ROWS):
        if {"sender", "text", "isCreatedByUser"} <= set(names):
            raise FileError(
                "this is LibreChat's CSV, which lacks the thumbs. Export the chat as JSON"
            )
        # A single cell is a title, even if it reads like a column's name, as "Conversations" does.
        is_title = sum(map(bool, names)) <= 1 and names != ["messages"]
        if not is_title and columns.has_dialogue_columns(names):
            return names
    return None


def _apply_header(header: list[str], rows: _RawRows) -> _ParsedRows:
    for location, cells in rows:
        if _is_blank(cells):
            continue
        if header[0] in str(cells[0]) and _clean_column_names(cells) == header:
            continue  # concatenated files repeat their header
        if len(cells) > len(header) and not _is_blank(cells[len(header) :]):
            cause = f"it has {len(cells)} cells and the header {len(header)}"
            yield location, RowError(f"{cause}. Quote text that contains the delimiter")
        else:
            yield location, dict(zip(header, chain(cells, repeat("")), strict=False))


def _clean_column_names(cells: Iterable[object]) -> list[str]:
    return [str(cell).strip().lstrip("\ufeff") for cell in cells]


def _is_blank(cells: Iterable[object]) -> bool:
    return not "".join(map(str, cells)).strip()
