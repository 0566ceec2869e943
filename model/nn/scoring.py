"""Scores replies under a language model, in passes of bounded size."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import eq

import torch

from model.nn.lora import LoraAdapter
from model.nn.progress import record_tokens
from model.nn.protocols import LanguageModel
from model.types import TokenizedExample
lazy from model.nn.llama import LlamaModel

# Attention pads every example to the longest. This many padded positions cost as much as a token.
_POSITIONS_PER_TOKEN = 2
_PACKED_POSITIONS_PER_TOKEN = 8


@torch.no_grad()
def compute_token_logprobs(
    network: LanguageModel,
    examples: Sequence[TokenizedExample],
    adapter: LoraAdapter | None,
    temperature: float = 1.0,
) -> list[list[float]]:
    """Return the log-prob at `temperature` of each reply token, one list per example."""
    reply_logprobs: list[list[float]] = [[] for _ in examples]
    for indices in plan_passes(network, examples):
        batch = [examples[index] for index in indices]
        logits = network.compute_reply_logits(batch, adapter)
        reply_lengths = [len(example.token_ids) for example in batch]
        # One reply at a time keeps the [token, vocabulary] temporaries in the CPU cache.
        for index, reply_logits in zip(indices, logits.split(reply_lengths), strict=True):
            logprobs = (reply_logits.float() / temperature).log_softmax(-1)
            token_ids = examples[index].token_ids
            reply_logprobs[index] = logprobs[range(len(logprobs)), token_ids].tolist()
        record_tokens(sum(len(example.input_ids) for example in batch))
    return reply_logprobs


def plan_passes(network: LanguageModel, examples: Sequence[TokenizedExample]) -> list[list[int]]:
    """Return the indices of the `examples` in each pass.

    `LlamaModel` computes a prefix that the examples of a pass share only once, so they are sorted.
    """
    order = list(range(len(examples)))
    max_tokens = network.max_tokens_per_pass
    is_packed = isinstance(network, LlamaModel) and network.device.type == "cpu"
    if is_packed:
        order.sort(key=lambda index: examples[index].prompt_ids)
        max_tokens //= 2  # a CPU gains no speed from more, and activations set the peak memory
    ordered_examples = [examples[index] for index in order]
    slices = split_into_passes(ordered_examples, max_tokens, is_packed=is_packed)
    return [order[indices] for indices in slices]


def split_into_passes(
    examples: Sequence[TokenizedExample], max_tokens: int, *, is_packed: bool = False
) -> Iterator[slice]:
    """Yield consecutive slices of `examples` with up to `max_tokens` tokens, or one example.

    If `is_packed`, the prompt tokens that an example shares with the previous one don't count.
    """
    positions_per_token = _PACKED_POSITIONS_PER_TOKEN if is_packed else _POSITIONS_PER_TOKEN
    start = token_count = max_length = 0
    for index, example in enumerate(examples):
        length = len(example.input_ids)
        token_count += length
        if is_packed and index > start:
            matches = map(eq, example.prompt_ids, examples[index - 1].prompt_ids, strict=False)
            token_count -= sum(takewhile(bool, matches))
        max_length = max(max_length, length)
        padded_count = (index + 1 - start) * max_length // positions_per_token
        if index > start and max(token_count, padded_count) > max_tokens:
            yield slice(start, index)
            start = index
            token_count = max_length = length
    if examples:
        yield slice(start, len(examples))
