"""Reads a worksheet's cells as they are displayed: merged, formatted and with their links."""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import date, time, timedelta
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from python_calamine import CalamineWorkbook, HyperlinksNotSupported, MergedCellsNotSupported
lazy from openpyxl import load_workbook

from app.data_io.errors import FileError
from app.data_io.number_formats import format_date, format_number

_Position = tuple[int, int]  # row and column, from 0
_FORMATTED_TYPES = (int, float, date, time, timedelta)
_LINK_FUNCTION = b"HYPERLINK("
_LINK_FORMULA = re.compile(r'=\s*HYPERLINK\(\s*(?:"((?:[^"]|"")*)"\s*[,)])?', re.IGNORECASE)
_CHUNK_BYTES = 1 << 20


class Worksheet:
    """Only xlsx has number formats and links here, and ods has no merged cells."""

    def __init__(self, path: Path, workbook: CalamineWorkbook, name: str) -> None:
        self._path = path
        self._name = name
        # Indexes into a row's cells. Scores and timestamps must keep their exact values.
        self.text_columns: list[int] = []
        try:
            self._sheet = workbook.get_sheet_by_name(
                name, load_merged_cells=True, load_hyperlinks=True
            )
            self._is_xlsx = True
        except HyperlinksNotSupported, MergedCellsNotSupported:
            self._is_xlsx = False
            self._sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            with suppress(MergedCellsNotSupported):
                self._sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        self.row_count = self._sheet.total_height + 1

    def iter_rows(self) -> Iterator[tuple[str, list[object]]]:
        """Yield each row's location and cells. `text_columns` may be set during the iteration."""
        if self._sheet.start is None:
            return
        first_column = self._sheet.start[1]
        merged_ends = self._get_merged_ends()
        merged_cells: dict[int, tuple[int, object]] = {}  # by index: the last row, and the value
        for row, raw_cells in enumerate(self._sheet.iter_rows()):
            cells: list[object] = list(raw_cells)
            is_blank = all(cell == "" for cell in cells)
            for index in self.text_columns:
                cells[index] = self._format_cell((row, first_column + index), cells[index])
            for index, (last_row, value) in merged_cells.items():
                if row <= last_row and not is_blank:
                    cells[index] = value
            for index, cell in enumerate(cells if merged_ends else ()):
                if last_row := merged_ends.get((row, first_column + index), 0):
                    merged_cells[index] = last_row, cell
            yield self._get_location(row), cells

    def _get_location(self, row: int) -> str:
        return f"sheet {self._name}, row {row + 1}"

    def _get_merged_ends(self) -> dict[_Position, int]:
        """Return the last row of each merged range, by its first cell."""
        with suppress(MergedCellsNotSupported):
            return {start: end[0] for start, end in self._sheet.merged_cell_ranges}
        return {}

    def _format_cell(self, position: _Position, value: object) -> object:
        if value == "":
            return value
        if isinstance(value, bool):
            value = str(value).upper()
        elif isinstance(value, _FORMATTED_TYPES):
            if not self._is_xlsx:
                cause = (
                    "a number's format, as in 15% for 0.15, is read only from xlsx. Save as xlsx"
                )
                raise FileError(cause, self._get_location(position[0]))
            number_format = self._number_formats.get(position, "General")
            try:
                if isinstance(value, int | float):
                    value = format_number(value, number_format)
                else:
                    value = format_date(value, number_format)
            except ValueError as error:
                cause = f"{error}. Enter the value as text"
                raise FileError(cause, self._get_location(position[0])) from error
        target = self._find_link_target(position, str(value)) if self._is_xlsx else None
        if target is None or target.removeprefix("mailto:").rstrip("/") in str(value):
            return value
        return f"{value} ({target})"

    def _find_link_target(self, position: _Position, text: str) -> str | None:
        if position not in self._formula_link_targets:
            return self._link_targets.get(position)
        target = self._formula_link_targets[position]
        if target is None and "://" not in text:
            cause = "the address of a HYPERLINK formula is computed. Enter the address as text"
            raise FileError(cause, self._get_location(position[0]))
        return None if target and target.startswith("#") else target  # "#" is within the workbook

    @cached_property
    def _formula_link_targets(self) -> dict[_Position, str | None]:
        """The addresses in HYPERLINK formulas, which calamine omits. A computed one is None."""
        if not _has_link_formula(self._path):
            return {}
        return {
            position: match[1] and match[1].replace('""', '"')
            for position, cell in self._iter_styled_cells(data_only=False)
            if cell.data_type == "f" and (match := _LINK_FORMULA.match(str(cell.value)))
        }

    @cached_property
    def _link_targets(self) -> dict[_Position, str]:
        last_row, last_column = self._sheet.end or (0, 0)
        return {
            position: f"{link.target}#{link.location}" if link.location else link.target
            for link in self._sheet.hyperlinks
            if link.target
            for (top, left), (bottom, right) in [link.range]
            for position in product(
                range(top, min(bottom, last_row) + 1), range(left, min(right, last_column) + 1)
            )
        }

    @cached_property
    def _number_formats(self) -> dict[_Position, str]:
        return {
            position: cell.number_format
            for position, cell in self._iter_styled_cells(data_only=True)
            if isinstance(cell.value, _FORMATTED_TYPES) and cell.number_format != "General"
        }

    def _iter_styled_cells(self, *, data_only: bool) -> Iterator[tuple[_Position, Any]]:
        """calamine reads no styles or formulas. openpyxl is slower, so it runs only if needed."""
        with (
            self._path.open("rb") as file,
            closing(load_workbook(file, read_only=True, data_only=data_only)) as workbook,
        ):
            sheet = workbook[self._name]
            sheet.reset_dimensions()  # some programs declare too small a range
            for cells in sheet.iter_rows():
                for cell in cells:
                    if cell.value is not None:
                        yield (cell.row - 1, cell.column - 1), cell


def _has_link_formula(path: Path) -> bool:
    with ZipFile(path) as archive:
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                with archive.open(name) as file:
                    tail = b""
                    for chunk in iter(partial(file.read, _CHUNK_BYTES), b""):
                        if _LINK_FUNCTION in (tail + chunk).upper():
                            return True
                        tail = chunk[-len(_LINK_FUNCTION) :]
    return False
