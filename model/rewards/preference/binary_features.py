"""Binary features of an exchange. None counts a word, so repeating a liked one gains nothing."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import csr_array

from model.rewards.grounding import GroundingScores
from model.text.ngrams import compute_ngram_overlap, compute_repetition_rate, get_ngram_strings
from model.text.words import normalize_text, tokenize_words
from model.types import Exchange

_MAX_FEATURES = 3000
_MAX_CHARACTERS = 4000

# A feature is named "family:detail". Each family has a fixed prior mass, so a member of a small
# family needs far fewer ratings to be selected than one word among thousands.
_FAMILY_PRIOR = {
    "form": 0.14,
    "mark": 0.14,
    "length": 0.12,
    "class": 0.10,
    "word": 0.20,
    "opening": 0.07,
    "phrase": 0.04,
    "echo": 0.05,
    "passage": 0.30,  # only for grounded replies
    "user form": 0.08,
    "user length": 0.03,
    "user word": 0.03,
}

# English function words that are interchangeable. Other languages rely on single words.
_WORD_CLASSES = {
    "first person": "i me my mine myself",
    "first person plural": "we us our ours ourselves let's",
    "second person": "you your yours yourself",
    "third person": "he him his she her they them their",
    "negation": "no not never nothing nobody none cannot 't",
    "question word": "what who where when why how which",
    "hedge": "maybe perhaps might may probably possibly seems guess",
    "contrast": "but however though although yet",
    "reason": "because since therefore so",
    "apology": "sorry apologize apologise apologies unfortunately afraid",
    "courtesy": "please thank thanks welcome",
    "greeting": "hi hello hey greetings",
    "assent": "yes yeah sure absolutely certainly definitely indeed",
    "intensifier": "very really extremely truly totally quite",
    "contraction": "'m 're 've 'll 'd 't 's",
}
_FORM_PATTERNS = {
    "digit": r"\d",
    "line break": r"\n",
    "list": r"(?m)^\s*(?:[-*]|\d+[.)])\s",
    "capitals": r"\b[A-Z]{2,}\b",
    "name": r"[a-z,] [A-Z][a-z]",
    "lower-case start": r"^[a-z]",
    "complete sentence": r"[.!?][\"')]*$",
}
_WORD_COUNT_THRESHOLDS = (2, 4, 6, 9, 12, 16, 20, 25, 30, 35, 40, 50, 70, 100, 150, 250)


def extract_binary_features(exchange: Exchange) -> tuple[str, ...]:
    """Return the names of the features of the reply and the history in `exchange`."""
    reply = normalize_text(exchange.reply[:_MAX_CHARACTERS])
    reply_words = tokenize_words(reply)
    prompt_words = tokenize_words(exchange.prompt[-_MAX_CHARACTERS:])
    sentence_ends = re.findall(r"[.!?\u3002](?=\s|$)", reply)
    vocabulary = _split_contractions(reply_words)
    shared_words = {word for word in set(reply_words) & set(prompt_words) if len(word) > 3}
    earlier_overlaps = [
        compute_ngram_overlap(reply_words, tokenize_words(earlier), 2)
        for earlier in exchange.earlier_replies[-4:]
    ]
    families: dict[str, Iterable[str]] = {
        "form": [
            *(name for name, pattern in _FORM_PATTERNS.items() if re.search(pattern, reply)),
            *(["finished"] if exchange.finished else []),
            *(["symbol"] if any(unicodedata.category(char) == "So" for char in reply) else []),
        ],
        "mark": [
            *_find_punctuation(reply),
            *(f"last {mark}" for mark in _find_punctuation(reply[-1:])),
            *(f"first sentence {mark}" for mark in sentence_ends[:1]),
        ],
        "length": [
            *_list_thresholds("words", len(reply_words), _WORD_COUNT_THRESHOLDS),
            *_list_thresholds("sentences", len(sentence_ends), (1, 2, 3, 4, 6, 10)),
            *_list_thresholds(
                "longest word", max(map(len, reply_words), default=0), (8, 9, 10, 11, 12, 13)
            ),
            *_list_thresholds(
                "words per user's", len(reply_words) / max(len(prompt_words), 1), (1, 2, 4)
            ),
        ],
        "class": [
            name for name, members in _WORD_CLASSES.items() if vocabulary & set(members.split())
        ],
        "word": vocabulary,
        "opening": [
            *_split_contractions(reply_words[:1]),
            *get_ngram_strings(reply_words[:2], 2),
            *_find_punctuation(reply[:1]),
        ],
        "phrase": get_ngram_strings(reply_words, 2),
        "echo": [
            *_list_thresholds("shared words", len(shared_words), (1, 2, 3)),
            *_list_thresholds(
                "copied", compute_ngram_overlap(reply_words, prompt_words, 2), (0.01, 0.2, 0.5)
            ),
            *_list_thresholds(
                "repeated words", compute_repetition_rate(reply_words, 1), (0.1, 0.2, 0.3)
            ),
            *_list_thresholds(
                "repeated phrases", compute_repetition_rate(reply_words, 4), (0.001,)
            ),
            *_list_thresholds("said before", max(earlier_overlaps, default=0), (0.5,)),
        ],
    }
    return _format_feature_names(families) + extract_history_features(exchange)


def extract_history_features(exchange: Exchange) -> tuple[str, ...]:
    """Return the names of the features that do not depend on the reply in `exchange`."""
    prompt = normalize_text(exchange.prompt[-_MAX_CHARACTERS:])
    prompt_words = tokenize_words(prompt)
    families: dict[str, Iterable[str]] = {
        "user form": [f"last {mark}" for mark in _find_punctuation(prompt[-1:])],
        "user length": [
            *_list_thresholds("words", len(prompt_words), _WORD_COUNT_THRESHOLDS),
            *_list_thresholds("turns", len(exchange.earlier_replies), (1, 2, 4, 8)),
        ],
        "user word": [
            *_split_contractions(prompt_words),
            *_find_punctuation(prompt),
            *(f"first {word}" for word in prompt_words[:1]),
        ],
    }
    return _format_feature_names(families)


def extract_grounding_features(scores: GroundingScores) -> tuple[str, ...]:
    """Return the names of the features that compare a reply with its passage."""
    details = [
        *_list_thresholds("coverage", scores.coverage, (0.1, 0.25, 0.4, 0.6, 0.8)),
        *_list_thresholds("invented terms", scores.invented_term_count, (2, 8)),
    ]
    return _format_feature_names({"passage": details})


def _format_feature_names(families: dict[str, Iterable[str]]) -> tuple[str, ...]:
    names = {f"{family}:{detail}" for family, details in families.items() for detail in details}
    return tuple(map(sys.intern, sorted(names)))


def _find_punctuation(text: str) -> set[str]:
    return {char for char in text if unicodedata.category(char)[0] in "PS"}


def _split_contractions(tokens: list[str]) -> set[str]:
    """Return `tokens`, and both halves of each contraction."""
    return {*tokens, *(part for token in tokens for part in re.split(r"(?=')", token))}


def _list_thresholds(name: str, value: float, thresholds: Sequence[float]) -> list[str]:
    return [f"{name} {threshold}" for threshold in thresholds if value >= threshold]


class BinaryFeatureVectorizer:
    """The features that vary among `rows`, each with a prior probability of being relevant."""

    def __init__(self, rows: Sequence[tuple[str, ...]]) -> None:
        counts = Counter(name for row in rows for name in row)
        # Preferences mostly concern features that are both often present and often absent.
        variances = {
            name: count * (len(rows) - count)
            for name, count in counts.items()
            if 1 < count < len(rows)
        }
        family_totals: Counter[str] = Counter()
        for name, variance in variances.items():
            family_totals[_get_family(name)] += variance
        prior = {}
        for name, variance in variances.items():
            family = _get_family(name)
            prior[name] = _FAMILY_PRIOR[family] * variance / family_totals[family]
        names = sorted(prior, key=prior.__getitem__, reverse=True)[:_MAX_FEATURES]
        self._columns = {name: column for column, name in enumerate(names)}
        self.prior = np.array([prior[name] for name in names])
        self.is_user_feature = np.array([name.startswith("user") for name in names], dtype=bool)

    def transform(self, rows: Sequence[tuple[str, ...]]) -> csr_array:
        """Return `rows` of feature names as a 0/1 matrix, [rows, features]."""
        row_columns = [
            [self._columns[name] for name in row if name in self._columns] for row in rows
        ]
        columns = np.array([*indices for indices in row_columns], dtype=np.int32)
        row_offsets = np.cumsum([0, *map(len, row_columns)], dtype=np.int32)
        shape = (len(rows), len(self._columns))
        return csr_array((np.ones(len(columns)), columns, row_offsets), shape=shape)


def _get_family(feature_name: str) -> str:
    return feature_name.partition(":")[0]
