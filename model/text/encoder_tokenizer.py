"""Tokenizes an encoder's inputs with `tokenizers` alone, which is faster to import."""

from collections.abc import Sequence
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple, Self

import torch
from tokenizers import Encoding, Tokenizer
from torch import Tensor

from model.text.renderer import replace_surrogates

type EncoderInput = str | tuple[str, str]  # a pair is encoded as one sequence


class TokenBatch(NamedTuple):
    input_ids: Sequence[Sequence[int]]
    token_type_ids: Sequence[Sequence[int]] | None = None

    @classmethod
    def from_encodings(cls, encodings: Sequence[Encoding]) -> Self:
        return cls([row.ids for row in encodings], [row.type_ids for row in encodings])

    @property
    def lengths(self) -> list[int]:
        return [len(row) for row in self.input_ids]


class EncoderTokenizer:
    """Thread-safe. A special token in a text, such as "[SEP]", is tokenized as plain text."""

    def __init__(self, serialized: Tensor, max_length: int) -> None:
        """`serialized` is from `serialize_tokenizer`, and `max_length` is the model's limit."""
        self._serialized = serialized
        self._max_length = max_length
        self._lock = Lock()  # truncation is a setting of the tokenizer

    def tokenize(self, inputs: Sequence[EncoderInput], max_length: int | None) -> list[Encoding]:
        rows = [(row, None) if isinstance(row, str) else row for row in inputs]
        with self._lock:
            if max_length is None:
                self._tokenizer.no_truncation()
            else:
                self._tokenizer.enable_truncation(min(max_length, self._max_length))
            return [
                self._tokenizer.encode(replace_surrogates(text), pair and replace_surrogates(pair))
                for text, pair in rows
            ]

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """Parsed on first use, since a caller may have a tokenizer that needs less memory."""
        tokenizer: Tokenizer = Tokenizer.from_buffer(self._serialized.numpy().tobytes())
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        return tokenizer


def serialize_tokenizer(tokenizer: Any) -> Tensor:
    """Return the tokenizer.json of the transformers `tokenizer`, as bytes."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError(f"the tokenizers library has no {type(tokenizer).__name__}")
    content = bytearray(tokenizer.backend_tokenizer.to_str().encode())
    return torch.frombuffer(content, dtype=torch.uint8)
