"""Perplexity of recurrent models, beside a Kneser-Ney trigram on the same tokens.

python -m benchmarks.seq2seq evaluate DIALOGUES MODEL  # MODEL: a directory from `rapport export`
python -m benchmarks.seq2seq options DIALOGUES         # one short run for each option

DIALOGUES is a directory with train.jsonl.gz, valid.jsonl.gz and test.jsonl.gz.
"""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import exp, log
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import torch
import typer
from sqlalchemy.orm import Session

from app.data_io.datasets import read_dialogues
from app.data_io.importer import ImportOptions, ImportSummary
from model.policies.seq2seq.architecture import Architecture
from model.policies.seq2seq.policy import Seq2SeqPolicy
from model.policies.seq2seq.vocabulary import START, UNKNOWN
from model.training.offline.corpus import tokenize_dialogues
from model.training.offline.initialization import VocabularyConfig, initialize_seq2seq_policy
from model.training.offline.loop import TrainingLimits, run_training
from model.training.offline.mle import MaximumLikelihood
from model.training.offline.trainable_policy import (
    TrainablePolicy,
    compute_mean_nll,
)
from model.types import Dialogue, TokenizedExample

_Ngram = tuple[int, ...]

_SMALL_ARCHITECTURE = Architecture(embedding=128, hidden=192, dropout=0, attention=False)
_OPTIONS: dict[str, dict[str, Any]] = {
    "no encoder": {"encoder": "none"},
    "forward, transform": {"encoder": "forward"},
    "bidirectional, state": {"hand_over": "state"},
    "bidirectional, transform": {},
    "bidirectional, input": {"hand_over": "input"},
    "bidirectional, transform, attention": {"attention": True},
    "hierarchical, transform, attention": {"attention": True, "hierarchical": True},
}

cli = typer.Typer()


class KneserNey:
    """Interpolated, with three discounts for each order (Chen and Goodman 1998)."""

    def __init__(self, examples: Sequence[TokenizedExample], vocabulary_size: int) -> None:
        self._uniform = 1 / vocabulary_size
        counts = Counter(ngram for example in examples for ngram in _get_trigrams(example))
        self._orders: list[tuple[dict[_Ngram, float], dict[_Ngram, float]]] = []
        for _ in range(3):
            self._orders.insert(0, _discount_counts(counts))
            continuation_counts = Counter(ngram[1:] for ngram in counts)
            # No token precedes START, so those n-grams keep their raw counts.
            dict.update(
                continuation_counts,
                {ngram[1:]: n for ngram, n in counts.items() if ngram[1:2] == (START,)},
            )
            counts = continuation_counts

    def compute_probability(self, trigram: _Ngram) -> float:
        probability = self._uniform
        for size, (discounted_probs, backoff_weights) in enumerate(self._orders, 1):
            ngram = trigram[-size:]
            probability = (
                discounted_probs.get(ngram, 0) + backoff_weights.get(ngram[:-1], 1) * probability
            )
        return probability

    def compute_nll(self, examples: Sequence[TokenizedExample]) -> float:
        return -fmean(
            log(self.compute_probability(ngram))
            for example in examples
            for ngram in _get_trigrams(example)
            if ngram[-1] != UNKNOWN
        )


def _get_trigrams(example: TokenizedExample) -> list[_Ngram]:
    ids = [START, START, *example.token_ids]
    return list(zip(ids, ids[1:], ids[2:], strict=False))


def _discount_counts(counts: Counter[_Ngram]) -> tuple[dict[_Ngram, float], dict[_Ngram, float]]:
    """Return each n-gram's discounted probability, and each context's backoff weight."""
    count_frequencies = Counter(counts.values())
    base = count_frequencies[1] / (count_frequencies[1] + 2 * count_frequencies[2])
    discounts = {
        n: max(n - (n + 1) * base * count_frequencies[n + 1] / count_frequencies[n], 0)
        for n in (1, 2, 3)
    }
    totals = Counter[_Ngram]()
    for ngram, count in counts.items():
        totals[ngram[:-1]] += count
    discounted_probs = {}
    backoff_weights = dict.fromkeys(totals, 0.0)
    for ngram, count in counts.items():
        discount = discounts[min(count, 3)]
        total = totals[ngram[:-1]]
        discounted_probs[ngram] = (count - discount) / total
        backoff_weights[ngram[:-1]] += discount / total
    return discounted_probs, backoff_weights


def _read_split(directory: Path, split: str) -> list[Dialogue]:
    return read_dialogues(
        Session(), [directory / f"{split}.jsonl.gz"], ImportOptions(), ImportSummary()
    )


def _compute_perplexities(
    policy: Seq2SeqPolicy, examples: Sequence[TokenizedExample]
) -> tuple[float, float]:
    """Return the perplexity of `examples` with their true histories, and with permuted ones."""
    permuted = Random(0).sample(examples, len(examples))
    shuffled = [
        TokenizedExample(other.prompt_ids, example.token_ids)
        for example, other in zip(examples, permuted, strict=True)
    ]
    sorted_sets = (
        sorted(example_set, key=lambda example: len(example.token_ids))
        for example_set in (examples, shuffled)
    )
    perplexity, shuffled_perplexity = (
        exp(compute_mean_nll(policy.compute_batch_logprobs(example_set, None)))
        for example_set in sorted_sets
    )
    return perplexity, shuffled_perplexity


@cli.command("evaluate")
def evaluate_model(dialogues: Path, model: Path, part: str = "test") -> None:
    files = {path.name: path.read_bytes() for path in model.iterdir()}
    policy = Seq2SeqPolicy.from_files(files, torch.device("cpu"))
    train_examples, test_examples = (
        tokenize_dialogues(policy, _read_split(dialogues, split), "") for split in ("train", part)
    )
    trigram_perplexity = exp(
        KneserNey(train_examples, policy.network.vocabulary_size).compute_nll(test_examples)
    )
    perplexity, shuffled_perplexity = _compute_perplexities(policy, test_examples)
    print(
        f"Kneser-Ney trigram {trigram_perplexity:.1f}; seq2seq {perplexity:.1f}, "
        f"{1 - perplexity / trigram_perplexity:.1%} under it"
    )
    print(f"With shuffled histories {shuffled_perplexity:.1f}")


@cli.command("options")
def compare_options(dialogues: Path, steps: int = 2000, rate: float = 3e-3) -> None:
    train = _read_split(dialogues, "train")
    initial_policy = initialize_seq2seq_policy(train, _SMALL_ARCHITECTURE, VocabularyConfig())
    train_examples = tokenize_dialogues(initial_policy, train, "")
    test_examples = tokenize_dialogues(initial_policy, _read_split(dialogues, "test"), "")
    print("| model | perplexity | with shuffled histories | CPU seconds |")
    for name, changes in _OPTIONS.items():
        torch.manual_seed(0)
        policy = Seq2SeqPolicy.initialize(
            replace(_SMALL_ARCHITECTURE, **changes), initial_policy.renderer.tokenizer
        )
        start_time = time.process_time()
        run_training(
            MaximumLikelihood(TrainablePolicy(policy, None, rate, 0), train_examples, [], 64),
            TrainingLimits(steps),
        )
        seconds = time.process_time() - start_time
        perplexity, shuffled_perplexity = _compute_perplexities(policy, test_examples)
        print(
            f"| {name} | {perplexity:.1f} | {shuffled_perplexity:.1f} | {seconds:.0f} |", flush=True
        )


if __name__ == "__main__":
    cli()
