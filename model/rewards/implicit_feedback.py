"""Implicit feedback: signals about a reply in the user's next message. English only."""

import re
from typing import Literal

from model.text.words import QUESTION_WORDS, normalize_text, tokenize_words

Signal = Literal["frustration", "topic_change", "repeated_question"]

_MAX_CHARACTERS = 600  # frustration comes first, and the rest may be a pasted document
_MIN_QUESTION_WORDS = 3
_MIN_WORD_OVERLAP = 0.6  # of the previous question's content words

_ADVERBS = r"(?:(?:so|really|very|just|still|completely|totally|absolutely|being|getting) ){0,3}"
_YOU_ARE = r"(?:you'?re|you are|u r|(?:this|stupid|your) (?:chat)?bot is)"
_START, _END = r"(?:^|[.!?,] )", r"(?=$| ?[.!?,])"
_FRUSTRATION = (
    rf"{_YOU_ARE} {_ADVERBS}(?:useless|no help|unhelpful|hopeless|annoying|not (?:listening|helping"
    r"|helpful|answering|making (?:any )?sense)|repeating yourself|wasting my time)",
    r"you (?:aren'?t|are not) (?:even )?(?:listening|helping|answering|making (?:any )?sense)",
    r"not what i (?:asked|meant|said|wanted|was asking)",
    r"i (?:didn'?t|did not|never) ask",
    r"(?:didn'?t|did not|doesn'?t|does not|haven'?t|never) (?:even )?answer(?:ed)? (?:my|the) "
    r"question",
    rf"{_START}(?:just |please )?answer (?:me|my question|the question)",
    rf"{_START}(?:that|this|it) (?:still )?(?:doesn'?t|does not|didn'?t|did not) help"
    rf"(?: me)?(?: at all)?{_END}",
    rf"{_START}(?:(?:that|this)(?:'s| is| was) )?{_ADVERBS}(?:useless|pointless|unhelpful|nonsense"
    rf"|not helpful|not helping|no help|wrong again)(?: at all)?{_END}",
    rf"{_START}this is {_ADVERBS}(?:frustrating|ridiculous|annoying|a waste of (?:my )?time"
    r"|going nowhere)",
    rf"{_START}i(?:'m| am) {_ADVERBS}(?:frustrated|annoyed|fed up)(?: with (?:you|this))?{_END}",
    r"(?:that|this|your (?:answer|reply)) (?:makes no|doesn'?t make(?: any)?) sense" + _END,
    r"you (?:already said|just said that|keep (?:saying|repeating))",
    r"i (?:already|just) told you|how many times (?:do|must|have) i",
    r"(?:stop|quit) (?:repeating|saying that)",
    r"(?:are|were) you even listening|did you even read",
    r"(?:why (?:can'?t|don'?t|won'?t) you|you (?:just|still) (?:don'?t|do not)) "
    r"(?:understand|get it|listen|answer)",
    r"(?:talk|speak) (?:to|with) (?:a|an) (?:real |actual |live )?(?:human|person|agent)" + _END,
    rf"^(?:ugh+|argh+|wtf|ffs|forget it|i give up on you)[.!?]*{_END}$",
)
_TOPIC_CHANGE = (
    r"(?:let'?s|(?:can|could|shall) (?:we|you)|please|i(?:'d like| want) to|^)"
    r" ?(?:just |please )?(?:change|switch|drop) (?:the |this )?(?:subject|topic)s?\b(?! of| line)",
    r"(?:talk|chat) about (?:something|anything) (?:else|different)",
    r"(?:don'?t|do not) (?:want|wanna)(?: to)? (?:talk|hear) about (?:this|that|it)",
    r"(?:rather|let'?s) not (?:talk about|discuss) (?:this|that|it)",
    rf"{_START}(?:(?:can|could) (?:we|you) |please |let'?s )?stop talking about",
    rf"{_START}(?:ok(?:ay)? |that'?s )?enough (?:about|of) (?:this|that)",
    rf"(?:let'?s|(?:can|could) we)(?: just| please)? move on{_END}",
    rf"{_START}(?:new|different|next|another) (?:topic|subject)(?: please)?{_END}",
    r"(?:this (?:topic|subject|conversation) is|you'?re|you are) (?:so |getting )?boring",
)
_SIGNAL_PATTERNS: dict[Signal, re.Pattern[str]] = {
    "frustration": re.compile("|".join(_FRUSTRATION)),
    "topic_change": re.compile("|".join(_TOPIC_CHANGE)),
}

_QUESTION_OPENERS = QUESTION_WORDS | set(
    tokenize_words("is are do does did can could will would should")
)
_CONTINUATION_WORDS = set(tokenize_words("next else more another other then"))
_STOP_WORDS = set(
    tokenize_words(
        "a an the is are was do does did can could would will you me i tell please again said "
        "asked ask no ok okay so but well just really exactly actually of to s what"
    )
)


def detect_signal(previous: str, message: str) -> Signal | None:
    """Return the signal in `message`, if any. `previous` is the user's message before the reply."""
    previous = _normalize_message(previous)
    message = _normalize_message(message)
    for signal, pattern in _SIGNAL_PATTERNS.items():
        if pattern.search(message):
            return signal
    return "repeated_question" if _is_repeated_question(previous, message) else None


def _normalize_message(text: str) -> str:
    return " ".join(normalize_text(text[:_MAX_CHARACTERS]).lower().split())


def _is_repeated_question(previous: str, message: str) -> bool:
    """Return whether `message` asks `previous` again. Any new content word makes it a new one."""
    if (
        not (_is_question(previous) and _is_question(message))
        or len(message) >= _MAX_CHARACTERS // 2
    ):
        return False
    previous_words = _extract_content_words(previous)
    words = _extract_content_words(message)
    if not words or not words <= previous_words or words & _CONTINUATION_WORDS:
        return False
    return len(words) >= _MIN_WORD_OVERLAP * len(previous_words)


def _is_question(text: str) -> bool:
    words = tokenize_words(text)
    return len(words) >= _MIN_QUESTION_WORDS and ("?" in text or words[0] in _QUESTION_OPENERS)


def _extract_content_words(text: str) -> set[str]:
    """Return the non-stop words, and whole arithmetic expressions, so that 5-3 differs from 3-5."""
    expressions = re.findall(r"\d(?:[-+*/^().]+\d+)+", text.replace(" ", ""))
    return {*tokenize_words(text.replace("'s", " s")), *expressions} - _STOP_WORDS
