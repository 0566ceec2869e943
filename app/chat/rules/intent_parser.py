"""Builds and validates the intents and slots of a rules file."""

import re
from collections.abc import Collection, Generator, Mapping
from contextlib import contextmanager

from app.chat.rules.intents import Intent, Slot
from app.chat.rules.pattern_syntax import NAME, PatternError, escape_literal
from app.chat.rules.patterns import CpuDeadline, Pattern, parse_pattern, parse_value_pattern
from app.chat.rules.templates import Template, TemplateError
from app.chat.rules.utterance import mark_boundaries, normalize_message
from app.chat.rules.yaml_tree import Node, RulesSyntaxError
from model.text.words import tokenize_words

MAX_SLOTS = 15
# A value pattern that matches these non-words would match ordinary words too.
_NON_WORDS = mark_boundaries(" ".join("qzjxvkqzjxvk"[:length] for length in range(2, 13)))


@contextmanager
def attach_line_number(node: Node) -> Generator[None]:
    """Re-raise a pattern or template error as a `RulesSyntaxError` at `node`'s line."""
    try:
        yield
    except PatternError as error:
        raise RulesSyntaxError(node.line, f"bad pattern: {error}") from error
    except TemplateError as error:
        raise RulesSyntaxError(node.line, f"bad template: {error}") from error


def get_optional_items(fields: Mapping[str, Node], key: str) -> list[Node]:
    return fields[key].get_items() if key in fields else []


def build_intent(name: str, node: Node, deadline: CpuDeadline) -> Intent:
    fields = node.get_fields(
        "patterns", "examples", "slots", "reply", "interruptible", required="reply"
    )
    if not fields.keys() & {"patterns", "examples"}:
        raise RulesSyntaxError(node.line, f"{name!r} can never match; give it patterns or examples")
    slots: list[Slot] = []
    slot_nodes = fields["slots"].get_entries() if "slots" in fields else {}
    for slot_name, slot_node in slot_nodes.items():
        slots.append(_build_slot(slot_name, slot_node, [slot.name for slot in slots], deadline))
    value_expressions = {
        slot.name: slot.value_pattern.expression for slot in slots if slot.value_pattern
    }
    pattern_nodes = get_optional_items(fields, "patterns")
    patterns = [
        _build_pattern(pattern_node, value_expressions, deadline) for pattern_node in pattern_nodes
    ]
    examples = get_optional_items(fields, "examples")
    for example in examples:
        if not tokenize_words(example.get_text()):
            raise RulesSyntaxError(example.line, "an example needs a word")

    slot_names = {slot.name for slot in slots}
    known_names = slot_names.union(*(pattern.names for pattern in patterns))
    replies = build_templates(fields["reply"], known_names)
    for pattern, pattern_node in zip(patterns, pattern_nodes, strict=True):
        _check_reply_is_renderable(replies, slot_names.union(pattern.names), pattern_node)
    for example in examples:
        _check_reply_is_renderable(replies, slot_names, example)

    catch_all_patterns = [pattern for pattern in patterns if pattern.matches_anything()]
    return Intent(
        name=name,
        patterns=tuple(pattern for pattern in patterns if pattern not in catch_all_patterns),
        catch_all=catch_all_patterns[0] if catch_all_patterns else None,
        examples=tuple(normalize_message(example.get_text()) for example in examples),
        slots=tuple(slots),
        replies=replies,
        interruptible=_parse_boolean(fields["interruptible"])
        if "interruptible" in fields
        else True,
    )


def build_templates(node: Node, known_names: Collection[str]) -> tuple[Template, ...]:
    """Return the templates in `node`, which may refer only to `known_names`."""
    templates = []
    for item in node.get_items():
        with attach_line_number(item):
            templates.append(Template(item.get_text()))
        if unknown_names := templates[-1].names.difference(known_names):
            advice = (
                f"it may name {', '.join(sorted(known_names))}"
                if known_names
                else "it may name none"
            )
            raise RulesSyntaxError(
                item.line, f"no slot {{{min(unknown_names)}}} is filled here; {advice}"
            )
    return tuple(templates)


def build_value_expressions(nodes: list[Node]) -> list[str]:
    """Return each value pattern in `nodes` as a non-capturing RE2 group."""
    alternatives = []
    for node in nodes:
        with attach_line_number(node):
            alternatives.append(f"(?:{parse_value_pattern(node.get_text())})")
    return alternatives


