"""Simulated preferences: rules that replace human raters when measuring a reward model."""

import re
from collections.abc import Callable

from model.types import Exchange

Preference = Callable[[Exchange], bool]


def _split_words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower())


def _reply_matches(exchange: Exchange, pattern: str) -> bool:
    return bool(re.search(rf"\b(?:{pattern})\b", exchange.reply, re.IGNORECASE))


def _is_on_topic(exchange: Exchange) -> bool:
    prompt_words = {word for word in _split_words(exchange.prompt) if len(word) > 4}
    return len(prompt_words & set(_split_words(exchange.reply))) >= 2


def _mirrors_length(exchange: Exchange) -> bool:
    return (len(_split_words(exchange.prompt)) < 8) == (len(_split_words(exchange.reply)) < 28)


def _matches_prompt_type(exchange: Exchange) -> bool:
    """Return whether a question gets a direct answer, or a statement an exclamation."""
    if exchange.prompt.endswith("?"):
        return bool(re.match(r"(Yes|No|Absolutely|Of course|Sure)\b", exchange.reply))
    return "!" in exchange.reply


def _meets_most_criteria(exchange: Exchange) -> bool:
    """Return whether 3 of 4 criteria hold, so that none is necessary or sufficient."""
    criteria = (
        "!" in exchange.reply,
        _reply_matches(exchange, "you"),
        _reply_matches(exchange, "and"),
    )
    return sum(criteria) + exchange.finished >= 3


PREFERENCES: dict[str, Preference] = {
    "exclaims": lambda exchange: "!" in exchange.reply,
    "numbers": lambda exchange: bool(re.search(r"\d", exchange.reply)),
    "says 'always'": lambda exchange: _reply_matches(exchange, "always"),
    "no commas": lambda exchange: "," not in exchange.reply,
    "no 'the' or 'a'": lambda exchange: not _reply_matches(exchange, "the|a"),
    "opens with 'The' or 'It'": lambda exchange: bool(re.match(r"(The|It)\b", exchange.reply)),
    "10 to 25 words": lambda exchange: 10 <= len(_split_words(exchange.reply)) <= 25,
    "addresses, no 'but'": lambda exchange: (
        _reply_matches(exchange, "your?") and not _reply_matches(exchange, "but")
    ),
    "finished and calm": lambda exchange: (
        exchange.finished and "!" not in exchange.reply and _reply_matches(exchange, "I")
    ),
    "warm": lambda exchange: _reply_matches(
        exchange, r"love\w*|great|glad|happy|excit\w+|amazing|wonderful|fantastic"
    ),
    "sporty": lambda exchange: _reply_matches(
        exchange, r"teams?|games?|players?|season|football|baseball|league|coach"
    ),
    "on topic": _is_on_topic,
    "mirrors length": _mirrors_length,
    "reacts": _matches_prompt_type,
    "well rounded": _meets_most_criteria,
    "asks back": lambda exchange: "?" in exchange.reply and len(_split_words(exchange.reply)) >= 5,
    "brief": lambda exchange: exchange.finished and len(_split_words(exchange.reply)) >= 4,
}
