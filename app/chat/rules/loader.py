"""Loads a rules file into a `RuleEngine`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from app.chat.rules.engine import RuleEngine
from app.chat.rules.example_matcher import ExampleMatcher
from app.chat.rules.intent_parser import (
    attach_line_number,
    build_intent,
    build_templates,
    build_value_expressions,
)
from app.chat.rules.intents import CancelRule, Intent
from app.chat.rules.patterns import CpuDeadline, CpuDeadlineExceededError, Pattern
from app.chat.rules.reflection import ENGLISH_REFLECTIONS, Reflector
from app.chat.rules.yaml_tree import MAX_BYTES, Node, RulesSyntaxError, parse_yaml
from app.errors import StartupError
lazy from model.policies.selector.encoders import SearchEncoder

DEFAULT_MIN_SIMILARITY = 0.65
CPU_SECONDS = 10.0
CANCEL_PATTERN = (
    "((no|oh|ok|okay|sorry|please|actually|just),? )*"
    "(cancel|stop|quit|never ?mind|forget( about)? it)( it| that| this)?(,? please|,? thanks)?"
)
CANCEL_REPLY = "All right, I've dropped that."


class RulesFileError(StartupError):
    """The message names the file, the line and the cause."""


def read_rules(path: Path, encoder: Callable[[], SearchEncoder | None]) -> RuleEngine:
    """Return the engine for the file at `path`, or raise `RulesFileError`.

    `encoder` loads the sentence encoder, and is called only for a valid file with examples.
    """
    try:
        fields = parse_yaml(_read_file(path)).get_fields(
            "intents", "cancel", "reflections", "similarity"
        )
        intents = _parse_intents(fields.get("intents", Node(1, "")))
        cancel_rule = _parse_cancel_rule(fields.get("cancel", Node(1, "")))
        reflections = (
            _parse_reflections(fields["reflections"])
            if "reflections" in fields
            else ENGLISH_REFLECTIONS
        )
        similarity = (
            _parse_similarity(fields["similarity"])
            if "similarity" in fields
            else DEFAULT_MIN_SIMILARITY
        )
    except RulesSyntaxError as error:
        cause = " ".join(str(error).split())
        raise RulesFileError(f"Fix {path}, line {error.line}: {cause}.") from error
    has_examples = any(intent.examples for intent in intents)
    example_matcher = ExampleMatcher(intents, encoder() if has_examples else None, similarity)
    return RuleEngine(intents, example_matcher, cancel_rule, Reflector(reflections))


def _read_file(path: Path) -> bytes:
    try:
        # Opening a pipe would block indefinitely.
        if not S_ISREG(path.stat().st_mode):
            raise RulesFileError(f"Can't read the rules in {path} (not a file).")
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise RulesFileError(f"Can't read the rules in {path} ({error.strerror}).") from error


def _parse_intents(node: Node) -> list[Intent]:
    intents: list[Intent] = []
    deadline = CpuDeadline(CPU_SECONDS)
    for name, intent_node in node.get_entries().items():
        try:
            intent = build_intent(name, intent_node, deadline)
            shadowing_intent = _find_shadowing_intent(intent, intents, deadline)
        except CpuDeadlineExceededError as error:
            raise RulesSyntaxError(
                intent_node.line, "the patterns up to here are too many"
            ) from error
        if shadowing_intent:
            other_name = shadowing_intent.name
            cause = f"{name!r} can never match, since {other_name!r} above takes its messages"
            raise RulesSyntaxError(intent_node.line, cause)
        intents.append(intent)
    return intents


def _find_shadowing_intent(
    intent: Intent, earlier_intents: list[Intent], deadline: CpuDeadline
) -> Intent | None:
    """Return one of `earlier_intents` if together they shadow every trigger of `intent`."""

    def iter_shadowing_intents() -> Iterator[Intent | None]:
        for pattern in intent.patterns:
            subsuming_intents = (
                other_intent
                for other_intent in earlier_intents
                for other_pattern in other_intent.patterns
                if other_pattern.subsumes_pattern(pattern, deadline)
            )
            yield next(subsuming_intents, None)
        for example in intent.examples:
            yield next(
                (
                    other_intent
                    for other_intent in earlier_intents
                    if example in other_intent.examples
                ),
                None,
            )
        if intent.catch_all:
            yield next(
                (other_intent for other_intent in earlier_intents if other_intent.catch_all), None
            )

    shadowing_intent = None
    for shadowing_intent in iter_shadowing_intents():
        if shadowing_intent is None:
            break
    return shadowing_intent


def _parse_cancel_rule(node: Node) -> CancelRule:
    fields = node.get_fields("patterns", "reply")
    patterns_node = fields.get("patterns", Node(node.line, CANCEL_PATTERN))
    with attach_line_number(patterns_node):
        pattern = Pattern(
            "|".join(build_value_expressions(patterns_node.get_items())), full_match=True
        )
    return CancelRule(
        pattern, build_templates(fields.get("reply", Node(node.line, CANCEL_REPLY)), ())
    )


def _parse_reflections(node: Node) -> dict[str, str]:
    return {phrase: replacement.get_text() for phrase, replacement in node.get_entries().items()}


def _parse_similarity(node: Node) -> float:
    with suppress(ValueError):
        if 0 < (similarity := float(node.get_text())) <= 1:
            return similarity
    raise RulesSyntaxError(node.line, "similarity is a number above 0 and at most 1, such as 0.7")