def _check_reply_is_renderable(
    replies: tuple[Template, ...], available_names: set[str], trigger_node: Node
) -> None:
    """Raise at `trigger_node`'s line unless one of `replies` needs only `available_names`."""
    if not any(reply.names <= available_names for reply in replies):
        missing_name = min(replies[0].names - available_names)
        cause = f"this gives no {{{missing_name}}}, which the reply needs"
        raise RulesSyntaxError(trigger_node.line, cause)


def _build_slot(
    name: str, node: Node, earlier_slot_names: list[str], deadline: CpuDeadline
) -> Slot:
    if not re.fullmatch(NAME, name):
        raise RulesSyntaxError(node.line, "a slot's name is one word that starts with a letter")
    if len(earlier_slot_names) == MAX_SLOTS:
        raise RulesSyntaxError(node.line, f"an intent may have {MAX_SLOTS} slots at most")
    if isinstance(node.value, str):
        node = Node(node.line, {"ask": node})
    fields = node.get_fields(
        "ask", "retry", "values", "fits", "max_words", "patterns", required="ask"
    )
    spellings = _parse_spellings(fields["values"]) if "values" in fields else {}
    # Longest first, or "New York" would be found in "New York City".
    alternatives = [escape_literal(text) for text in sorted(spellings, key=len, reverse=True)]
    expression = "|".join(
        alternatives + build_value_expressions(get_optional_items(fields, "fits"))
    )
    value_pattern = distinctive_pattern = full_match_pattern = None
    if expression:
        with attach_line_number(node):
            value_pattern = Pattern(expression)
            full_match_pattern = Pattern(f"({expression})", (name,), full_match=True)
        if value_pattern.search("", deadline):
            raise RulesSyntaxError(fields["fits"].line, "'fits' must not match an empty answer")
        distinctive_pattern = None if value_pattern.search(_NON_WORDS, deadline) else value_pattern

    context_patterns = []
    for pattern_node in get_optional_items(fields, "patterns"):
        pattern = _build_pattern(
            pattern_node, {name: expression} if value_pattern else {}, deadline
        )
        context_patterns.append(pattern)
        if set(pattern.names) != {name}:
            raise RulesSyntaxError(
                pattern_node.line, f"this pattern must name {{{name}}}, and nothing else"
            )
    ask_templates = build_templates(fields["ask"], earlier_slot_names)
    retry_templates = (
        build_templates(fields["retry"], earlier_slot_names) if "retry" in fields else ask_templates
    )
    values = {text.casefold(): value for text, value in spellings.items()}
    max_words = _parse_count(fields["max_words"]) if "max_words" in fields else None
    return Slot(
        name,
        ask_templates,
        retry_templates,
        value_pattern,
        distinctive_pattern,
        full_match_pattern,
        values,
        tuple(context_patterns),
        max_words,
    )


def _parse_spellings(node: Node) -> dict[str, str]:
    """Return spelling -> value, from a list of values, a mapping to synonyms, or a mixed list."""
    spellings: dict[str, str] = {}
    for item in node.get_items():
        entries = item.value if isinstance(item.value, dict) else {item.get_text(): item}
        for value, synonyms_node in entries.items():
            synonyms = (
                []
                if synonyms_node.value == ""
                else [synonym.get_text() for synonym in synonyms_node.get_items()]
            )
            for text in (value, *synonyms):
                if spellings.setdefault(normalize_message(text), value) != value:
                    raise RulesSyntaxError(synonyms_node.line, f"{text!r} stands for two values")
    return spellings


def _build_pattern(
    node: Node, value_expressions: Mapping[str, str], deadline: CpuDeadline
) -> Pattern:
    deadline.check()
    with attach_line_number(node):
        return parse_pattern(node.get_text(), value_expressions)


def _parse_count(node: Node) -> int:
    if not re.fullmatch("[1-9][0-9]{0,2}", node.get_text()):
        raise RulesSyntaxError(node.line, "write a whole number from 1 to 999")
    return int(node.get_text())


def _parse_boolean(node: Node) -> bool:
    text = node.get_text().lower()
    if text not in ("true", "yes", "false", "no"):
        raise RulesSyntaxError(node.line, "write true or false")
    return text in ("true", "yes")
