"""Compiled patterns, and the CPU deadline that bounds their searches."""

import time
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import re2

from app.chat.rules.pattern_syntax import BOUNDARY, END, START, PatternError, translate_pattern
from app.chat.rules.utterance import mark_boundaries, normalize_message, remove_boundary_markers

MAX_PATTERN_CHARACTERS = 2000
# A search takes at most this many steps for each byte of a message.
MAX_INSTRUCTIONS = 100_000
_UNRELATED_MESSAGES = [
    mark_boundaries(text) for text in ("qzxj", "zq 7 jx vk", "xq, vj zk qq jj. Vq kx!")
]

Span = tuple[int, int]  # (start, end) in the output of `mark_boundaries`


class CpuDeadlineExceededError(Exception):
    """The total CPU time is spent. RE2 bounds only the time of a single search."""


class CpuDeadline:
    """A limit on the thread's CPU time, not wall time, so that load changes no result."""

    def __init__(self, seconds: float) -> None:
        self._expires_at = time.thread_time() + seconds

    def check(self) -> None:
        if time.thread_time() >= self._expires_at:
            raise CpuDeadlineExceededError


@dataclass(frozen=True)
class Match:
    span: Span
    text: str
    captures: dict[str, str]  # "" for a group that did not participate
    spans: dict[str, Span]


class Pattern:
    def __init__(
        self,
        expression: str,
        names: tuple[str, ...] = (),
        full_match: bool = False,
        phrase: str = "",
    ) -> None:
        """`names` lists the capture groups. `phrase` is the source, if it is a plain literal."""
        self._phrase = mark_boundaries(normalize_message(phrase).lower())
        self.expression = expression
        self.names = names
        start_anchor = START if full_match else BOUNDARY
        end_anchor = END if full_match else BOUNDARY
        self._regex = _compile_regex(f"{start_anchor}(?:{expression}){end_anchor}")
        if self._regex.programsize > MAX_INSTRUCTIONS:
            raise PatternError("it is too large; use + or * in place of a high count")

    def iter_matches(self, marked_text: str, deadline: CpuDeadline) -> Iterator[Match]:
        deadline.check()
        for regex_match in self._regex.finditer(marked_text):
            captures = dict.fromkeys(self.names, "")
            spans = {}
            for group_index, name in enumerate(self.names, 1):
                if text := regex_match.group(group_index):
                    captures[name] = remove_boundary_markers(text)
                    spans[name] = regex_match.span(group_index)
            yield Match(
                regex_match.span(), remove_boundary_markers(regex_match.group()), captures, spans
            )
            deadline.check()

    def search(self, marked_text: str, deadline: CpuDeadline) -> Match | None:
        return next(self.iter_matches(marked_text, deadline), None)

    def subsumes_pattern(self, other: Pattern, deadline: CpuDeadline) -> bool:
        """Return True only if this pattern provably matches every message that `other` does."""
        if self.expression == other.expression:
            return True
        # Avoids most searches, which matters since every pair of intents is compared.
        if self._phrase not in other._phrase:
            return False
        # A phrase proves nothing about an anchored or case-sensitive pattern.
        is_context_sensitive = any(part in self.expression for part in (START, END, "-i"))
        return bool(
            other._phrase and not is_context_sensitive and self.search(other._phrase, deadline)
        )

    def matches_anything(self) -> bool:
        return all(self._regex.search(message) for message in _UNRELATED_MESSAGES)


def parse_pattern(source: str, value_expressions: Mapping[str, str]) -> Pattern:
    names: list[str] = []
    _validate_source(source)
    expression = translate_pattern(source, value_expressions, names)
    is_literal = set(source).isdisjoint("\\.^$*+?()[]{}|")
    return Pattern(expression, tuple(names), phrase=source if is_literal else "")


def parse_value_pattern(source: str) -> str:
    """Return `source` as an expression without captures, which can be embedded in another."""
    _validate_source(source)
    return translate_pattern(source, {}, None)


def _validate_source(source: str) -> None:
    if len(source) > MAX_PATTERN_CHARACTERS:
        raise PatternError(f"it is over {MAX_PATTERN_CHARACTERS} characters long")
    if any(unicodedata.category(char) == "Cc" and not char.isspace() for char in source):
        raise PatternError("double quotes made a control character of a backslash; use single ones")
    # Compiled untranslated, so that an error message quotes the operator's own text.
    _compile_regex(source)


def _compile_regex(expression: str) -> Any:
    options = re2.Options()
    options.case_sensitive = False
    options.log_errors = False
    options.max_mem = 4 << 20
    try:
        return re2.compile(expression, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")[:100]
        # re2.error has no error code, so the hint is selected by the message.
        if cause.startswith(("invalid perl operator", "invalid named capture")):
            cause += " (RE2 has no look-around)"
        elif cause.startswith("no argument for repetition"):
            cause += " (write .* for any text)"
        raise PatternError(cause) from error
