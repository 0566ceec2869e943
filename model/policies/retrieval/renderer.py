"""Encodes a whole reply as one token, and a prompt as the UTF-8 bytes of its last turns."""

from collections.abc import Sequence
from itertools import pairwise

from tokenizers import Tokenizer, models

from model.text.renderer import (
    SENTINEL,
    Prompt,
    Renderer,
    clean_text,
    get_last_turns,
    reject_continuation,
)
from model.types import DEFAULT_CHAT_OPTIONS, ChatOptions, Message

END, FALLBACK = range(2)  # the other replies follow
TURN_END = 256
PROMPT_END = 257
MAX_TURN_BYTES = 512  # about a sentence encoder's maximum input


def normalize_reply(text: str) -> str:
    """Return `text` in the form in which replies are stored and looked up."""
    return clean_text(text).strip()


class ReplyRenderer(Renderer):
    end_of_turn_id = END
    stop_ids = frozenset({END})

    def __init__(self, replies: Sequence[str], turn_count: int) -> None:
        """The first reply is the fallback."""
        self.texts = [f"{SENTINEL}end", *replies]
        self._ids = {text: token_id for token_id, text in enumerate(self.texts)}
        self._turn_count = turn_count
        self.tokenizer = Tokenizer(models.WordLevel(self._ids, self.texts[END]))
        self.tokenizer.add_special_tokens([self.texts[END]])

    def render_prompt(
        self,
        messages: Sequence[Message],
        max_tokens: int,
        options: ChatOptions = DEFAULT_CHAT_OPTIONS,
    ) -> Prompt:
        """Return the prompt of `messages`. It always fits, since long turns are truncated."""
        reject_continuation(options)
        logged_messages, texts = get_last_turns(messages, self._turn_count)
        ids = [token_id for text in texts for token_id in (*truncate_turn(text).encode(), TURN_END)]
        return Prompt(logged_messages, [*ids, PROMPT_END][-max_tokens:])

    def encode_reply(self, text: str) -> list[int]:
        token_id = self._ids.get(normalize_reply(text))
        return [token_id, END] if token_id else []

    def get_token_bytes(self, token_id: int) -> bytes:
        return self.texts[token_id].encode() if END < token_id < len(self.texts) else b""


def truncate_turn(turn: str) -> str:
    """Drop the middle of `turn` to fit MAX_TURN_BYTES, since a question can be at either end."""
    encoded = clean_text(turn).encode()
    half = MAX_TURN_BYTES // 2
    truncated = (
        encoded if len(encoded) <= MAX_TURN_BYTES else encoded[: half - 1] + b" " + encoded[-half:]
    )
    return truncated.decode(errors="ignore")


def decode_turns(prompt_ids: Sequence[int]) -> tuple[str, ...]:
    """Return the turns of `prompt_ids`, or one empty turn if there are none."""
    ends = [index for index, token_id in enumerate(prompt_ids) if token_id >= TURN_END]
    turns = (bytes(prompt_ids[start + 1 : end]) for start, end in pairwise([-1, *ends[:-1]]))
    return tuple(turn.decode(errors="ignore") for turn in turns) or ("",)
