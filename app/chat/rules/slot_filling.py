"""Finds the values of an intent's slots in one message."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from app.chat.rules.intents import Intent, Slot
from app.chat.rules.patterns import CpuDeadline, Match, Pattern, Span
from app.chat.rules.utterance import mark_boundaries, remove_boundary_markers
from model.text.words import tokenize_words

# Replaces the words that filled a slot, so that no other pattern matches or spans them.
_MASK = mark_boundaries("; ")


@dataclass(frozen=True)
class SlotFillResult:
    values: dict[str, str]
    unmatched_word_count: int


def fill_slots(
    intent: Intent,
    requested_slot: Slot | None,
    known_values: Mapping[str, str],
    marked_text: str,
    deadline: CpuDeadline,
) -> SlotFillResult:
    """Return the slot values in `marked_text`, which may correct `known_values`."""
    values: dict[str, str] = {}
    for slot, pattern in _list_slot_patterns(intent, requested_slot, known_values):
        if slot.name in values:
            continue
        competing_spans = _CompetingSpans(intent, slot, marked_text, deadline)
        candidates = [
            (slot.get_canonical_value(text), match)
            for match in pattern.iter_matches(marked_text, deadline)
            if (text := match.captures.get(slot.name, match.text))
            and slot.accepts_text(text)
            and not _is_negated(marked_text, match)
            and not competing_spans.contains_span(match.spans.get(slot.name, match.span))
        ]
        if candidates:
            # In "not Friday, Saturday", the correction is the value that is new.
            changes = (
                candidate for candidate in candidates if candidate[0] != known_values.get(slot.name)
            )
            value, match = next(changes, candidates[0])
            values[slot.name] = value
            marked_text = _mask_spans(marked_text, [match.span])
    return SlotFillResult(values, len(tokenize_words(remove_boundary_markers(marked_text))))


def fill_slots_from_match(
    intent: Intent, match: Match, marked_text: str, deadline: CpuDeadline
) -> dict[str, str]:
    """Return the captures of `match`, with the slot values found in the rest of `marked_text`."""
    values = dict(match.captures)
    consumed_spans = []
    for slot in intent.slots:
        text = values.pop(slot.name, "")
        if not (text and slot.accepts_text(text)):
            continue
        if not _CompetingSpans(intent, slot, marked_text, deadline).contains_span(
            match.spans[slot.name]
        ):
            values[slot.name] = slot.get_canonical_value(text)
            consumed_spans.append(match.spans[slot.name])
    remaining_text = _mask_spans(marked_text, consumed_spans)
    return fill_slots(intent, None, values, remaining_text, deadline).values | values


class _CompetingSpans:
    """The spans that other slots match. The "7" in "a table for 7 pm" is part of a time."""

    def __init__(self, intent: Intent, slot: Slot, marked_text: str, deadline: CpuDeadline) -> None:
        patterns = [
            other_slot.distinctive_pattern
            for other_slot in intent.slots
            if other_slot.distinctive_pattern and other_slot is not slot
        ]
        self._spans = [
            match.span
            for pattern in patterns
            for match in pattern.iter_matches(marked_text, deadline)
        ]

    def contains_span(self, span: Span) -> bool:
        """Return whether `span` lies within a longer match of another slot."""
        return any(
            outer != span and outer[0] <= span[0] and span[1] <= outer[1] for outer in self._spans
        )


def _is_negated(marked_text: str, match: Match) -> bool:
    preceding_words = tokenize_words(remove_boundary_markers(marked_text[: match.span[0]]))
    return preceding_words[-1:] == ["not"]


def _mask_spans(marked_text: str, spans: Iterable[Span]) -> str:
    for start, end in sorted(spans, reverse=True):
        marked_text = marked_text[:start] + _MASK + marked_text[end:]
    return marked_text


def _list_slot_patterns(
    intent: Intent, requested_slot: Slot | None, known_values: Mapping[str, str]
) -> list[tuple[Slot, Pattern]]:
    """Return the (slot, pattern) pairs to search with, the most specific first.

    "To Rome" is a destination, even as an answer to "From where?".
    """
    slots = sorted(
        intent.slots, key=lambda slot: (slot is not requested_slot, slot.name in known_values)
    )
    return [
        *(
            (slot, pattern)
            for slot in slots
            if slot.value_pattern
            for pattern in slot.context_patterns
        ),
        *(
            [(requested_slot, requested_slot.value_pattern)]
            if requested_slot and requested_slot.value_pattern
            else []
        ),
        *(
            (slot, slot.distinctive_pattern)
            for slot in slots
            if slot.distinctive_pattern and not slot.context_patterns
        ),
        *(
            (slot, pattern)
            for slot in slots
            if not slot.value_pattern
            for pattern in slot.context_patterns
        ),
    ]
