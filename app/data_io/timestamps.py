"""Parses timestamps in common formats. One with no time zone is taken as UTC."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from warnings import catch_warnings

from dateutil import parser

from app.data_io.errors import RowError
from app.store.columns import convert_to_utc, get_current_time

# The day and the month, in either order, followed by the year.
_DAY_MONTH_DATE = re.compile(r"(?P<first>\d\d?)(?P<separator>[/.-])(?P<second>\d\d?)\2\d")
_NUMERIC_TIMESTAMP = re.compile(r"(\d{5}|\d{9,13})([.,]\d+)?")  # Excel's days, or Unix time
# JavaScript's Date.toString(), which ends with the zone's name in any language.
_JAVASCRIPT_DATE = re.compile(r"\w{3} (\w{3}) (\d\d) (\d{4}) ([\d:]{8}) GMT([+-]\d{4})(?: \(.*\))?")
_MONTH_NAMES = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# dateutil would negate the offset of "GMT+1", as POSIX does.
_ZONE_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[+-]\d)", re.IGNORECASE)
_EXCEL_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_MAX_EXCEL_DAYS = 100_000
_MAX_UNIX_SECONDS = 1e11  # larger values are milliseconds
_MAX_CLOCK_SKEW = timedelta(days=1)
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def detect_day_first(cell: object) -> bool | None:
    """Return whether the day precedes the month in `cell`, or None if that is undecidable."""
    match = _DAY_MONTH_DATE.match(str(cell).strip())
    if match is None:
        return None
    if int(match["second"]) > 12:
        return False
    if int(match["first"]) > 12 or match["separator"] == ".":
        return True
    return None


def parse_timestamp(cell: object, resolve_day_first: Callable[[str], bool]) -> datetime | None:
    """Return `cell` in UTC, or None if it is blank.

    `resolve_day_first` is called only for an ambiguous date such as 01/02/2026.
    """
    text = "" if cell is None else str(cell).strip()
    if not text:
        return None
    try:
        timestamp = convert_to_utc(_parse_datetime(text, resolve_day_first))
    except (ValueError, OverflowError, OSError) as error:
        raise RowError(f'"{text[:40]}" is not a date') from error
    if not _UNIX_EPOCH <= timestamp <= get_current_time() + _MAX_CLOCK_SKEW:
        raise RowError(f'"{text[:40]}" is in the future, or is not a complete date')
    return timestamp


def _parse_datetime(text: str, resolve_day_first: Callable[[str], bool]) -> datetime:
    if _NUMERIC_TIMESTAMP.fullmatch(text):
        number = float(text.replace(",", "."))
        if number < _MAX_EXCEL_DAYS:
            return _EXCEL_EPOCH + timedelta(seconds=round(number * 24 * 3600))
        return datetime.fromtimestamp(number / 1000 if number > _MAX_UNIX_SECONDS else number, UTC)
    if match := _JAVASCRIPT_DATE.fullmatch(text):
        month_name, day, year, time, offset = match.groups()
        text = f"{year}-{_MONTH_NAMES.index(month_name.lower()) + 1:02}-{day}T{time}{offset}"
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    text = _ZONE_BEFORE_OFFSET.sub("", text)
    match = _DAY_MONTH_DATE.match(text)
    day_first = detect_day_first(text)
    if match and day_first is None and int(match["first"]) != int(match["second"]):
        day_first = resolve_day_first(text)
    with catch_warnings(action="ignore"):  # dateutil warns about unknown time zone names
        return parser.parse(text, default=datetime.min, dayfirst=bool(day_first))
