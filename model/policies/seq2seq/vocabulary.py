"""The tokenizer that is trained on the operator's text, and the renderer that uses it."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from model.text.renderer import (
    SENTINEL,
    Prompt,
    Renderer,
    clean_text,
    get_last_turns,
    reject_continuation,
)
from model.types import DEFAULT_CHAT_OPTIONS, ChatOptions, Message

TokenUnits = Literal["subwords", "words"]

END, START, UNKNOWN = range(3)  # in a prompt, END closes each turn, and START is the last token
MAX_TURN_TOKENS = 32

_SPECIAL_TOKENS = [f"{SENTINEL}end", f"{SENTINEL}start", f"{SENTINEL}unknown"]
_METASPACE = "\u2581"
# A word or symbol includes its leading space, so that decoding restores the text.
_WORD_PATTERN = Regex(
    rf"{_METASPACE}?(?:\p{{Han}}|[\w&&\P{{Han}}]+(?:['\u2019]\w+)?|[^{_METASPACE}])"
)
_ENCODING_CACHE_SIZE = 64


def train_tokenizer(
    texts: Iterable[str], units: TokenUnits, vocabulary_size: int, min_count: int
) -> Tokenizer:
    """Return a tokenizer for `texts`. A word rarer than `min_count` is split, or is unknown."""
    trainer: trainers.Trainer
    trainer_options: dict[str, Any] = {
        "vocab_size": vocabulary_size,
        "min_frequency": min_count,
        "special_tokens": _SPECIAL_TOKENS,
        "show_progress": False,
    }
    if units == "words":
        tokenizer = Tokenizer(models.WordLevel(unk_token=_SPECIAL_TOKENS[UNKNOWN]))
        trainer = trainers.WordLevelTrainer(**trainer_options)
    else:
        tokenizer = Tokenizer(models.BPE(unk_token=_SPECIAL_TOKENS[UNKNOWN]))
        trainer = trainers.BpeTrainer(**trainer_options)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip()]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(split=False), pre_tokenizers.Split(_WORD_PATTERN, "isolated")]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.train_from_iterator(map(clean_text, texts), trainer)
    return tokenizer


class TurnRenderer(Renderer):
    """Renders the last `turn_count` turns, without roles or a system prompt."""

    end_of_turn_id = END
    stop_ids = frozenset({END})

    def __init__(self, tokenizer: Tokenizer, turn_count: int) -> None:
        self.tokenizer = tokenizer
        self._turn_count = turn_count
        # Cached, because a turn recurs in the next `turn_count` prompts.
        self._encode_text = lru_cache(_ENCODING_CACHE_SIZE)(
            lambda text: tokenizer.encode(clean_text(text)).ids
        )

    def render_prompt(
        self,
        messages: Sequence[Message],
        max_tokens: int,
        options: ChatOptions = DEFAULT_CHAT_OPTIONS,
    ) -> Prompt:
        """Return the prompt. It always fits: each turn, and the whole, is truncated on the left."""
        reject_continuation(options)
        logged_messages, turns = get_last_turns(messages, self._turn_count)
        token_ids = [*self.encode_reply(turn)[-MAX_TURN_TOKENS:] for turn in turns]
        return Prompt(logged_messages, [*token_ids, START][-max_tokens:])

    def encode_reply(self, text: str) -> list[int]:
        return [*self._encode_text(text), END]

    def get_token_bytes(self, token_id: int) -> bytes:
        token = self.tokenizer.id_to_token(token_id) if token_id > UNKNOWN else ""
        return str(token).replace(_METASPACE, " ").encode()


def split_turns(prompt_ids: Sequence[int], end_of_turn_id: int = END) -> list[list[int]]:
    """Return the turns of `prompt_ids`, each with its `end_of_turn_id`, or one empty turn."""
    ends = [index + 1 for index, token_id in enumerate(prompt_ids) if token_id == end_of_turn_id]
    turns = [list(prompt_ids[start:end]) for start, end in pairwise([0, *ends])]
    return turns or [[end_of_turn_id]]
