from math import exp, sqrt

import pytest

from model.text.ngrams import (
    BleuReferences,
    compute_distinct_n,
    compute_ngram_overlap,
    compute_repetition_rate,
    compute_self_bleu,
)
from model.training.offline.sequence_rewards import make_bleu_reward
from model.types import TokenizedExample


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("abcd", 1),
        ("aaab", sqrt(3 / 4 * 2 / 3)),
        ("ab", exp(-1)),
        ("dcba", sqrt(0.1 / 3)),
        ("z", 0),
    ],
)
def test_compute_bleu_clips_counts_and_penalizes_brevity(text, expected):
    assert BleuReferences(["abcd", "aaxyy"], 2).compute_bleu(text) == pytest.approx(expected)


def test_compute_self_bleu_excludes_own_sample():
    samples = ["abab", "abc", "aab", "abc", "cccab"]
    scores = [
        BleuReferences(samples[:index] + samples[index + 1 :], 2).compute_bleu(sample)
        for index, sample in enumerate(samples)
    ]
    assert compute_self_bleu(samples, 2) == pytest.approx(sum(scores) / 5)


@pytest.mark.parametrize(("order", "expected"), [(1, 2 / 5), (2, 2 / 3)])
def test_compute_distinct_n_counts_across_samples(order, expected):
    assert compute_distinct_n(["aba", "ab"], order) == expected


@pytest.mark.parametrize(("text", "expected"), [("", 0), ("a", 0), ("ab", 0), ("ababa", 0.5)])
def test_compute_repetition_rate_counts_repeated_bigrams(text, expected):
    assert compute_repetition_rate(text, 2) == expected


@pytest.mark.parametrize(("text", "expected"), [("a", 0), ("ab", 1), ("abx", 0.5)])
def test_compute_ngram_overlap_counts_shared_bigrams(text, expected):
    assert compute_ngram_overlap(text, "abc", 2) == expected


def test_make_bleu_reward_uses_references_of_same_prompt():
    reward = make_bleu_reward([TokenizedExample([1], [5, 6]), TokenizedExample([2], [7, 8])], 2)
    examples = [TokenizedExample([1], [5, 6]), TokenizedExample([2], [5, 6])]
    assert reward(examples).tolist() == [1, 0]
