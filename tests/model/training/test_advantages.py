from dataclasses import replace

import numpy as np
import pytest

from model.config import AdvantageConfig
from model.training.advantages import (
    AdvantageSample,
    compute_advantages,
    compute_discounted_sums,
    sample_by_priority,
    score_prefixes,
)
from model.training.baselines import compute_mean_baseline
from model.types import TokenizedExample
from tests.support.table_policy import make_episode

CONFIG = AdvantageConfig()
REPLY_LENGTH = 40
SCORED_POSITION = 13


def decode_digits(example):
    return list(map(str, example.token_ids))


def make_digit_episode(digit, position):
    """Return a reply of ones, with `digit` at `position`."""
    token_ids = [digit if index == position else 1 for index in range(REPLY_LENGTH)]
    episode = make_episode(TokenizedExample([0], token_ids))
    return replace(episode, text="".join(decode_digits(episode.example)))


def score_digits(exchanges):
    """Return 1 for a reply with a 2, and -1 for one with a 0."""
    replies = [exchange.reply for exchange in exchanges]
    return np.array([("2" in reply) - ("0" in reply) for reply in replies], dtype=float)


@pytest.fixture
def episodes():
    return [make_digit_episode(digit, SCORED_POSITION) for digit in [0, 2] * 32]


@pytest.mark.parametrize("count", [3, 8, 20])
def test_sample_by_priority_is_unbiased(count):
    rng = np.random.default_rng(0)
    advantages = [0, 0, 0.1, -0.1, 0.3, 0.5, -0.5, 1, -1, 1, 2, -20]
    weights = rng.uniform(0.5, 1, len(advantages))
    # The index stands in for the episode.
    samples = [
        AdvantageSample(index, np.full(2, advantage), np.ones(2), weights[index])
        for index, advantage in enumerate(advantages)
    ]
    trials = np.zeros((4000, len(samples)))
    for trial in trials:
        for sample in sample_by_priority(samples, count, rng, CONFIG):
            trial[sample.episode] = sample.weight
    assert set((trials > 0).sum(1)) == {min(count, len(samples))}
    assert trials[:, -1].all()
    # A factor common to all weights only sets the scale.
    expected = weights * min(1, count / weights.sum())
    standard_errors = trials.std(0) / np.sqrt(len(trials))
    assert (abs(trials.mean(0) - expected) <= 4 * standard_errors + 1e-9).all()


@pytest.mark.parametrize("position", [0, SCORED_POSITION, REPLY_LENGTH - 1])
def test_score_prefixes_locates_score_change(position):
    episode = make_digit_episode(2, position)
    (scores,) = score_prefixes([episode], decode_digits, score_digits, CONFIG)
    assert scores.tolist() == [0] * (position + 1) + [1] * (REPLY_LENGTH - position)


def test_compute_advantages_credits_token_that_changed_score(episodes):
    rewards = score_digits([episode.exchange for episode in episodes])
    prefix_scores = score_prefixes(episodes, decode_digits, score_digits, CONFIG)
    samples = compute_advantages(
        episodes, rewards, np.ones(len(rewards)), compute_mean_baseline, CONFIG, prefix_scores
    )
    for sample, reward in zip(samples, rewards, strict=True):
        credit = reward * sample.advantages
        assert credit[SCORED_POSITION] == pytest.approx(credit.max())
        assert abs(credit[SCORED_POSITION + 1 :]).max() < credit[SCORED_POSITION] / 10
        assert sample.reward == reward


def test_compute_advantages_spreads_unexplained_reward_over_all_tokens(episodes):
    rewards = np.resize([1.0, 1.0, -1.0, -1.0], len(episodes))
    arguments = episodes, rewards, np.ones(len(episodes)), compute_mean_baseline, CONFIG
    prefix_scores = score_prefixes(episodes, decode_digits, score_digits, CONFIG)
    samples = compute_advantages(*arguments, prefix_scores)
    for sample, expected in zip(samples, compute_advantages(*arguments), strict=True):
        assert sample.advantages == pytest.approx(expected.advantages)


def test_compute_discounted_sums_runs_along_first_axis():
    sums = compute_discounted_sums(np.array([[1.0, 0.0], [2.0, 0.0], [4.0, 8.0]]), 0.5)
    assert sums.tolist() == [[3, 2], [4, 4], [4, 8]]
