"""Dialogue metrics: diversity, dull replies, discriminator error and self-play length."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch

from benchmarks.offline.commands import Result
from model.policies.policy import Policy
from model.rewards.dialogue import count_turns_before_stall, is_dull
from model.rewards.discriminator import Discriminator
from model.text.ngrams import compute_distinct_n, compute_self_bleu
from model.text.words import tokenize_words
from model.training.offline.adversarial import compute_discriminator_loss
from model.training.offline.on_policy import decode_reply
from model.training.offline.self_play import simulate_conversations
from model.training.offline.trainable_policy import TrainablePolicy
from model.training.optimizers import ClippedAdamW
from model.types import TokenizedExample

GREEDY_TEMPERATURE = 1e-4

_MAX_TURNS = 8  # as in Li et al. 2016
_SHOWN_SAMPLE_COUNT = 4
_DISCRIMINATOR_EPOCHS = 3
_DISCRIMINATOR_BATCH_SIZE = 32


def compute_reply_metrics(
    policy: Policy, real_examples: Sequence[TokenizedExample], replies: Sequence[TokenizedExample]
) -> Result:
    texts = [decode_reply(policy, row.token_ids) for row in replies]
    return compute_text_metrics(texts) | {
        "fooled": compute_discriminator_error(policy, real_examples, replies),
        "shown": texts[:_SHOWN_SAMPLE_COUNT],
    }


def compute_text_metrics(texts: Sequence[str]) -> Result:
    tokenized = list(map(tokenize_words, texts))
    return {
        "distinct_1": compute_distinct_n(tokenized, 1),
        "distinct_2": compute_distinct_n(tokenized, 2),
        "self_bleu": compute_self_bleu(tokenized, 3),
        "words": fmean(map(len, tokenized)),
        "dull": fmean(map(is_dull, texts)),
        "commonest": [
            (text, count / len(texts))
            for text, count in Counter(texts).most_common(_SHOWN_SAMPLE_COUNT)
        ],
    }


def compute_discriminator_error(
    policy: Policy, real_examples: Sequence[TokenizedExample], replies: Sequence[TokenizedExample]
) -> float:
    """Train a new discriminator on 2/3 of the examples, and return its error rate on the rest."""
    torch.manual_seed(0)
    discriminator = Discriminator.for_policy(policy, "cnn")
    train_count = 2 * len(real_examples) // 3
    optimizer = ClippedAdamW(discriminator.trainable_parameters, 2e-3)
    for _ in range(_DISCRIMINATOR_EPOCHS):
        for batch_indices in torch.randperm(train_count).split(_DISCRIMINATOR_BATCH_SIZE):
            batch = [
                examples[index]
                for examples in (real_examples, replies)
                for index in batch_indices.tolist()
            ]
            optimizer.minimize(compute_discriminator_loss(*discriminator(batch).chunk(2)))
    errors = [
        discriminator.predict_log_odds(real_examples[train_count:]) <= 0,
        discriminator.predict_log_odds(replies[train_count:]) > 0,
    ]
    return float(np.mean(errors))


def compute_conversation_metrics(
    trainable: TrainablePolicy, opening_messages: Sequence[str], temperature: float
) -> Result:
    torch.manual_seed(0)
    turns = simulate_conversations(trainable, opening_messages, _MAX_TURNS, "", temperature)
    conversations = [
        [text, *(turn.exchanges[index].reply for turn in turns)]
        for index, text in enumerate(opening_messages)
    ]
    lengths = list(map(count_turns_before_stall, conversations))
    return compute_text_metrics(
        [text for conversation in conversations for text in conversation[1:]]
    ) | {
        "turns": fmean(lengths),
        "turns_error": float(np.std(lengths) / len(lengths) ** 0.5),
        # A cycle of three turns would pass the paper's rule.
        "turns_with_no_repeat": fmean(
            count_turns_before_stall(conversation, memory=_MAX_TURNS)
            for conversation in conversations
        ),
        "shown": conversations[:_SHOWN_SAMPLE_COUNT],
    }
