"""Listeners that hold a generation to the kind of output that its request asked for."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from uuid import uuid4

from jsonschema_rs import Validator

from app.errors import UnavailableError
from model.engine.generation import Delta, GenerationEvent
from model.types import ChatOptions, Completion, ToolCall

type Listener = Callable[[GenerationEvent], None]

# A model may announce a tool call in a sentence or two. Longer text is an answer.
_MAX_PREAMBLE_CHARACTERS = 200


@dataclass(frozen=True)
class FallbackCompletion(Completion):
    """The fallback reply, in place of a generated one that called no tool. It has no tokens."""


def forward_checked_output(
    listener: Listener, options: ChatOptions, validator: Validator | None, event: GenerationEvent
) -> None:
    """Forward `event`, or an error if it is a finished reply that violates `options`.

    A backend may ignore an option, and a grammar may exceed its resource limits.
    """
    if isinstance(event, Completion) and event.finish_reason == "stop":
        violation = _find_violation(event, options, validator)
        event = UnavailableError(violation) if violation else event
    listener(event)


def _find_violation(
    completion: Completion, options: ChatOptions, validator: Validator | None
) -> str | None:
    """The message never quotes `completion`."""
    if called_names := {call.name for call in completion.tool_calls}:
        is_offered = called_names <= {tool.name for tool in options.tools}
        return None if is_offered else "The model called a function that tool_choice excludes."
    if options.tool_choice == "required":
        return "The model made no tool call, which tool_choice requires."
    if not _is_json(completion.text):
        return "The model's reply isn't JSON, as response_format requires."
    if validator and not _matches_schema(completion.text, validator):
        return "The model's reply doesn't match the schema of response_format."
    return None


def _matches_schema(text: str, validator: Validator) -> bool:
    try:
        return validator.is_valid(json.loads(text))
    except ValueError:  # `text` escapes a lone surrogate
        return False


def forward_as_tool_call(listener: Listener, event: GenerationEvent) -> None:
    """Forward `event`, with its JSON text of `name` and `arguments` converted to a tool call."""
    if isinstance(event, Exception):
        listener(event)
        return
    if isinstance(event, Completion) and _is_json(event.text):
        call = json.loads(event.text)
        arguments = json.dumps(call["arguments"])
        tool_call = ToolCall(f"call_{uuid4().hex[:24]}", call["name"], arguments)
        event = replace(event, tool_calls=(tool_call,))
    listener(replace(event, text=""))


class ToolCallOrFallbackListener:
    """Forwards a reply that calls a tool, and replaces any other with `fallback_reply`."""

    def __init__(
        self, listener: Listener, fallback_reply: str, cancel_generation: Callable[[], None]
    ) -> None:
        self._listener = listener
        self._fallback_reply = fallback_reply
        self._cancel_generation = cancel_generation
        self._character_count = 0

    def __call__(self, event: GenerationEvent) -> None:
        if isinstance(event, Exception):
            self._listener(event)
        elif isinstance(event, Delta):
            self._character_count += len(event.text)
            if self._character_count > _MAX_PREAMBLE_CHARACTERS:
                self._cancel_generation()
        elif event.tool_calls:
            self._listener(replace(event, text="", reasoning=""))
        else:
            self._listener(Delta(None, self._fallback_reply))
            self._listener(FallbackCompletion([], [], self._fallback_reply, "stop", event.sampling))


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=int)  # int rejects NaN and Infinity, which aren't JSON
    except ValueError, RecursionError:
        return False
    return True
