"""Splits text into the terms of lexical search."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

from model.text.stop_words import ENGLISH_STOP_WORDS
from model.text.words import UNSPACED_RANGES, normalize_text, tokenize_words

_STEM_LENGTH = 6
_CHARACTER_NGRAM_LENGTHS = (3, 4)
_SUFFIX_PATTERN = re.compile(r"(?<=\w{3})(?:ies|ied|ing|ed|es|e|y|(?<!s)s)$")
_UNSPACED_PATTERN = re.compile(f"[{UNSPACED_RANGES}]")
_ASCII_SYMBOL_PATTERN = re.compile(r"[$<>=]|(?<=\w)[+#]+")
# Currency signs, mathematical symbols, and combining marks such as the vowels of Indic scripts.
_SYMBOL_CATEGORIES = {"Sc", "Sm", "Mn", "Mc"}

# scikit-learn's list has content words that a support question can depend on.
STOP_WORDS = (ENGLISH_STOP_WORDS | {"does", "did", "s", "what's", "it's", "i'm", "ok"}) - {
    *("amount", "back", "bill", "call", "empty", "fire", "first", "full", "interest", "last"),
    *("move", "name", "part", "serious", "side", "system", "top"),
}


@lru_cache(65_536)
def stem_word(word: str) -> str:
    """Strip an English suffix, and truncate to conflate the inflections of other languages."""
    word = word.removesuffix("'s")
    return _SUFFIX_PATTERN.sub("", word)[:_STEM_LENGTH] if word.isalpha() else word


def extract_word_terms(text: str) -> set[str]:
    """Return the stems of the content words, and the character bigrams of unspaced scripts."""
    words = tokenize_words(text)
    terms = set(map(stem_word, set(words) - STOP_WORDS))
    return terms if text.isascii() else terms | _extract_unspaced_bigrams(words)


def extract_character_terms(text: str) -> set[str]:
    """Return the character n-grams of each word, which match despite a typing error."""
    words = tokenize_words(text)
    return _extract_unspaced_bigrams(words) | {
        f" {word} "[start : start + length]
        for word in words
        for length in _CHARACTER_NGRAM_LENGTHS
        for start in range(len(word) + 3 - length)
    }


def normalize_question(text: str) -> str:
    """Return a key that ignores case, spacing and punctuation, but not symbols as in C# or $5."""
    normalized = normalize_text(text)
    symbols = _ASCII_SYMBOL_PATTERN.findall(normalized)
    if not normalized.isascii():
        symbols += [
            character
            for character in normalized
            if not character.isascii() and unicodedata.category(character) in _SYMBOL_CATEGORIES
        ]
    words = tokenize_words(text)
    return " ".join(words + symbols) if words else text.strip()


def _extract_unspaced_bigrams(words: list[str]) -> set[str]:
    return {
        first + second
        for first, second in pairwise(words)
        if _UNSPACED_PATTERN.match(first) and _UNSPACED_PATTERN.match(second)
    }
