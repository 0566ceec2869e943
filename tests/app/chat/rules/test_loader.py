import os
import re
from pathlib import Path
from random import Random

import pytest

from app.chat.rules.loader import RulesFileError, read_rules

ROOT = Path(__file__).parents[4]
INTENT_PREFIX = "intents:\n  a:\n    reply: ok\n"
SLOT_PREFIX = INTENT_PREFIX + "    patterns: a\n    slots:\n      s:\n        ask: S?\n"
REPLY_PREFIX = "intents:\n  a:\n    patterns: a\n    reply: "
SECOND_INTENT = "\n  b:\n    reply: ok\n    "
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)

INVALID_FILES = [
    (REPLY_PREFIX + "Note: this", 4, "single quotes"),
    (REPLY_PREFIX + "'open\n\n  b: c\n", 4, "bad YAML"),
    (REPLY_PREFIX + "{name}", 4, "single quotes"),
    (REPLY_PREFIX + "!important", 4, "single quotes"),
    (REPLY_PREFIX + "*waves*", 4, "single quotes"),
    (REPLY_PREFIX + "#1", 4, "empty"),
    (REPLY_PREFIX + "[]", 4, "empty"),
    (REPLY_PREFIX + "Hi {name}", 4, "no slot {name}"),
    (REPLY_PREFIX + "Hi {a.__class__}", 4, "bad template"),
    (REPLY_PREFIX + "\x07", 4, "control character"),
    (REPLY_PREFIX + "ok\n---\n", 5, "second document"),
    (REPLY_PREFIX.encode() + b"caf\xe9", 4, "UTF-8"),
    ("intents:\n\ta: b", 2, "bad YAML"),
    ("intents:\n  - a", 1, "no dash"),
    ("intents:\n  a:\n    patterns: a", 2, "'reply' is missing"),
    ("similarity: nan", 1, "above 0"),
    (INTENT_PREFIX + "    pattern: a", 4, "write 'patterns'"),
    (INTENT_PREFIX + "    reply: again", 4, "duplicate key 'reply', first on line 3"),
    (INTENT_PREFIX + "    patterns:\n      - a\n      - (b", 6, "missing ): (b"),
    (INTENT_PREFIX + "    patterns: a(?=b)", 4, "look-around"),
    (INTENT_PREFIX + "    patterns: '* a'", 4, "write .*"),
    (INTENT_PREFIX + '    patterns: "\\bhi"', 4, "single ones"),
    (INTENT_PREFIX + "    patterns: '\\w{900}'", 4, "too large"),
    (INTENT_PREFIX + "    examples: '?'", 4, "needs a word"),
    (INTENT_PREFIX, 2, "can never match"),
    (
        INTENT_PREFIX + "    patterns: book" + SECOND_INTENT + "patterns: book a table",
        5,
        "can never match",
    ),
    (INTENT_PREFIX + "    patterns: .*" + SECOND_INTENT + "patterns: '{x}'", 5, "can never match"),
    (INTENT_PREFIX + "    examples: hi" + SECOND_INTENT + "examples: hi", 5, "can never match"),
    (REPLY_PREFIX + "Hi {x}\n    examples: hi", 4, "no slot {x}"),
    ("intents:\n a:\n  patterns:\n  - a {x}\n  - b\n  reply: Hi {x}", 5, "gives no {x}"),
    (SLOT_PREFIX + "        retry: Not {s}", 8, "no slot {s}"),
    (SLOT_PREFIX + "        patterns: at {t}", 8, "must name {s}"),
    (SLOT_PREFIX + "        fits: a*", 8, "empty answer"),
    (SLOT_PREFIX + "        max_words: few", 8, "whole number"),
    (SLOT_PREFIX + "        values: {a: x, b: x}", 8, "two values"),
    (ALIAS_BOMB, 17, "aliases"),
    ("a: &a [*a]", 1, "nothing above"),
    ("[" * 100_000, 1, "nest"),
    ("a: " + "[" * 20 + "]" * 20, 1, "nested too deeply"),
    ("#" * 300_000, 1, "256 KiB"),
]


@pytest.mark.parametrize(
    ("source", "line", "cause"), INVALID_FILES, ids=[case[2] for case in INVALID_FILES]
)
def test_read_rules_reports_error_line(load_rules, source, line, cause):
    with pytest.raises(RulesFileError, match=rf"rules\.yaml, line {line}: .*{re.escape(cause)}"):
        load_rules(source)


def test_read_rules_accepts_narrower_earlier_pattern(load_rules, run_dialogue):
    engine = load_rules(INTENT_PREFIX + "    patterns: ^book$" + SECOND_INTENT + "patterns: book")
    assert [reply.intent for reply in run_dialogue(engine, "book", "book it")] == ["a", "b"]


def test_read_rules_rejects_on_cpu_deadline(load_rules, monkeypatch):
    monkeypatch.setattr("app.chat.rules.loader.CPU_SECONDS", 0)
    with pytest.raises(RulesFileError, match=r"line 2: .*too many"):
        load_rules(REPLY_PREFIX + "ok")


def test_read_rules_rejects_non_regular_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "absent", tmp_path / "pipe"):
        with pytest.raises(RulesFileError, match="Can't read"):
            read_rules(path, lambda: None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_rules_accepts_encodings_and_yaml_features(load_rules, run_dialogue, encoding):
    lines = [
        "---",
        "intents:",
        "  no: &base {patterns: no, reply: 1.10}",
        "  null: {<<: *base, patterns: [off, 007]}",
        "  smile: {examples: [Will you smile?, Smile!], reply: 😀}",
    ]
    replies = run_dialogue(load_rules("\r\n".join(lines).encode(encoding)), "No", "007", "smile")
    expected = [("no", "1.10"), ("null", "1.10"), ("smile", "😀")]
    assert [(reply.intent, reply.text) for reply in replies] == expected


@pytest.mark.parametrize("source", ["", "# nothing yet", "intents:"])
def test_read_rules_empty_file_matches_nothing(load_rules, run_dialogue, source):
    assert run_dialogue(load_rules(source), "Hello") == [None]


@pytest.mark.slow
def test_read_rules_mutated_file_loads_or_gives_one_line_error(load_rules, run_dialogue):
    rng = Random(0)
    source = (ROOT / "examples/booking.yaml").read_text()
    rejected_count = 0
    for _ in range(100):
        index = rng.randrange(len(source))
        mutation = rng.choice([*"{}[]():-&*!|>'\"\\#?\n\t", "", "\n  ", "{day}", "<<: "])
        try:
            engine = load_rules(
                (source[:index] + mutation + source[index + rng.randrange(9) :]).encode()
            )
        except RulesFileError as error:
            assert re.fullmatch(r"Fix .+, line \d+: .+", str(error))
            rejected_count += 1
        else:
            run_dialogue(engine, "Book a table", "4", "Friday", "7 pm", "Ann")
    assert 10 < rejected_count < 90


def test_read_rules_documented_example(load_rules, run_dialogue):
    guide = (ROOT / "docs/guides/rules.md").read_text()
    source = re.search(r"<<'EOF'\n(.*?)\nEOF", guide, re.DOTALL)[1]
    question, answer = run_dialogue(load_rules(source), "Where is my order?", "It's AB-1234")
    assert question.text == "What is the order number?"
    assert (answer.slots, answer.complete) == ({"number": "AB-1234"}, True)
