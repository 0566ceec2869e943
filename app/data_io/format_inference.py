"""Infers properties that only a whole file shows: its rating scales, its date order and
whether its cells are JSON.

Each is inferred in a separate pass over the file, when a row first needs it.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import islice
from math import inf

from pydantic import ValidationError

from app.data_io.columns import normalize_name
from app.data_io.errors import FileError, RowError, UnusableRowError
from app.data_io.exports.chat import Chat, ExportReader
from app.data_io.exports.detection import ExportDetector
from app.data_io.json_cells import decode_json
from app.data_io.masks import MASKING_VALUES_BY_FLAG
from app.data_io.scores import (
    UNIT_SCALE,
    ClassName,
    RatingScale,
    RawRating,
    infer_scale,
    parse_rating,
)
from app.data_io.source import SourceFile
from app.data_io.timestamps import detect_day_first, parse_timestamp

_SAMPLED_ROW_COUNT = 1000
_MAX_PLAUSIBLE_RATING = 10
_RATING_KEYWORD = re.compile(
    "(?<![a-z])(score|rating|quality|verdict|grade|feedback|thumb|vote|reward|stars)", re.IGNORECASE
)
# Also common for other things, so a nested key of this name is judged by its values.
_FLAG_KEYWORD = re.compile("(?<![a-z])(label|(?:dis)?liked?|helpful)", re.IGNORECASE)
_RATING_ROLES = {"score", "downs", "correction"}
_DEMONSTRATION_ROLES = {
    *("messages", "prompt", "input", "response", "system", "history", "user", "learn")
}
_ID_SUFFIX = re.compile(r"((?i:[_ ]id)|[a-z]I[Dd])$")
_ID_COLUMN_NAMES = {"", "id", "no", "nr", "n", "number", "index", "idx", "row", "turn", "unnamed0"}


@dataclass
class _RatingEvidence:
    has_ratings: bool = False
    # The non-empty cells of the columns outside a demonstration's roles, and the ratings in them.
    non_empty_counts: Counter[str] = field(default_factory=Counter)
    rating_counts: Counter[str] = field(default_factory=Counter)

    def add_cell(self, column: str, cell: object) -> None:
        if isinstance(decode_json(cell), dict):
            return  # its rating-like keys have columns of their own
        try:
            rating = parse_rating(cell)
        except RowError:
            self.non_empty_counts[column] += 1
            if isinstance(cell, ClassName):
                self.rating_counts[column] += 1
            return
        if rating:
            self.non_empty_counts[column] += 1
            if rating.scale or abs(rating.value) <= _MAX_PLAUSIBLE_RATING:
                self.rating_counts[column] += 1


@dataclass
class FileFormatInference:
    source: SourceFile
    explicit_scale: RatingScale | None = None  # from --scale
    day_first: bool | None = None  # from --day-first or --month-first, or else inferred
    skip_bad_rows: bool = False
    scale_by_column: dict[str, RatingScale] = field(default_factory=dict, init=False)

    def normalize_rating(self, column: str, rating: RawRating) -> float:
        """Return the score in [-1, 1] of a `rating` from `column`."""
        # With --scale=1:0, "true" flags a bad reply, so the explicit scale overrides the flag's.
        is_inverted_flag = rating.scale is UNIT_SCALE and self.explicit_scale == RatingScale(1, 0)
        if rating.scale and not is_inverted_flag:
            return rating.scale.normalize_value(rating.value)
        if column not in self.scale_by_column:
            self.scale_by_column[column] = self.explicit_scale or self._infer_scale(column)
        return self.scale_by_column[column].normalize_value(rating.value)

    def parse_timestamp(self, cell: object) -> datetime | None:
        return parse_timestamp(cell, self._infer_day_first)

    def check_no_unmapped_ratings(self) -> None:
        """Raise FileError if a column with no role seems to hold ratings.

        Importing rated replies as demonstrations would train on the bad replies too.
        """
        if "score" in self.source.columns.overrides or not (column := self._rating_like_column):
            return
        advice = f'If so, add --column "score={column}", and --scale=1:0 if it flags the bad ones.'
        # Ignoring a column that is named like a rating would import the bad replies as good.
        if not _RATING_KEYWORD.search(column):
            advice += " Only if it says nothing about the replies' quality, add --column score="
        raise FileError(f'"{column}" may hold ratings', option_advice=advice)

    def convert_row(
        self, row: Mapping[str, object], reader: ExportReader | None
    ) -> Chat | dict[str, object]:
        """Return a chat, or else the row's cells plus the ratings that are nested in them."""
        converted = reader.convert_row(row) if reader else row
        return converted if isinstance(converted, Chat) else self._flatten_ratings(converted)

    @cached_property
    def exports(self) -> ExportDetector:
        return ExportDetector(self.source.path)

    @property
    def has_ratings(self) -> bool:
        """Whether any row has a rating column, or any chat a rated message."""
        return self._rating_evidence.has_ratings

    @cached_property
    def has_json_cells(self) -> bool:
        """Whether every sampled prompt is encoded as JSON, which people's questions are not."""
        mapper = self.source.columns
        rows = islice(self._iter_rows(), _SAMPLED_ROW_COUNT)
        cells = (row.get(mapper.map_roles(row).get("prompt", "")) for row in rows)
        is_encoded = [decode_json(cell) is not cell for cell in cells if cell]
        return bool(is_encoded) and all(is_encoded)

    def _iter_converted_rows(self) -> Iterator[Chat | dict[str, object]]:
        for _, row in self.source.iter_rows():
            if isinstance(row, dict):
                # The importer reports the error when it reaches the row.
                with suppress(RowError, UnusableRowError, ValidationError):
                    yield self.convert_row(row, self.exports.find_reader(row))

    def _iter_rows(self) -> Iterator[dict[str, object]]:
        return (row for row in self._iter_converted_rows() if isinstance(row, dict))

    def _flatten_ratings(self, row: Mapping[str, object]) -> dict[str, object]:
        """Return `row` plus the rating-like keys of its objects, named as in `metadata.rating`.

        Of a list, only the last item is searched.
        """
        flattened_row = dict(row)
        for column, cell in row.items():
            value = decode_json(cell) if isinstance(cell, str) and "{" in cell else cell
            nested = value[-1] if isinstance(value, list) and value else value
            if not isinstance(nested, dict):
                continue
            rating_keys = [key for key in nested if _is_rating_name(key)]
            # A reply's text may be JSON that has such a key.
            if rating_keys and (
                value is cell or column != self.source.columns.map_roles(row).get("response")
            ):
                flattened_row |= {f"{column}.{key}": nested[key] for key in rating_keys}
        return flattened_row

    def _read_rating(self, row: Mapping[str, object], column: str) -> RawRating | None:
        with suppress(KeyError, RowError):  # converting a row is slow, and seldom needed
            return parse_rating(row[column])
        cells = self.convert_row(row, self.exports.find_reader(row))
        return parse_rating(cells.get(column)) if isinstance(cells, dict) else None

    def _infer_scale(self, column: str) -> RatingScale:
        min_value = inf
        max_value = -inf
        first_error = None
        for location, row in self.source.iter_rows():
            try:
                rating = self._read_rating(row, column) if isinstance(row, dict) else None
            except UnusableRowError, ValidationError:
                continue
            except RowError as error:
                first_error = first_error or FileError(str(error), location)
                continue
            if rating and rating.scale is None:
                min_value = min(min_value, rating.value)
                max_value = max(max_value, rating.value)
        try:
            return infer_scale(column, min_value, max_value)
        except FileError as scale_error:
            # The invalid cell may be the one that would show the scale.
            raise first_error if first_error and not self.skip_bad_rows else scale_error from None

    def _infer_day_first(self, ambiguous_date: str) -> bool:
        if self.day_first is None:
            mapper = self.source.columns
            cells = (row.get(mapper.map_roles(row).get("time", "")) for row in self._iter_rows())
            detected_orders = set(map(detect_day_first, cells)) - {None}
            if len(detected_orders) != 1:
                raise FileError(
                    f'the date "{ambiguous_date}" is ambiguous',
                    option_advice="Add --day-first or --month-first.",
                )
            self.day_first = detected_orders.pop()
        return bool(self.day_first)

    @cached_property
    def _rating_evidence(self) -> _RatingEvidence:
        """Read up to the first rating. Few replies are rated, so no sample of rows would do."""
        evidence = _RatingEvidence()
        for row in self._iter_converted_rows():
            if isinstance(row, Chat):
                if row.list_rated_ids():
                    return _RatingEvidence(has_ratings=True)
                continue
            column_by_role = self.source.columns.map_roles(row)
            if not _RATING_ROLES.isdisjoint(column_by_role):
                return _RatingEvidence(has_ratings=True)
            for column in row.keys() - map(column_by_role.get, _DEMONSTRATION_ROLES):
                if evidence.non_empty_counts[column] < _SAMPLED_ROW_COUNT:
                    evidence.add_cell(column, row[column])
        return evidence

    @cached_property
    def _rating_like_column(self) -> str | None:
        """A column outside a demonstration's roles whose name, or most cells, suggest ratings."""
        evidence = self._rating_evidence
        for column, non_empty_count in sorted(evidence.non_empty_counts.items()):
            is_mostly_ratings = 2 * evidence.rating_counts[column] > non_empty_count
            is_mask = normalize_name(column) in MASKING_VALUES_BY_FLAG
            if not (is_mask or _is_id_column(column)) and (
                is_mostly_ratings or _RATING_KEYWORD.search(column)
            ):
                return column
        return None


@lru_cache(maxsize=1024)
def _is_rating_name(name: str) -> bool:
    return bool(_RATING_KEYWORD.search(name) or _FLAG_KEYWORD.search(name))


def _is_id_column(column: str) -> bool:
    return normalize_name(column) in _ID_COLUMN_NAMES or bool(_ID_SUFFIX.search(column))
