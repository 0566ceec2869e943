"""Finds the numbers, prices, dates, addresses and URLs that a reply states and its source lacks."""

import calendar
import re
import unicodedata
from itertools import count
from typing import NamedTuple

from model.text.words import normalize_text

_SMALL_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_NUMBER_WORDS: dict[str, int] = {
    **dict(zip(_SMALL_NUMBERS.split(), count(0))),
    **dict(zip(_TENS.split(), count(20, 10))),
    **dict(zip(_ORDINALS.split(), count(3))),
}
_MONTHS = [month.name.lower() for month in calendar.Month]
_CURRENCY_PATTERNS = {
    "dollar": r"\$|dollars?|usd",
    "euro": r"€|euros?|eur",
    "pound": r"£|pounds?|gbp",
    "yen": r"¥|元|円|yen|yuan",
    "rupee": r"₹|rupees?|inr",
}
# A unit is a fact only together with a number: "30 days" does not support "30 months".
_UNIT_PATTERNS = {
    **_CURRENCY_PATTERNS,
    "percent": r"%|per ?cent",
    "am": r"a\.?m",
    "pm": r"p\.?m",
    **{unit: f"{unit}s?" for unit in ("cent", "minute", "hour", "day", "week", "month", "year")},
    **{month: f"{month}|{month[:3]}" for month in _MONTHS},
}
_UNITS = {
    unit: re.compile(rf"(?:(?<![a-z])|(?![a-z]))(?:{pattern})(?:(?![a-z])|(?<![a-z]))")
    for unit, pattern in _UNIT_PATTERNS.items()
}
_PREFIX_UNITS = {*_CURRENCY_PATTERNS, *_MONTHS}
_MAX_UNIT_LENGTH = 12  # characters, with the separator

_LINK_PATTERN = re.compile(
    r"(?<![a-z\d.+_-])(?:[a-z]+://[^\s<>\"'`()\[\]|]+"
    r"|(?:[a-z\d.+_-]+@)?(?:[a-z\d-]+\.)+[a-z]{2,}\b(?:[/:?#][^\s<>\"'`()\[\]|]*)?)",
    re.ASCII | re.IGNORECASE,
)
_STREET_PATTERN = re.compile(
    r"(?:\d+\w?,? )?(?:(?!(?:The|At|On|In|Visit) )[A-Z][\w'-]* ){1,3}"
    r"(?:Street|St|Road|Rd|Avenue|Ave|Lane|Boulevard|Blvd|Drive|Square|Way|Place)\b"
    r"|\b\w+(?:straße|strasse|platz|gasse)\b(?: \d+)?|\b[Rr]ue (?:de |du |la |des )*\w+"
)
# Words that state a quantity, a price or a date without a digit.
_FACT_WORDS = (
    *("hundred", "thousand", "million", "billion", "trillion", "dozen"),
    *(day.name.lower() for day in calendar.Day),
    *(month for month in _MONTHS if month != "may"),
    *("(?<=in )may", "(?<=until )may", "(?<=since )may", "(?<!feel )free(?! to)"),
)
_FACT_WORD_PATTERN = re.compile(
    rf"\b({'|'.join(_FACT_WORDS)})s?\b"
    r"|([二三四五六七八九十百千万两][零一二三四五六七八九十百千万]*)"
)
_NUMBER_WORD_PATTERN = re.compile(
    rf"\b(?:({_TENS.replace(' ', '|')})[ -])?({'|'.join(_NUMBER_WORDS)})\b"
)
_CODE_PATTERN = re.compile(r"(?<![a-z\d])(?!usd|eur|gbp|inr)[a-z]+\d[a-z\d]*")
_NUMBER_PATTERN = re.compile(r"\d+(?:[.,:/-]\d+)*")
_LIST_MARKER_PATTERN = re.compile(r"^ *(\d{1,2})[.)] +(?=\S)", re.MULTILINE)


class Fact(NamedTuple):
    value: str
    unit: str = ""

    def __str__(self) -> str:
        return f"{self.value} {self.unit}".strip()


