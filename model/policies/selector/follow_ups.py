"""Finds the subject that a follow-up question leaves implicit."""

import re
from collections.abc import Sequence

from model.policies.selector.terms import extract_word_terms
from model.text.words import QUESTION_WORDS, UNSPACED_RANGES, tokenize_words
from model.types import Message

_MAX_SUBJECT_TURNS = 3
_MAX_SUBJECT_LENGTH = 200  # characters per turn
_MAX_FOLLOW_UP_TERMS = 4  # a message with more content words names its own subject
_MAX_ELLIPSIS_TERMS = 2  # without a context marker, as in "What are the valid values?"
_FILLER_TERMS = extract_word_terms("just actually exactly really thanks okay great")
# With no content word and no cue, only a question such as "How much?" refers to a subject.
_BARE_QUESTION_WORDS = QUESTION_WORDS | {"much", "many", "often", "else", "more", "for", "from"}
_CONTINUATION_PATTERN = re.compile(
    r"\W*(?:(?:ok|okay|thanks|great)\W+)?(?:and|but|also|what about|how about|what if|und|et|y)\b"
    r"|那|.*呢\W*$",
    re.IGNORECASE,
)
# Not the dummy pronouns of "is it possible", "how much is it to" and "is there".
_ANAPHORA_PATTERN = re.compile(
    r"\b(?:it(?! (?:possible|to|cost to|take to)\b)|its|that|this|they|them|their|those|these|ones?"
    r"|he|she|his|her|(?<!is )(?<!are )there|dafür|davon|dazu|ça|cela|eso)\b|\bdas\W*$|[它这那]",
    re.IGNORECASE,
)


def is_follow_up(text: str) -> bool:
    """Whether `text` may depend on an earlier message for its subject."""
    if _has_context_marker(text):
        return _count_terms(text) <= _MAX_FOLLOW_UP_TERMS
    if extract_word_terms(text):
        return _count_terms(text) <= _MAX_ELLIPSIS_TERMS
    words = tokenize_words(text)
    return bool(words) and _BARE_QUESTION_WORDS.issuperset(words)


def has_follow_up_terms(follow_up: str, new_terms: set[str], text_terms: set[str]) -> bool:
    """Whether a text with `text_terms` covers the `new_terms` that `follow_up` adds."""
    required_terms = new_terms - _FILLER_TERMS
    if required_terms and not may_change_subject(follow_up):
        return not required_terms.isdisjoint(text_terms)
    return required_terms <= text_terms


def may_change_subject(follow_up: str) -> bool:
    """Whether only its brevity makes `follow_up` one, although it could name a subject."""
    return not _has_context_marker(follow_up) and _count_terms(follow_up) > 1


def find_subject(history: Sequence[Message]) -> str:
    """Return the earlier questions that the last user message may refer to, or "" if none."""
    questions = [message.content for message in history if message.role == "user"]
    if len(questions) < 2 or not is_follow_up(questions[-1]):
        return ""
    subjects = []
    for question in reversed(questions[-1 - _MAX_SUBJECT_TURNS : -1]):
        if not extract_word_terms(question):
            continue
        subjects.append(question[:_MAX_SUBJECT_LENGTH])
        if not (_has_context_marker(question) and is_follow_up(question)):
            break
    return " ".join(reversed(subjects))


def _count_terms(text: str) -> int:
    term_count = len(extract_word_terms(text))
    # In an unspaced script, a two-character word yields two unigrams and two bigrams.
    return term_count // 4 if re.search(f"[{UNSPACED_RANGES}]", text) else term_count


def _has_context_marker(text: str) -> bool:
    return bool(_CONTINUATION_PATTERN.match(text) or _ANAPHORA_PATTERN.search(text))
