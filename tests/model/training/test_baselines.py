import numpy as np
import pytest
import torch

from model.config import AdvantageConfig
from model.loss import LossInput
from model.training.baselines import BASELINES, compute_leave_one_out_baseline
from tests.support.table_policy import (
    EXAMPLES,
    compute_probabilities,
    compute_update,
    make_episode,
    make_random_table,
)

CONFIG = AdvantageConfig()
TABLE = make_random_table(0) / 2
BATCH_SIZE = 24
BATCH_COUNT = 200
REPLY_REWARDS = np.array([0.2 * (1 in example.token_ids) for example in EXAMPLES])
IS_QUESTION = np.array([example.prompt_ids == [0] for example in EXAMPLES])


def compute_zero_baseline(episodes, rewards, weights, config):
    return np.zeros(len(rewards))


def compute_gradient_error(baseline, rewards):
    """Return the mean squared error of a batch's gradient, which includes its bias."""
    rng = np.random.default_rng(0)
    probabilities = compute_probabilities(TABLE).double().numpy()
    inputs = [LossInput(example, torch.ones_like) for example in EXAMPLES]
    gradients = np.array([compute_update(TABLE, [loss_input]).ravel() for loss_input in inputs])
    exact_gradient = (probabilities * rewards) @ gradients
    episodes = list(map(make_episode, EXAMPLES))
    shape = (BATCH_COUNT, BATCH_SIZE)
    errors = []
    for indices in rng.choice(len(EXAMPLES), shape, p=probabilities / probabilities.sum()):
        batch = [episodes[index] for index in indices]
        expected_rewards = baseline(batch, rewards[indices], np.ones(BATCH_SIZE), CONFIG)
        estimate = (rewards[indices] - expected_rewards) @ gradients[indices] / BATCH_SIZE
        errors.append(np.square(estimate - exact_gradient).sum())
    return np.mean(errors)


@pytest.mark.parametrize("name", BASELINES)
def test_baseline_reduces_gradient_variance(name):
    rewards = 0.7 + REPLY_REWARDS
    error = compute_gradient_error(BASELINES[name], rewards)
    assert error < compute_gradient_error(compute_zero_baseline, rewards) / 4


@pytest.mark.parametrize("name", ["learned", "leave_one_out"])
def test_baseline_beats_mean_when_reward_depends_on_history(name):
    rewards = np.where(IS_QUESTION, 0.7, -0.7) + REPLY_REWARDS
    error = compute_gradient_error(BASELINES[name], rewards)
    assert error < compute_gradient_error(BASELINES["mean"], rewards) / 2


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("score", [1.0, -1.0])
def test_baseline_keeps_sign_of_unanimous_ratings(name, count, score):
    episodes = list(map(make_episode, EXAMPLES[:count]))
    expected_rewards = BASELINES[name](episodes, np.full(count, score), np.ones(count), CONFIG)
    assert (score * (score - expected_rewards) > 1e-6).all()


def test_compute_leave_one_out_baseline_uses_batch_for_unique_history():
    episodes = list(map(make_episode, [EXAMPLES[0], EXAMPLES[1], EXAMPLES[-1]]))
    rewards = np.array([1.0, 0.5, -1.0])
    weights = np.array([1.0, 0.5, 1.0])
    baselines = compute_leave_one_out_baseline(episodes, rewards, weights, CONFIG)
    assert baselines == pytest.approx([0.25 / 1.0, 1 / 1.5, 1.25 / 2.0])
