"""Formats a number or a date as an Excel number format displays it, in the en-US locale."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal

_SECTION = re.compile(r'((?:"[^"]*"|\\.|[^;])*);')
_TOKEN = re.compile(
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|\[\$(?P<currency>[^\]-]*)[^\]]*\]'
    r"|(?P<ignored>[_*].|\[[A-Za-z]+\d*\])"  # padding, and colours
    r"|(?P<digits>[0#?]+(?:,[0#?]+)*(?:\.[0#?]+)?|\.[0#?]+)|(?P<general>(?i:General)|@)|(?P<other>.)"
)
# Exponents, fractions, conditions, scaling by thousands and times.
_UNSUPPORTED_CHARACTERS = frozenset("Ee/[,.dhmsy")
_DATE_TOKEN = re.compile(
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|(?P<code>\[h+\]|AM/PM|y+|m+|d+|h+|s+)'
    r"|(?P<ignored>\[.*?\]|[_*].|\.0+)|(?P<other>.)",
    re.IGNORECASE,
)
# Excel displays these in the reader's locale, so the file doesn't say if the day comes first.
_ISO_FORMAT_BY_LOCALE_FORMAT = {
    "General": "yyyy-mm-dd hh:mm:ss",
    "mm-dd-yy": "yyyy-mm-dd",
    "m/d/yy h:mm": "yyyy-mm-dd h:mm",
}
_STRFTIME_BY_CODE = {
    **{"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A"},
    "am/pm": "%p",
}
_EXCEL_EPOCH = datetime(1899, 12, 30)
_SIGNIFICANT_DIGITS = 15  # Excel's precision


def format_number(value: float, number_format: str) -> str:
    """Return `value` as displayed. Raise `ValueError` if `number_format` is not supported."""
    sections = _SECTION.findall(f"{number_format};")
    section_index = 1 if value < 0 else 2 if value == 0 else 0
    has_own_section = section_index < len(sections)
    tokens = list(_TOKEN.finditer(sections[section_index if has_own_section else 0]))
    if any(token["other"] in _UNSUPPORTED_CHARACTERS for token in tokens):
        raise ValueError(f"the number format {number_format} is not supported")
    magnitude = Decimal(f"{abs(value):.{_SIGNIFICANT_DIGITS}g}")
    magnitude *= 100 ** sum(token["other"] == "%" for token in tokens)
    digit_groups = _format_digit_groups(magnitude, [t["digits"] for t in tokens if t["digits"]])
    parts = ["-"] if value < 0 and not has_own_section else []
    for token in tokens:
        if token["digits"]:
            parts.append(digit_groups.pop(0))
        elif token["general"]:
            parts.append(f"{magnitude:f}")
        elif not token["ignored"]:
            parts.append("".join(filter(None, token.groups())))
    return "".join(parts).strip()


def format_date(value: date | time | timedelta, number_format: str) -> str:
    """Like `format_number`, for a date, a time of day or a duration."""
    if isinstance(value, timedelta):
        timestamp = _EXCEL_EPOCH + value
    elif isinstance(value, time):
        timestamp = datetime.combine(_EXCEL_EPOCH, value)
    else:
        timestamp = value if isinstance(value, datetime) else datetime.combine(value, time())
    timestamp += timedelta(milliseconds=500)  # rounds the stored fraction of a day to seconds
    section = _SECTION.findall(f"{number_format};")[0]
    tokens = list(_DATE_TOKEN.finditer(_ISO_FORMAT_BY_LOCALE_FORMAT.get(section, section)))
    codes = [token["code"].lower() for token in tokens if token["code"]]
    texts = (_format_date_code(timestamp, codes, index) for index in range(len(codes)))
    return "".join(
        next(texts) if token["code"] else "".join(filter(None, token.groups()))
        for token in tokens
        if not token["ignored"]
    ).strip()


def _format_date_code(timestamp: datetime, codes: list[str], index: int) -> str:
    code = codes[index]
    if code in _STRFTIME_BY_CODE:
        return timestamp.strftime(_STRFTIME_BY_CODE[code])
    if code.startswith("["):
        return str((timestamp - _EXCEL_EPOCH) // timedelta(hours=1)).zfill(len(code) - 2)
    if len(code) > 2 or code == "y":
        raise ValueError(f"the date format code {code} is not supported")
    # "m" is the minute after an hour or before a second, and otherwise the month.
    previous_code, _, next_code = ["", *codes, ""][index : index + 3]
    is_minute = "h" in previous_code or "s" in next_code
    number = {
        "m": timestamp.minute if is_minute else timestamp.month,
        "d": timestamp.day,
        "h": (timestamp.hour - 1) % 12 + 1 if "am/pm" in codes else timestamp.hour,
        "s": timestamp.second,
    }[code[0]]
    return str(number).zfill(len(code))


def _format_digit_groups(magnitude: Decimal, patterns: list[str]) -> list[str]:
    """Return the text of each of `patterns`. Several share the digits, as in 000-0000."""
    if not patterns:
        return []
    digits = _format_digits(magnitude, "".join(patterns))
    groups = []
    for pattern in reversed(patterns[1:]):
        groups.append(digits[-len(pattern) :])
        digits = digits[: -len(pattern)]
    return [digits, *reversed(groups)]


def _format_digits(magnitude: Decimal, pattern: str) -> str:
    integer_pattern, _, fraction_pattern = pattern.partition(".")
    scaled = magnitude.scaleb(len(fraction_pattern)).to_integral_value(ROUND_HALF_UP)
    integer, fraction = divmod(int(scaled), 10 ** len(fraction_pattern))
    integer_text = f"{integer:,}" if "," in pattern else str(integer)
    integer_text = integer_text.lstrip("0").zfill(integer_pattern.count("0"))
    fraction_text = str(fraction).zfill(len(fraction_pattern)).rstrip("0")
    fraction_text = fraction_text.ljust(fraction_pattern.count("0"), "0")
    return f"{integer_text}.{fraction_text}".removesuffix(".")
