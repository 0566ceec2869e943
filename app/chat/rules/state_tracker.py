"""The dialogue state tracker: maps a state and a user message to the next state."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from app.chat.rules.example_matcher import ExampleMatcher
from app.chat.rules.intents import CancelRule, Intent, Slot
from app.chat.rules.patterns import CpuDeadline, Pattern
from app.chat.rules.slot_filling import fill_slots, fill_slots_from_match
from app.chat.rules.utterance import mark_boundaries

MAX_RETRIES = 2
# Besides its value, "actually, make it Saturday" has three words. A longer message that happens
# to name a day is an answer to an open question, not a correction.
MAX_CORRECTION_WORDS = 4


@dataclass(frozen=True)
class DialogueState:
    intent: Intent
    values: dict[str, str]
    retry_count: int = 0
    cancelled: bool = False

    @property
    def missing_slot(self) -> Slot | None:
        slots = () if self.cancelled else self.intent.slots
        return next((slot for slot in slots if slot.name not in self.values), None)


class DialogueStateTracker:
    def __init__(
        self, intents: Sequence[Intent], example_matcher: ExampleMatcher, cancel_rule: CancelRule
    ) -> None:
        self._patterns = [(intent, pattern) for intent in intents for pattern in intent.patterns]
        self._catch_all_patterns = [
            (intent, intent.catch_all) for intent in intents if intent.catch_all
        ]
        self._example_matcher = example_matcher
        self._cancel_rule = cancel_rule

    def advance_state(
        self, state: DialogueState | None, text: str, deadline: CpuDeadline
    ) -> DialogueState | None:
        """Return the state after the normalized message `text`, or None if no rule applies."""
        marked_text = mark_boundaries(text)
        if state and (requested_slot := state.missing_slot):
            return self._continue_slot_filling(state, requested_slot, text, marked_text, deadline)
        return (
            _match_patterns(self._patterns, marked_text, deadline)
            or self._match_examples(text, marked_text, deadline)
            or _match_patterns(self._catch_all_patterns, marked_text, deadline)
        )

    def _continue_slot_filling(
        self,
        state: DialogueState,
        requested_slot: Slot,
        text: str,
        marked_text: str,
        deadline: CpuDeadline,
    ) -> DialogueState | None:
        """Return the next state, given that the last reply asked for `requested_slot`."""
        intent = state.intent
        known_values = state.values
        pattern = requested_slot.full_match_pattern
        full_match = pattern.search(marked_text, deadline) if pattern else None
        answer = full_match.captures[requested_slot.name] if full_match else ""
        # "Stop" may be one of the listed values, but a broad `fits` must not block cancelling.
        is_listed_value = answer.casefold() in requested_slot.values
        if not is_listed_value and self._cancel_rule.pattern.search(marked_text, deadline):
            return DialogueState(intent, {}, cancelled=True)
        if answer and requested_slot.accepts_text(answer):
            return DialogueState(
                intent,
                known_values | {requested_slot.name: requested_slot.get_canonical_value(answer)},
            )

        fill_result = fill_slots(intent, requested_slot, known_values, marked_text, deadline)
        values = fill_result.values
        matched_state = _match_patterns(self._patterns, marked_text, deadline)
        # "Monday, please" is similar to the example "Are you open on Monday?", yet it is an answer.
        if matched_state is None and (not values or "?" in text):
            matched_state = self._match_examples(text, marked_text, deadline)
        if matched_state and matched_state.intent is not intent and intent.interruptible:
            return matched_state

        if matched_state and matched_state.intent is intent:
            values = matched_state.values | values
        is_correction = values and fill_result.unmatched_word_count <= MAX_CORRECTION_WORDS
        is_consumed = (
            is_correction
            or requested_slot.name in values
            or (matched_state and intent.interruptible)
        )
        # A question is no value for a slot with `max_words`, such as a name.
        is_question = requested_slot.max_words and text.endswith("?")
        is_free_text = (
            requested_slot.value_pattern is None and text and requested_slot.accepts_text(text)
        )
        if is_free_text and not (is_consumed or is_question):
            values = {requested_slot.name: text}
        if known_values | values != known_values:
            return DialogueState(intent, known_values | values)
        if state.retry_count < MAX_RETRIES:
            return DialogueState(intent, known_values, state.retry_count + 1)
        return _match_patterns(self._catch_all_patterns, marked_text, deadline)

    def _match_examples(
        self, text: str, marked_text: str, deadline: CpuDeadline
    ) -> DialogueState | None:
        intent = self._example_matcher.find_nearest_intent(text)
        if intent is None:
            return None
        return DialogueState(intent, fill_slots(intent, None, {}, marked_text, deadline).values)


def _match_patterns(
    patterns: Iterable[tuple[Intent, Pattern]], marked_text: str, deadline: CpuDeadline
) -> DialogueState | None:
    for intent, pattern in patterns:
        if match := pattern.search(marked_text, deadline):
            return DialogueState(
                intent, fill_slots_from_match(intent, match, marked_text, deadline)
            )
    return None
