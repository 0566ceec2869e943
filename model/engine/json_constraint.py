"""Constrains decoding to a JSON Schema, with llguidance."""

import textwrap
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Self

import torch
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from tokenizers import Tokenizer
from torch import Tensor

from model.text.renderer import Renderer
from model.types import Token

# With flexible whitespace, a small model can emit line breaks until `max_tokens`.
_COMPILE_OPTIONS: Any = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "lenient": False,  # a schema's own `x-guidance` must not turn unknown keywords into no-ops
}
_LIMITS = LLParserLimits(verbose_errors=False)
_MAX_CACHED_TOKENIZERS = 2
_MAX_ERROR_CHARACTERS = 200


class SchemaError(Exception):
    """The schema is invalid, or has a keyword that cannot be enforced."""


class JsonConstraint:
    """A `TokenConstraint`. If the parser exceeds a resource limit, it allows only a stop token."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher
        self._consumed_count = 0

    @classmethod
    def compile(cls, schema: Mapping[str, Any], renderer: Renderer, vocabulary_size: int) -> Self:
        """Return the constraint of `schema`, or raise `SchemaError`. Blocks."""
        stop_ids = (renderer.end_of_turn_id, *renderer.stop_ids - {renderer.end_of_turn_id})
        tokenizer = _build_tokenizer(renderer.tokenizer, stop_ids, vocabulary_size)
        try:
            grammar = LLMatcher.grammar_from_json_schema(dict(schema), overrides=_COMPILE_OPTIONS)
        except ValueError as error:
            raise SchemaError(str(error)) from error
        matcher = LLMatcher(tokenizer, grammar, log_level=0, limits=_LIMITS)
        if matcher.is_error():
            raise SchemaError(textwrap.shorten(matcher.get_error(), _MAX_ERROR_CHARACTERS))
        return cls(matcher)

    def copy(self) -> Self:
        """Return a constraint for another sequence. Call before the first `compute_mask`."""
        return type(self)(self._matcher.deep_copy())

    def compute_mask(self, output_tokens: Sequence[Token]) -> Tensor:
        self._matcher.consume_tokens([token.id for token in output_tokens[self._consumed_count :]])
        self._consumed_count = len(output_tokens)
        biases = bytearray(self._matcher.compute_logit_bias())  # 0 for a masked token
        return torch.frombuffer(biases, dtype=torch.uint8) > 0


@lru_cache(_MAX_CACHED_TOKENIZERS)
def _build_tokenizer(
    tokenizer: Tokenizer, stop_ids: tuple[int, ...], vocabulary_size: int
) -> LLTokenizer:
    """`vocabulary_size` is the network's, which may be padded beyond the tokenizer's."""
    n_vocab = max(vocabulary_size, tokenizer.get_vocab_size())
    return LLTokenizer(tokenizer.to_str(), n_vocab=n_vocab, eos_token=list(stop_ids))
