"""Puts retrieved passages in a prompt, so that its ids depend only on the logged messages."""

from collections.abc import Sequence

from model.text.renderer import SENTINEL
from model.types import Message

# Stored in logged system prompts, and so must not change.
_PASSAGES_HEADING = "\n\nReference (passages found for this message):\n"
# Small models ignore an instruction to use the passages, but do complete a sentence that cites
# them. The sentinel keeps the newlines as two tokens, which is how they tokenize before a word.
_ASSISTANT_PREFILL = f"The reference says:\n{SENTINEL}\n"


def add_passages(messages: Sequence[Message], passages: Sequence[str]) -> list[Message]:
    """Return `messages` with `passages` appended to the first system message, which must exist."""
    index = next(index for index, message in enumerate(messages) if message.role == "system")
    content = messages[index].content + _PASSAGES_HEADING + "\n".join(passages)
    return [*messages[:index], Message("system", content), *messages[index + 1 :]]


def remove_passages(system_prompt: str) -> str:
    """Return `system_prompt` as it was before `add_passages`."""
    return system_prompt.partition(_PASSAGES_HEADING)[0]


def get_passage(messages: Sequence[Message]) -> str:
    """Return the text that `add_passages` added to `messages`, or "" if there is none."""
    system_prompt = next((message.content for message in messages if message.role == "system"), "")
    return system_prompt.partition(_PASSAGES_HEADING)[2]


def get_assistant_prefill(messages: Sequence[Message]) -> str:
    """Return the hidden text that starts the reply if `messages` contain passages."""
    has_passages = any(
        message.role == "system" and _PASSAGES_HEADING in message.content for message in messages
    )
    return _ASSISTANT_PREFILL if has_passages else ""
