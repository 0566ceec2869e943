import re
from random import Random

import pytest

from app.chat.rules.patterns import CpuDeadline, parse_pattern
from app.chat.rules.reflection import ENGLISH_REFLECTIONS, Reflector
from app.chat.rules.utterance import mark_boundaries, normalize_message


def search_pattern(pattern, message):
    return parse_pattern(pattern, {}).search(
        mark_boundaries(normalize_message(message)), CpuDeadline(10)
    )


@pytest.mark.parametrize(
    ("pattern", "matched", "unmatched"),
    [
        ("hi", "Oh, HI!", "this"),
        ("book|booking", "a booking", "bookish"),
        ("привет", "ПРИВЕТ, бот", "приветствие"),
        (r"\bcafé\b", "un CAFE\u0301", "cafés"),
        ("caf", "caf", "café"),
        ("कम", "बहुत कम है", "कमी"),
        ("予約", "iPhone予約したい", "予定"),
        ("จอง", "อยากจองโต๊ะ", "จาน"),
        (r"^\w+$", "Ærøskøbing", "two words"),
        (r"^[\w-]+$", "São-Tomé", "a+b"),
        (r"\d+", "رقم ٤٢", "a1"),
        ("7", "at 7.", "7:30"),
        ("I can", "I can.", "I can\u2019t"),
        ("hôtel", "l'hôtel", "hôtels"),
        ("^yes$", " Yes!! ", "yes and no"),
        (r"\?$", "why?", "why? because"),
        (r"c\+\+", "I like C++", "abc++"),
        (r"\Qa.b\E", "a.b", "axb"),
        (r"good\s+day", "good \n\t day", "goodday"),
        (r"^a\W{2}b$", "a, b", "a b"),
        ("^a[^-x]{2}b$", "a, b", "a b"),
        ("(?-i:US)", "the US", "tell us"),
    ],
)
def test_search_matches_whole_words_in_any_script(pattern, matched, unmatched):
    assert search_pattern(pattern, matched)
    assert not search_pattern(pattern, unmatched)


@pytest.mark.parametrize(
    ("pattern", "message", "expected"),
    [
        ("I need {x}", "I need a rest. Now!", "a rest"),
        ("mail {x}", "mail ann@example.com, please", "ann@example.com"),
        ("from {x} to", "from New York to Rome", "New York"),
        ("call {x}|{x} calling", "Ann calling", "Ann"),
        (r"order (?P<x>\d+)", "order 123", "123"),
        ("hello( {x})?", "hello", ""),
    ],
)
def test_search_captures_named_fields(pattern, message, expected):
    assert search_pattern(pattern, message).captures == {"x": expected}


@pytest.mark.slow
def test_search_agrees_with_python_re():
    rng = Random(0)
    atoms = ["a", "é", "ж", "-", ".", r"\w", r"\W", r"\s", r"\S", "[aж]", "[^a]", "(a|éж)"]
    outcomes = []
    for _ in range(150):
        source = "".join(
            rng.choice(atoms) + rng.choice(["", "", "+", "?", "{2}"]) for _ in range(3)
        )
        boundary = r"(?:(?<!\w)|(?!\w))"
        reference = re.compile(f"{boundary}(?:{source}){boundary}", re.IGNORECASE)
        pattern = parse_pattern(source, {})
        for _ in range(20):
            text = normalize_message("".join(rng.choices("aAéЖж- ", k=rng.randint(1, 8))))
            outcomes.append(bool(reference.search(text)))
            assert bool(pattern.search(mark_boundaries(text), CpuDeadline(10))) == outcomes[-1], (
                source,
                text,
            )
    assert min(outcomes.count(True), outcomes.count(False)) > 300


def test_search_has_no_catastrophic_backtracking():
    assert not search_pattern("(a+)+b", "a" * 100_000)
    assert not search_pattern("(.*,)*(.* )*{x}!", "a, " * 30_000)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("my boss hates me", "your boss hates you"),
        ("I am sure you are wrong", "you are sure I am wrong"),
        ("you never told me that you were ill", "I never told you that I was ill"),
        ("i'm tired of you", "you're tired of me"),
        ("Amy met Mike at 7 am", "Amy met Mike at 7 am"),
    ],
)
def test_reflect_pronouns_english(text, expected):
    assert Reflector(ENGLISH_REFLECTIONS).reflect_pronouns(text) == expected
