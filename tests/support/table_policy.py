"""A tabular policy with so few replies that every expectation can be computed exactly."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from model.loss import LossInput, accumulate_gradients
from model.policies.episodes import Episode, GenerationRequest
from model.types import Message, SamplingParams, TokenizedExample

MESSAGES = ["What is the time?", "I like tea."]
END_ID = 0
WORD_IDS = (1, 2)
MAX_LENGTH = 3
PREFIXES = [prefix for length in range(MAX_LENGTH) for prefix in product(WORD_IDS, repeat=length)]
REPLIES = [
    *([*prefix, END_ID] for prefix in PREFIXES),
    *map(list, product(WORD_IDS, repeat=MAX_LENGTH)),
]
EXAMPLES = [TokenizedExample([index], reply) for index in range(len(MESSAGES)) for reply in REPLIES]


class TableModel:
    """A language model whose adapter is a table of logits, [messages, prefixes, vocabulary]."""

    max_tokens_per_pass = 768

    def compute_reply_logits(self, examples: Sequence[TokenizedExample], table: Tensor) -> Tensor:
        return torch.cat([get_logits(table, example) for example in examples])


def make_random_table(seed: int) -> Tensor:
    shape = (len(MESSAGES), len(PREFIXES), 1 + len(WORD_IDS))
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def get_logits(table: Tensor, example: TokenizedExample) -> Tensor:
    token_ids = example.token_ids
    prefix_indices = [PREFIXES.index(tuple(token_ids[:length])) for length in range(len(token_ids))]
    return table[example.prompt_ids[0], prefix_indices]


def compute_logprobs(table: Tensor, example: TokenizedExample, temperature: float = 1) -> Tensor:
    all_logprobs = (get_logits(table, example) / temperature).log_softmax(-1)
    return all_logprobs[range(len(example.token_ids)), example.token_ids]


def compute_probabilities(
    table: Tensor, examples: Sequence[TokenizedExample] = EXAMPLES, temperature: float = 1
) -> Tensor:
    """Return the probability of each of `examples`, with equally likely messages."""
    logprobs = [compute_logprobs(table, example, temperature).sum() for example in examples]
    return torch.stack(logprobs).exp() / len(MESSAGES)


def make_episode(
    example: TokenizedExample, logging_table: Tensor | None = None, temperature: float = 1
) -> Episode:
    """Return `example` as an episode, with the log-probs of `logging_table` if it is given."""
    history = (Message("user", MESSAGES[example.prompt_ids[0]]),)
    request = GenerationRequest(
        history, example.prompt_ids, SamplingParams(MAX_LENGTH, temperature)
    )
    logprobs = None
    if logging_table is not None:
        logprobs = compute_logprobs(logging_table, example, temperature).tolist()
    return Episode(request, example.token_ids, "", True, logprobs)


def compute_update(
    table: Tensor, inputs: Sequence[LossInput], ref_table: Tensor | None = None
) -> np.ndarray:
    """Return the negative loss gradient of `inputs` with respect to `table`."""
    trainable = table.clone().requires_grad_()
    accumulate_gradients(TableModel(), trainable, table if ref_table is None else ref_table, inputs)
    return -trainable.grad.numpy()
