"""Word tokenizing, and word-level measures of a degenerate reply."""

import re
import unicodedata

from model.text.ngrams import compute_ngram_overlap, compute_repetition_rate
from model.types import Exchange

# Regex character ranges of the scripts that are written without spaces: each character is a word.
UNSPACED_SCRIPTS = {
    "thai": "\u0e00-\u0e7f",
    "lao": "\u0e80-\u0eff",
    "tibetan": "\u0f00-\u0fff",
    "myanmar": "\u1000-\u109f",
    "khmer": "\u1780-\u17ff",
    "kana": "\u3040-\u30ff",
    "han": "\u3400-\u9fff",
    "han_supplementary": "\U00020000-\U0003ffff",
}
UNSPACED_RANGES = "".join(UNSPACED_SCRIPTS.values())
QUESTION_WORDS = frozenset({"what", "who", "where", "when", "why", "how", "which"})

# The degeneration factor is 0 at these rates of copied bigrams and of repeated 4-grams.
MAX_COPY_RATE = 0.6
_MAX_REPETITION_RATE = 0.1
_UNPENALIZED_COPY_RATE = 0.35
_MIN_CONTENT_WORD_LENGTH = 4

_SPACED_WORD = rf"[^\W{UNSPACED_RANGES}]+"
_WORD_PATTERN = re.compile(rf"[{UNSPACED_RANGES}]|{_SPACED_WORD}(?:'{_SPACED_WORD})?")
_ASCII_WORD_PATTERN = re.compile(r"\w+(?:'\w+)?", re.ASCII)  # the same on ASCII text, but faster


def normalize_text(text: str) -> str:
    """Return `text` in NFKC, stripped, and with ASCII apostrophes."""
    return unicodedata.normalize("NFKC", text).replace("\u2019", "'").strip()


def tokenize_words(text: str) -> list[str]:
    """Return the lowercase words of `text`, without punctuation."""
    pattern = _ASCII_WORD_PATTERN if text.isascii() else _WORD_PATTERN
    return pattern.findall(normalize_text(text).lower())


def is_latin(text: str) -> bool:
    """Return whether most letters of `text` are Latin, which an English encoder requires."""
    letters = [character for character in text if character.isalpha()]
    latin_count = sum(unicodedata.name(letter, "").startswith("LATIN") for letter in letters)
    return 2 * latin_count > len(letters)


def compute_degeneration_factor(exchange: Exchange, min_word_count: float) -> float:
    """Return 1 for a normal reply, down to 0 for one that is empty, loops or copies the prompt.

    The factor is also below 1 for fewer than `min_word_count` words. Such replies are too rare
    among the ratings for a reward model to penalize them before a policy exploits them.
    """
    reply_words = tokenize_words(exchange.reply)
    length_factor = len(reply_words) / min_word_count
    repetition_factor = 1 - compute_repetition_rate(reply_words, 4) / _MAX_REPETITION_RATE
    copy_margin = MAX_COPY_RATE - compute_copy_rate(exchange)
    copy_factor = copy_margin / (MAX_COPY_RATE - _UNPENALIZED_COPY_RATE)
    return max(0.0, min(1.0, length_factor, repetition_factor, copy_factor))


def compute_copy_rate(exchange: Exchange) -> float:
    """Return the fraction of reply bigrams that occur in the prompt, or 0 if that is benign."""
    reply_words = tokenize_words(exchange.reply)
    prompt_words = tokenize_words(exchange.prompt)
    copy_rate = compute_ngram_overlap(reply_words, prompt_words, 2)
    new_words = set(reply_words) - set(prompt_words)
    if not new_words or compute_ngram_overlap(prompt_words, reply_words, 2) == 1:
        return copy_rate
    # An answer restates its question and adds a fact: "The capital of Italy is Rome."
    has_question_word = not QUESTION_WORDS.isdisjoint(prompt_words[:1])
    is_question = has_question_word or "?" in normalize_text(exchange.prompt)
    adds_content = any(
        len(word) >= _MIN_CONTENT_WORD_LENGTH or word.isdigit() for word in new_words
    )
    is_answer = is_question and adds_content and "?" not in normalize_text(exchange.reply)
    # One shared bigram is half of a three-word reply, but is likely a coincidence.
    copied_bigram_count = round(copy_rate * (len(reply_words) - 1))
    return 0.0 if is_answer or copied_bigram_count <= 1 else copy_rate
