from dataclasses import replace

import numpy as np
import pytest
import torch

from model.loss import LossInput
from model.policies.episodes import build_question_requests, generate_episodes
from model.training.advantages import AdvantageSample
from model.training.trainer import InitialState, LoraTrainer
from model.types import SamplingParams
from tests.support.adapters import create_random_adapter


@pytest.fixture(scope="module")
def episode(policy):
    sampling = SamplingParams(max_tokens=4, ignore_eos=True)
    requests = build_question_requests(policy, "Be kind.", ["hello"], sampling)
    return generate_episodes(policy, requests, None, np.random.default_rng(0))[0]


def test_train_epoch_records_step_metrics(policy, episode):
    # The first token's importance ratio is e, which is above the maximum of 2.
    stale = replace(episode, logprobs=[episode.logprobs[0] - 1, *episode.logprobs[1:]])
    ones = np.ones(4)
    samples = [
        AdvantageSample(stale, ones, ones, weight=3, reward=1),
        AdvantageSample(episode, ones, ones, weight=1, reward=-1),
    ]
    trainer = LoraTrainer(policy, InitialState(), "Be kind.", target_kl=1)
    trainer.train_epoch(samples, 1)
    trainer.train_epoch(samples, 1)

    first, second = trainer.step_metrics
    logits = policy.network.compute_reply_logits([episode.example], None)
    entropy = torch.distributions.Categorical(logits=logits).entropy().mean().item()
    assert (first.step, first.clip_fraction, first.mean_reward) == (1, 1 / 8, 0.5)
    assert first.entropy == pytest.approx(entropy, rel=1e-4)
    assert first.kl == pytest.approx(0, abs=1e-6)
    assert second.step == 2
    assert second.kl > 1e-6


def test_train_step_records_no_reward(policy, episode):
    trainer = LoraTrainer(policy, InitialState(), "Be kind.", target_kl=1)
    trainer.train_step([LossInput(episode.example, torch.ones_like)])
    (metrics,) = trainer.step_metrics
    assert (metrics.clip_fraction, metrics.mean_reward) == (0, None)


def test_train_step_omits_non_finite_metrics(policy, episode):
    adapter = create_random_adapter(policy, seed=1)
    for tensor in adapter.state_dict().values():
        tensor.fill_(float("nan"))
    trainer = LoraTrainer(policy, InitialState(adapter), "Be kind.", target_kl=1)
    trainer.train_step([LossInput(episode.example, torch.ones_like)])
    assert (trainer.step_count, trainer.step_metrics) == (1, [])
