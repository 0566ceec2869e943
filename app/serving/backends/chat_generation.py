"""The state of one reply that a server generates from messages, without token ids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from app.serving.backends.http_client import Json
from model.engine.generation import Delta, GenerationEvent
from model.types import (
    ChatOptions,
    Completion,
    FinishReason,
    Message,
    SamplingParams,
    ToolCall,
    Usage,
)


def drop_oldest_messages(messages: Sequence[Message], message_count: int) -> list[Message]:
    """Return `messages` without the first `message_count` that are not system messages."""
    indices = count()
    return [
        message
        for message in messages
        if message.role == "system" or next(indices) >= message_count
    ]


@dataclass(eq=False)
class ChatGeneration:
    """The counterpart of `Generation` for a frozen policy. It emits the same events."""

    messages: Sequence[Message]
    sampling: SamplingParams
    chat_options: ChatOptions
    listener: Callable[[GenerationEvent], None]
    reports_logprobs: bool = False
    allows_truncation: bool = True
    has_optional_tools: bool = False
    dropped_message_count: int = field(default=0, init=False)
    cancelled: bool = field(default=False, init=False)
    deltas: list[Delta] = field(default_factory=list, init=False)
    tool_calls: tuple[ToolCall, ...] = field(default=(), init=False)
    usage: Usage | None = field(default=None, init=False)

    def cancel(self) -> None:
        """Abort the request. Thread-safe."""
        self.cancelled = True

    def get_sent_messages(self) -> list[Message]:
        return drop_oldest_messages(self.messages, self.dropped_message_count)

    def shorten_prompt(self) -> bool:
        """Drop the older half of the turns, or else optional tools. Return False if none can go.

        A turn starts at a user message, so a tool call is never separated from its result.
        """
        dialogue = [message for message in self.get_sent_messages() if message.role != "system"]
        turn_starts = [index for index, message in enumerate(dialogue) if message.role == "user"]
        message_count = turn_starts[len(turn_starts) // 2] if turn_starts else 0
        if message_count and self.allows_truncation:
            self.dropped_message_count += message_count
            return True
        if self.chat_options.tools and self.has_optional_tools:
            self.chat_options = replace(self.chat_options, tools=())
            self.dropped_message_count = 0  # the turns may fit now
            return True
        return False

    def append_delta(self, text: str, reasoning: str, logprobs: Sequence[Json]) -> None:
        delta = Delta(None, text, reasoning, tuple(logprobs))
        self.deltas.append(delta)
        self.listener(delta)

    def finish(self, reason: FinishReason) -> None:
        """Emit the completion, which is the last event."""
        completion = Completion(
            prompt_ids=[],
            tokens=[],
            text="".join(delta.text for delta in self.deltas),
            finish_reason=reason,
            sampling=self.sampling,
            reasoning="".join(delta.reasoning for delta in self.deltas),
            tool_calls=self.tool_calls,
            reported_usage=self.usage,
            reported_logprobs=tuple(
                entry for delta in self.deltas for entry in delta.reported_logprobs
            ),
            dropped_message_count=self.dropped_message_count,
        )
        self.listener(completion)
