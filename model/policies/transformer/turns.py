"""Rewrites a conversation into one that a strict chat template accepts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from model.errors import PromptError
from model.types import ChatOptions, Message

_SEPARATOR = "\n\n"
_GREETING_HEADING = "You opened this conversation with:\n"
_REASONING_PATTERN = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)


@dataclass(frozen=True)
class TurnRules:
    """The sequences of roles that a chat template renders without an error or a lost message."""

    allows_system: bool
    allows_later_system: bool
    allows_greeting: bool  # an assistant message before the first user message
    allows_repeated_role: bool

    @classmethod
    def probe(cls, render: Callable[[list[Message]], str]) -> TurnRules:
        """Return the rules of the template that `render` applies, by rendering examples."""

        def renders_all(*messages: Message) -> bool:
            probes = [
                replace(message, content=f"PROBE-{index}") for index, message in enumerate(messages)
            ]
            try:
                text = render(probes)
            except PromptError:
                return False
            return all(probe.content in text for probe in probes)

        system = Message("system", "")
        user = Message("user", "")
        assistant = Message("assistant", "")
        return cls(
            allows_system=renders_all(system, user),
            allows_later_system=renders_all(system, system, user, assistant, system, user),
            allows_greeting=renders_all(assistant, user),
            allows_repeated_role=renders_all(user, user, assistant, assistant, user),
        )

    def normalize_turns(self, messages: Sequence[Message]) -> list[Message]:
        """Return `messages`, merged only as far as the template requires. No text is lost."""
        turns = list(messages)
        if not self.allows_later_system:
            turns.sort(key=lambda message: message.role != "system")
        if not self.allows_greeting:
            turns = _move_greetings_to_system(turns)
        if not self.allows_later_system:
            turns = _merge_adjacent(turns, {"system"})
        if not self.allows_system:
            turns = _move_system_to_first_turn(turns)
        return turns if self.allows_repeated_role else _merge_adjacent(turns, {"user", "assistant"})


def remove_reasoning(message: Message) -> Message:
    """Return `message` without the `<think>` block that a client left in an earlier reply."""
    if message.role != "assistant":
        return message
    return replace(message, content=_REASONING_PATTERN.sub("", message.content))


def remove_earlier_reasoning(messages: Sequence[Message], options: ChatOptions) -> list[Message]:
    """A message that is to be continued is the start of this reply, so it is kept verbatim."""
    history_length = len(messages) - 1 if options.continue_final_message else len(messages)
    return [*map(remove_reasoning, messages[:history_length]), *messages[history_length:]]


def _move_greetings_to_system(messages: list[Message]) -> list[Message]:
    """Return `messages` with the replies before the first user message as system messages."""
    first_user_index = next(
        (index for index, message in enumerate(messages) if message.role == "user"), 0
    )
    return [
        Message("system", _GREETING_HEADING + message.content)
        if index < first_user_index and message.role == "assistant" and not message.tool_calls
        else message
        for index, message in enumerate(messages)
    ]


def _move_system_to_first_turn(messages: list[Message]) -> list[Message]:
    system_prompts = [message.content for message in messages if message.role == "system"]
    turns = [message for message in messages if message.role != "system"] or [Message("user", "")]
    first_content = _SEPARATOR.join([*system_prompts, turns[0].content])
    return [replace(turns[0], content=first_content), *turns[1:]]


def _merge_adjacent(messages: list[Message], roles: set[str]) -> list[Message]:
    """Return `messages` with each run of one of `roles` joined into one message."""
    runs: list[list[Message]] = []
    for message in messages:
        if runs and message.role in roles and runs[-1][-1].role == message.role:
            runs[-1].append(message)
        else:
            runs.append([message])
    return [
        replace(
            run[0],
            content=_SEPARATOR.join(message.content for message in run if message.content),
            tool_calls=tuple(call for message in run for call in message.tool_calls),
        )
        for run in runs
    ]
