"""Codes, numbers and names, which an embedding barely distinguishes and a reply must match."""

import re
from functools import lru_cache

from model.policies.selector.terms import STOP_WORDS, stem_word
from model.policies.selector.types import Item
from model.text.words import UNSPACED_RANGES, normalize_text

_CHARACTER = rf"[^\W_{UNSPACED_RANGES}]"
_TOKEN_PATTERN = re.compile(rf"{_CHARACTER}+(?:(?<=\d)[.,]\d+)*|[{UNSPACED_RANGES}]|[.!?:\n]")
_CODE_PATTERN = re.compile(r"[^\W\d]+\d\w*|0x\w+")  # not "2nd" or "5kg"
_CODE_SEPARATOR = re.compile(r"(?<=[^\W\d])[-_](?=\d)")
# German capitalizes every noun. After a determiner, one is rarely a name, unless it is a country.
_GERMAN_NOUN_PATTERN = re.compile(
    r"(?<!\bin )(?<!\baus )\b(?:d(?:er|ie|as|en|em)|[dkms]?ein(?:e[mnrs]?)?|[Ww]elche[mnrs]?) "
    r"([A-ZÄÖÜ][a-zäöüß]+)\b"
)
# With this fraction of a question's other words, a query is that question about something else.
_MIN_TEMPLATE_OVERLAP = 0.6


class Identifiers:
    """The tokens of a text, lowercase and stemmed, by kind."""

    def __init__(self, text: str) -> None:
        self.codes: set[str] = set()
        self.numbers: set[str] = set()
        self.names: set[str] = set()
        self.words: set[str] = set()  # of every kind
        self.content_words: set[str] = set()
        is_sentence_start = True
        text = _CODE_SEPARATOR.sub("", normalize_text(text))
        for token in _TOKEN_PATTERN.findall(_GERMAN_NOUN_PATTERN.sub(_lowercase_match, text)):
            if token in ".!?:\n":
                is_sentence_start = True
                continue
            word = stem_word(token.lower().replace(",", ""))
            self.words.add(word)
            if token.lower() not in STOP_WORDS:
                self.content_words.add(word)
                if _CODE_PATTERN.fullmatch(word):
                    self.codes.add(word)
                    # "E-101", "E 101" and "101" refer to E101.
                    self.words.update(re.findall(r"\d+|\D+", word))
                elif word[0].isdigit():
                    self.numbers.add(word)
                elif not token.islower() and token.lower() != token and not is_sentence_start:
                    self.names.add(word)
            is_sentence_start = False

    def find_missing_codes(self, other: Identifiers) -> set[str]:
        """Return the codes that `other` has neither whole nor as separate letters and digits."""
        return {
            code
            for code in self.codes - other.words
            if not other.numbers.issuperset(re.findall(r"\d+", code))
        }


@lru_cache(4096)
def extract_identifiers(text: str) -> Identifiers:
    return Identifiers(text)


def conflicts_with_answer(query: Identifiers, answer: Item) -> bool:
    """Whether each of the answer's questions is about another code, number or name than `query`."""
    text = extract_identifiers(answer.text)
    return bool(answer.questions) and all(
        _conflicts_with_question(query, extract_identifiers(question), text)
        for question in answer.questions
    )


def has_all_codes(query: Identifiers, answer: Item) -> bool:
    """Whether `query` has codes, and one of the answer's questions has all of them."""
    return bool(query.codes) and any(
        not query.find_missing_codes(extract_identifiers(question)) for question in answer.questions
    )


def conflicts_with_passage(query: Identifiers, passage: Identifiers) -> bool:
    """Whether the passage lacks all of the query's codes."""
    return bool(query.codes) and query.find_missing_codes(passage) == query.codes


def _conflicts_with_question(query: Identifiers, question: Identifiers, text: Identifiers) -> bool:
    unmatched_codes = question.find_missing_codes(query)
    if unmatched_codes and query.find_missing_codes(question) & query.find_missing_codes(text):
        return True
    unmatched = unmatched_codes | (question.numbers | question.names) - query.words
    if not unmatched:
        return False
    template = question.words - unmatched
    overlap = len(template & query.words) / max(len(template), 1)
    extra_words = query.content_words - question.words - text.words
    if overlap < _MIN_TEMPLATE_OVERLAP:
        return False
    if unmatched - question.names:
        return bool((query.numbers | query.codes) - question.words - text.words)
    # A name that is typed in lowercase is recognized only in an otherwise identical question.
    return bool(extra_words & query.names) or (overlap == 1 and bool(extra_words))


def _lowercase_match(match: re.Match[str]) -> str:
    return match[0].lower()
