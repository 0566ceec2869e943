"""A byte-level BPE tokenizer as GGUF metadata."""

import json
from typing import Any

import gguf
from tokenizers import Tokenizer

from model.policies.transformer.gguf_export.errors import UnsupportedGgufError

_GPT2_SPLIT = "gpt-2"
_DIGIT_SPLIT = "digits"
_WORD_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# GGUF stores only the name of a pre-tokenizer that is compiled into llama.cpp.
# The keys are the splitting steps, and whether a word in the vocabulary skips the merges.
_PRE_TOKENIZER_NAMES: dict[tuple[tuple[str, ...], bool], str] = {
    ((_GPT2_SPLIT,), False): "gpt-2",
    ((_DIGIT_SPLIT, _GPT2_SPLIT), False): "smollm",
    ((_WORD_PATTERN % r"\p{N}",), False): "qwen2",
    ((_WORD_PATTERN % r"\p{N}{1,3}",), False): "dbrx",
    ((_WORD_PATTERN % r"\p{N}{1,3}",), True): "llama-bpe",
}


def add_vocabulary(writer: gguf.GGUFWriter, tokenizer: Tokenizer, vocabulary_size: int) -> None:
    """Add `tokenizer`, padded to the embedding matrix's `vocabulary_size` rows.

    It is read from memory, since transformers can replace the pre-tokenizer of tokenizer.json.
    """
    definition = json.loads(tokenizer.to_str())
    writer.add_tokenizer_pre(_find_pre_tokenizer_name(definition))
    writer.add_tokenizer_model("gpt2")
    writer.add_token_merges([" ".join(pair) for pair in definition["model"]["merges"]])
    added_tokens = tokenizer.get_added_tokens_decoder()
    tokens = []
    token_types = []
    for token_id in range(vocabulary_size):
        token = tokenizer.id_to_token(token_id)
        tokens.append(f"[PAD{token_id}]" if token is None else token)
        if token is None:
            token_types.append(gguf.TokenType.UNUSED)
        elif token_id not in added_tokens:
            token_types.append(gguf.TokenType.NORMAL)
        elif added_tokens[token_id].special:
            token_types.append(gguf.TokenType.CONTROL)
        else:
            token_types.append(gguf.TokenType.USER_DEFINED)
    writer.add_token_list(tokens)
    writer.add_token_types(token_types)


def _find_pre_tokenizer_name(definition: dict[str, Any]) -> str:
    model = definition["model"]
    if model["type"] != "BPE" or (definition["decoder"] or {}).get("type") != "ByteLevel":
        raise UnsupportedGgufError("its tokenizer is not a byte-level BPE")
    for normalizer in _flatten_steps(definition["normalizer"], "normalizers"):
        # llama.cpp normalizes nothing. Keyboards produce NFC, which Qwen's tokenizers apply.
        if normalizer["type"] != "NFC":
            raise UnsupportedGgufError(f"its tokenizer has the normalizer {normalizer['type']}")
    steps = _flatten_steps(definition["pre_tokenizer"], "pretokenizers")
    splits = tuple(filter(None, map(_describe_split, steps)))
    name = _PRE_TOKENIZER_NAMES.get((splits, model["ignore_merges"]))
    if name is None:
        known_names = ", ".join(_PRE_TOKENIZER_NAMES.values())
        raise UnsupportedGgufError(f"its pre-tokenizer is not one of {known_names}")
    return name


def _flatten_steps(step: dict[str, Any] | None, sequence_key: str) -> list[dict[str, Any]]:
    return list(step.get(sequence_key, [step])) if step else []


def _describe_split(step: dict[str, Any]) -> str | None:
    """Return how a pre-tokenizer `step` splits text, or None if it only maps bytes."""
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return _GPT2_SPLIT if step["use_regex"] else None
        case {"type": "Digits", "individual_digits": True}:
            return _DIGIT_SPLIT
        case {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": str(pattern)}} | {
            "behavior": "Removed",
            "invert": True,
            "pattern": {"Regex": str(pattern)},
        }:
            return pattern
    return json.dumps(step)