class FactChecker:
    """Compares facts by value. Number words, dates and streets are recognized mainly in English."""

    def __init__(self, source: str) -> None:
        text = normalize_text(source).lower()
        facts = _extract_facts(source)
        table = "\n".join(line for line in text.splitlines() if line.startswith("|"))
        cell_values = {fact.value for fact in _extract_facts(table) if not fact.unit}
        table_units = {unit for unit, pattern in _UNITS.items() if pattern.search(table)}
        self._text = " ".join(text.split())
        self._facts = {
            *facts,
            *(Fact(fact.value) for fact in facts),
            *(Fact(part) for fact in facts for part in _split_fact(fact.value)),
            # A table has its units in the header.
            *(Fact(value, unit) for value in cell_values for unit in table_units),
        }

    def find_unsupported_facts(self, reply: str) -> list[str]:
        """Return the facts that `reply` states and the source lacks."""
        facts = _extract_facts(_remove_list_markers(reply)) - self._facts
        streets = [
            street
            for street in _STREET_PATTERN.findall(normalize_text(reply))
            if not re.search(rf"\b{re.escape(street.lower())}\b", self._text)
        ]
        return sorted(map(str, facts)) + streets


def _extract_facts(text: str) -> set[Fact]:
    text = normalize_text(text)
    facts = {Fact(_normalize_link(link)) for link in _LINK_PATTERN.findall(text)}
    text = _LINK_PATTERN.sub(" ", text).lower().replace("*", "").replace("\u2013", "-")
    text = re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), text)
    facts |= {Fact("".join(groups)) for groups in _FACT_WORD_PATTERN.findall(text)}
    facts |= set(map(Fact, _CODE_PATTERN.findall(text)))
    text = _NUMBER_WORD_PATTERN.sub(_replace_number_word, _CODE_PATTERN.sub(" ", text))
    for match in _NUMBER_PATTERN.finditer(text):
        value = _normalize_number(match[0])
        facts |= {Fact(value, unit) for unit in _find_units(match) or [""]}
    return facts


def _replace_number_word(match: re.Match[str]) -> str:
    """Return the digits of the number in `match`. Without a unit, "one" is usually a pronoun."""
    if match[0] == "one" and not _find_units(match):
        return match[0]
    return str(sum(_NUMBER_WORDS[word] for word in match.groups() if word))


def _find_units(number: re.Match[str]) -> list[str]:
    """Return the units that directly precede or follow `number`."""
    before = number.string[max(number.start() - _MAX_UNIT_LENGTH, 0) : number.start()].rstrip(" ")
    after = number.string[number.end() : number.end() + 2 * _MAX_UNIT_LENGTH]
    after = re.sub(r"^(?:st|nd|rd|th)?[ -]?(?:of |business |working )?", "", after)
    return [
        unit
        for unit, pattern in _UNITS.items()
        if pattern.match(after)
        or (unit in _PREFIX_UNITS and any(m.end() == len(before) for m in pattern.finditer(before)))
    ]


def _normalize_number(number: str) -> str:
    """Return "1200" for "1,200.00". Other zeros count: versions 1.1 and 1.10 differ."""
    if re.fullmatch(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?", number):
        number = number.replace(",", "")
    return number.removesuffix(".00")


def _normalize_link(link: str) -> str:
    """Return `link` without its scheme and trailing punctuation. Only its path keeps its case."""
    link = re.sub(r"^(?:https?://)?(?:www\.)?", "", link, flags=re.IGNORECASE).rstrip(".,;:!?*/")
    host, slash, path = link.partition("/")
    return host.lower() + slash + path


def _split_fact(value: str) -> list[str]:
    """Return what `value` supports besides itself: a range's or a date's numbers, a link's host."""
    if _NUMBER_PATTERN.fullmatch(value):
        return re.split(r"[/-]", value)
    return [value.partition("/")[0]]


def _remove_list_markers(text: str) -> str:
    """Return `text` without the numbers of a list that counts from 1."""
    item_count = 0

    def remove_marker(marker: re.Match[str]) -> str:
        nonlocal item_count
        if int(marker[1]) not in (1, item_count + 1):
            return marker[0]
        item_count = int(marker[1])
        return ""

    return _LIST_MARKER_PATTERN.sub(remove_marker, text)
