"""The renderer protocol: how a policy converts messages and replies to token ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tokenizers import Tokenizer

from model.errors import PromptError
from model.types import DEFAULT_CHAT_OPTIONS, ChatOptions, Message, ToolCall

# A Unicode noncharacter, which is reserved for a program's internal use.
SENTINEL = "\ufdd0"

# Enough to distinguish a first turn from a later one, and to show what the later one followed.
_MIN_LOGGED_MESSAGES = 3


@dataclass(frozen=True)
class Prompt:
    messages: tuple[Message, ...]  # those that remain after truncation
    ids: list[int]


class ReplyText(NamedTuple):
    answer: str
    reasoning: str


class ReplyParser(Protocol):
    """Decodes one reply incrementally, and separates its answer, reasoning and tool calls."""

    tool_calls: list[ToolCall]

    @property
    def is_finished(self) -> bool:
        """Whether the reply must end, although the model has generated no stop token."""

    def add_token(self, token_id: int) -> ReplyText:
        """Return the text that `token_id` makes final, which may be empty."""

    def flush(self, *, is_truncated: bool) -> ReplyText:
        """Return the remaining text. `is_truncated` means that no stop token ended the reply."""


class Renderer(Protocol):
    tokenizer: Tokenizer
    end_of_turn_id: int
    stop_ids: frozenset[int]
    supports_tools: bool = False  # whether it renders tools and parses their calls

    def render_prompt(
        self,
        messages: Sequence[Message],
        max_tokens: int,
        options: ChatOptions = DEFAULT_CHAT_OPTIONS,
    ) -> Prompt:
        """Return a prompt of at most `max_tokens` tokens, or raise `PromptError`."""

    def create_reply_parser(
        self, prompt_ids: Sequence[int], options: ChatOptions = DEFAULT_CHAT_OPTIONS
    ) -> ReplyParser | None:
        """Return a parser for the reply to `prompt_ids`, or None if all of it is the answer."""
        return None

    def encode_reply(self, text: str) -> list[int]:
        """Return the target ids of the reply `text`, or [] if the policy cannot generate it."""

    def get_token_bytes(self, token_id: int) -> bytes:
        """Return the UTF-8 bytes of one token, which may be an incomplete character."""


def reject_continuation(options: ChatOptions) -> None:
    """Raise `PromptError` for `continue_final_message`, which requires a chat template."""
    if options.continue_final_message:
        raise PromptError("a custom model does not support continue_final_message")


def get_last_turns(
    messages: Sequence[Message], turn_count: int
) -> tuple[tuple[Message, ...], list[str]]:
    """Return the messages to log, and the cleaned text of the last `turn_count` non-system ones."""
    turns = [message for message in messages if message.role != "system"]
    logged_messages = tuple(turns[-max(turn_count, _MIN_LOGGED_MESSAGES) :] or messages)
    input_turns = turns[max(len(turns) - turn_count, 0) :]
    return logged_messages, [clean_text(turn.content) for turn in input_turns]


def clean_text(text: str) -> str:
    """Return `text` without `SENTINEL`, which begins control tokens, and lone surrogates."""
    return replace_surrogates(text.replace(SENTINEL, ""))


def replace_surrogates(text: str) -> str:
    """Return `text` with "?" for each lone surrogate, which JSON allows and tokenizers reject."""
    return text.encode(errors="replace").decode()
