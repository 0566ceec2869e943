"""The loss's expected gradient, against the exact gradient of a tabular policy."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.func import grad

from model.config import AdvantageConfig
from model.loss import LossInput, compute_logit_gradient
from model.training.advantages import AdvantageSample, compute_advantages
from model.training.baselines import BASELINES
from model.types import TokenizedExample
from tests.support.table_policy import (
    EXAMPLES,
    TableModel,
    compute_probabilities,
    compute_update,
    get_logits,
    make_episode,
    make_random_table,
)

CONFIG = AdvantageConfig()
MAX_RATIO = CONFIG.max_importance_ratio
TABLE = make_random_table(0)
REF_TABLE = make_random_table(1)
REWARDS = torch.randn(len(EXAMPLES), generator=torch.Generator().manual_seed(2))
parametrize_temperature = pytest.mark.parametrize("temperature", [1.0, 0.6])


def compute_expected_update(
    examples, advantages, sampling_table, temperature, kl_coef=0.0, *, has_logprobs=True
):
    """Return the update on all `examples`, weighted by their probability in `sampling_table`."""
    probabilities = compute_probabilities(sampling_table, examples, temperature)
    inputs = []
    for example, advantage, probability in zip(examples, advantages, probabilities, strict=True):
        ones = np.ones(len(example.token_ids))
        episode = make_episode(example, sampling_table if has_logprobs else None, temperature)
        sample = AdvantageSample(episode, float(advantage) * ones, ones, float(probability))
        inputs.append(sample.to_loss_input(kl_coef, MAX_RATIO))
    return compute_update(TABLE, inputs, REF_TABLE)


def compute_exact_gradient(examples, rewards, temperature):
    def compute_expected_reward(table):
        return compute_probabilities(table, examples, temperature) @ rewards

    return grad(compute_expected_reward)(TABLE).numpy()


def compute_all_stats(temperature):
    return [
        compute_logit_gradient(
            get_logits(TABLE, example),
            get_logits(REF_TABLE, example),
            LossInput(example, temperature=temperature),
        )[1]
        for example in EXAMPLES
    ]


@parametrize_temperature
@pytest.mark.parametrize("baseline", [0.0, 0.7])
def test_accumulate_gradients_matches_exact_policy_gradient(temperature, baseline):
    assert compute_probabilities(TABLE, EXAMPLES, temperature).sum() == pytest.approx(1)
    update = compute_expected_update(EXAMPLES, REWARDS - baseline, TABLE, temperature)
    assert update == pytest.approx(compute_exact_gradient(EXAMPLES, REWARDS, temperature), abs=1e-6)


@parametrize_temperature
def test_accumulate_gradients_matches_exact_kl_gradient(temperature):
    probabilities = compute_probabilities(TABLE, EXAMPLES, temperature)

    def compute_kl(table, example):
        logprobs = (get_logits(table, example) / temperature).log_softmax(-1)
        ref_logprobs = (get_logits(REF_TABLE, example) / temperature).log_softmax(-1)
        return (logprobs.exp() * (logprobs - ref_logprobs)).sum()

    def compute_expected_kl(table):
        return probabilities @ torch.stack([compute_kl(table, example) for example in EXAMPLES])

    kl_gradient = grad(compute_expected_kl)(TABLE).numpy()
    expected = compute_exact_gradient(EXAMPLES, REWARDS, temperature) - 0.3 * kl_gradient
    update = compute_expected_update(EXAMPLES, REWARDS, TABLE, temperature, kl_coef=0.3)
    assert update == pytest.approx(expected, abs=1e-6)


def test_accumulate_gradients_is_independent_of_microbatch_size(monkeypatch):
    expected = compute_expected_update(EXAMPLES, REWARDS, TABLE, 1.0, kl_coef=0.3)
    monkeypatch.setattr(TableModel, "max_tokens_per_pass", 7)
    update = compute_expected_update(EXAMPLES, REWARDS, TABLE, 1.0, kl_coef=0.3)
    assert update == pytest.approx(expected, abs=1e-6)


@parametrize_temperature
def test_compute_logit_gradient_reports_unbiased_sequence_kl(temperature):
    kls = torch.tensor([stats.kl for stats in compute_all_stats(temperature)])
    probabilities = compute_probabilities(TABLE, EXAMPLES, temperature)
    ref_probabilities = compute_probabilities(REF_TABLE, EXAMPLES, temperature)
    expected = float(probabilities @ (probabilities / ref_probabilities).log())
    assert float(probabilities @ kls) == pytest.approx(expected, abs=1e-5)


@parametrize_temperature
def test_compute_logit_gradient_reports_unbiased_sequence_entropy(temperature):
    all_stats = compute_all_stats(temperature)
    entropies = torch.tensor([stats.entropy for stats in all_stats])
    logprobs = torch.tensor([sum(stats.logprobs) for stats in all_stats])
    probabilities = compute_probabilities(TABLE, EXAMPLES, temperature)
    expected = -float(probabilities @ logprobs)
    assert float(probabilities @ entropies) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("baseline", BASELINES.values())
def test_compute_logit_gradient_has_no_length_normalization(baseline):
    episodes = [make_episode(TokenizedExample([0], [1] * length)) for length in (5, 50, 20)]
    rewards = np.array([-1.0, -1.0, 1.0])
    samples = compute_advantages(episodes, rewards, np.ones(3), baseline, CONFIG)
    token_gradients = []
    for sample in samples[:2]:
        logits = torch.zeros(len(sample.advantages), 3)
        gradient, _ = compute_logit_gradient(logits, logits, sample.to_loss_input(0, MAX_RATIO))
        token_gradients += gradient[:, 1].tolist()
    assert token_gradients[0] > 0
    assert token_gradients == pytest.approx([token_gradients[0]] * 55)


@parametrize_temperature
def test_to_loss_input_corrects_one_token_replies_exactly(temperature):
    examples = [TokenizedExample([prompt], [token]) for prompt in range(2) for token in range(3)]
    rewards = REWARDS[: len(examples)]
    arguments = examples, rewards, TABLE + 0.05 * REF_TABLE, temperature
    expected = pytest.approx(compute_exact_gradient(examples, rewards, temperature), abs=1e-6)
    assert compute_expected_update(*arguments) == expected
    assert compute_expected_update(*arguments, has_logprobs=False) != expected


@pytest.mark.parametrize("log_ratio", [100, -100])
def test_to_loss_input_clips_importance_ratio(log_ratio):
    episode = make_episode(EXAMPLES[-1], TABLE)
    stale = replace(episode, logprobs=[logprob - log_ratio for logprob in episode.logprobs])
    loss_input = AdvantageSample(stale, -np.ones(3), np.ones(3)).to_loss_input(0.1, MAX_RATIO)
    assert abs(compute_update(TABLE, [loss_input], REF_TABLE)).max() < 100
