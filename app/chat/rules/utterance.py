"""Normalizes a message, and marks its word boundaries for pattern matching."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

from model.text.words import UNSPACED_RANGES, normalize_text

MAX_MESSAGE_CHARACTERS = 1000
# RE2's word boundary is ASCII-only, and it has no look-around to build another from. So every
# boundary in a message is marked with a line break, which RE2 can assert: see `pattern_syntax`.
BOUNDARY_MARKER = "\n"

_UNSPACED = re.compile(f"[{UNSPACED_RANGES}]")  # any of these may end a word
# Word-internal punctuation: "7" must not match in "7:30", nor "can" in "can't".
_JOINER = re.compile(r"(?<=\d)[.,:](?=\d)|(?<=n)'(?=t\b)", re.IGNORECASE)
_UNPRINTABLE = re.compile("[\x00-\x1f\ud800-\udfff]")


def normalize_message(message: str) -> str:
    """Return `message` on one line, Unicode-normalized, within `MAX_MESSAGE_CHARACTERS`."""
    # Truncated twice, since normalization can make a text many times longer.
    text = normalize_text(_UNPRINTABLE.sub(" ", message.lstrip()[:MAX_MESSAGE_CHARACTERS]))
    return " ".join(text[:MAX_MESSAGE_CHARACTERS].split())


def mark_boundaries(text: str) -> str:
    """Return normalized `text` with a marker after each character that no word continues past."""
    is_in_word = [_is_word_character(character) for character in text]
    for joiner in _JOINER.finditer(text):
        is_in_word[joiner.start()] = True
    return "".join(
        character if all(flags) else character + BOUNDARY_MARKER
        for character, flags in zip(text, pairwise([*is_in_word, False]), strict=True)
    )


def remove_boundary_markers(marked_text: str) -> str:
    return marked_text.replace(BOUNDARY_MARKER, "").strip()


@lru_cache(maxsize=4096)
def _is_word_character(character: str) -> bool:
    is_alphanumeric = unicodedata.category(character)[0] in "LMN" or character == "_"
    return is_alphanumeric and not _UNSPACED.match(character)
