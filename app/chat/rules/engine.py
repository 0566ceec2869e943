"""The rule engine. It is stateless: each call replays the dialogue state from the history."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from app.chat.rules.example_matcher import ExampleMatcher
from app.chat.rules.intents import CancelRule, Intent
from app.chat.rules.patterns import CpuDeadline, CpuDeadlineExceededError
from app.chat.rules.reflection import Reflector
from app.chat.rules.state_tracker import DialogueState, DialogueStateTracker
from app.chat.rules.templates import choose_template
from app.chat.rules.utterance import normalize_message
from model.types import Message

log = logging.getLogger(__name__)

# Covers `MAX_SLOTS` slots, each requested 1 + `MAX_RETRIES` times, at two messages a turn.
MAX_HISTORY_MESSAGES = 100
CPU_SECONDS = 2.0


@dataclass(frozen=True)
class RuleReply:
    intent: str
    text: str
    slots: dict[str, str]  # the slots filled so far
    complete: bool  # False while a slot is being requested, and after a cancellation


class RuleEngine:
    def __init__(
        self,
        intents: Sequence[Intent],
        example_matcher: ExampleMatcher,
        cancel_rule: CancelRule,
        reflector: Reflector,
    ) -> None:
        self._slots = [slot for intent in intents for slot in intent.slots]
        self._state_tracker = DialogueStateTracker(intents, example_matcher, cancel_rule)
        self._cancel_rule = cancel_rule
        self._reflector = reflector

    def generate_reply(self, history: Sequence[Message]) -> RuleReply | None:
        """Return the reply to `history`, or None if no rule matches. Thread-safe."""
        messages = [
            message for message in history[-MAX_HISTORY_MESSAGES:] if message.role != "system"
        ]
        if not messages or messages[-1].role != "user":
            return None
        try:
            state = self._replay_history(messages, CpuDeadline(CPU_SECONDS))
        except CpuDeadlineExceededError:
            log.warning("The rules took over %g s on a message, and were skipped.", CPU_SECONDS)
            return None
        return self._render_reply(state, messages) if state else None

    def _replay_history(
        self, messages: list[Message], deadline: CpuDeadline
    ) -> DialogueState | None:
        """Return the dialogue state after the last of `messages`."""
        state = None
        for message, next_message in pairwise(messages[self._find_replay_start(messages) :]):
            # A message with no reply, as after a failed request, does not advance the state.
            if (message.role, next_message.role) == ("user", "assistant"):
                state = self._state_tracker.advance_state(
                    state, normalize_message(message.content), deadline
                )
                requested_slot = state.missing_slot if state else None
                # The actual reply can differ: the file changed, or the policy answered.
                if not (
                    requested_slot and requested_slot.is_requested_in(next_message.content.strip())
                ):
                    state = None
        return self._state_tracker.advance_state(
            state, normalize_message(messages[-1].content), deadline
        )

    def _find_replay_start(self, messages: list[Message]) -> int:
        """Return the index after the last reply that was no slot request: it reset the state."""
        for index, message in reversed(list(enumerate(messages))):
            if message.role == "assistant":
                reply = message.content.strip()
                if not any(slot.is_requested_in(reply) for slot in self._slots):
                    return index + 1
        return 0

    def _render_reply(self, state: DialogueState, messages: list[Message]) -> RuleReply | None:
        """Return the reply for `state`, or None if its template renders to an empty string."""
        if state.cancelled:
            templates = self._cancel_rule.replies
        elif slot := state.missing_slot:
            templates = slot.retry_templates if state.retry_count else slot.ask_templates
        else:
            templates = state.intent.replies
        renderable_templates = [
            template for template in templates if template.names <= state.values.keys()
        ]
        previous_replies = [
            message.content.strip() for message in messages if message.role == "assistant"
        ]
        template = choose_template(
            renderable_templates, normalize_message(messages[-1].content), previous_replies
        )
        text = template.render(state.values, self._reflector)
        complete = not (state.cancelled or state.missing_slot)
        return RuleReply(state.intent.name, text, state.values, complete) if text else None
