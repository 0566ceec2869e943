"""Compares each method's update on a large batch with the exact gradient of its objective."""

from itertools import batched

import numpy as np
import pytest
import torch
from scipy.special import expit

from model.policies.seq2seq.vocabulary import END, START
from model.training.advantages import compute_gae
from model.training.offline.actor_critic import ActorCritic
from model.training.offline.boundary_seeking import BoundarySeeking
from model.training.offline.config import AdversarialConfig, RolloutConfig
from model.training.offline.maligan import MaliGan
from model.training.offline.mixer import Mixer
from model.training.offline.on_policy import GROUP_SIZE, compute_rloo_advantages
from model.training.offline.policy_gradient import PolicyGradient
from model.training.offline.regs import Regs
from model.training.offline.seqgan import SeqGan
from model.types import TokenizedExample
from tests.model.training.offline.toy_policy import (
    ALL_EXAMPLES,
    MAX_RELATIVE_ERROR,
    REWARDS,
    WORD_IDS,
    capture_step_update,
    capture_update,
    compute_expectation,
    compute_gradient,
    compute_relative_error,
    compute_reply_logprobs,
    compute_reply_probs,
    compute_token_logprobs,
    get_rewards,
    make_toy_context,
)

pytestmark = pytest.mark.slow


def capture_policy_update(method, predict_log_odds):
    """Return the update of one policy step per sample, against the given discriminator."""
    method.discriminator.predict_log_odds = predict_log_odds
    return capture_update(method, lambda: method.train_policy_step(1)) / method.context.batch_size


def compare_maligan_with_likelihood(method):
    """Return its update with a perfect discriminator, and the likelihood's exact gradient."""
    context = method.context
    data_probs = torch.tensor(REWARDS).float().softmax(0)

    def predict_log_odds(examples):
        return get_rewards(examples) - compute_reply_logprobs(context, examples).detach().numpy()

    update = capture_policy_update(method, predict_log_odds)
    return update, compute_gradient(context, data_probs @ compute_reply_logprobs(context))


def test_policy_gradient_step_ignores_reward_offset():
    context = make_toy_context()
    update = capture_step_update(PolicyGradient(context, lambda batch: get_rewards(batch) + 100))
    expected = compute_gradient(context, compute_expectation(context, REWARDS))
    assert compute_relative_error(update, expected) < MAX_RELATIVE_ERROR


def test_compute_rloo_advantages_excludes_sample_and_other_groups():
    advantages = compute_rloo_advantages(np.array([1.0, 3, 10, 20, 60]), np.array([0, 0, 1, 1, 1]))
    assert advantages.tolist() == [-2, 2, -30, -15, 45]


@pytest.mark.parametrize(
    "rollout_config",
    [
        RolloutConfig(0),
        RolloutConfig(1, 1),
        RolloutConfig(3, 2),
        RolloutConfig(2, 1, "probability"),
    ],
    ids=str,
)
def test_seqgan_step_maximizes_discriminator_score(rollout_config):
    context = make_toy_context()
    rewards = REWARDS if rollout_config.reward_type == "log-odds" else expit(REWARDS)
    method = SeqGan(context, AdversarialConfig(), rollout_config)
    update = capture_policy_update(method, get_rewards)
    expected = compute_gradient(context, compute_expectation(context, rewards))
    assert compute_relative_error(update, expected) < MAX_RELATIVE_ERROR


@pytest.mark.parametrize(("mode", "weight"), [("one", 1), ("score", expit(-1))])
def test_train_policy_step_teacher_forcing_adds_likelihood(mode, weight):
    context = make_toy_context(ALL_EXAMPLES[5:6], batch_size=8)
    config = AdversarialConfig(teacher_forcing=mode, teacher_forcing_ratio=0.5)
    method = SeqGan(context, config, RolloutConfig(0))
    update = capture_policy_update(method, lambda batch: np.full(len(batch), -1.0))
    expected = compute_gradient(context, 0.5 * weight * compute_reply_logprobs(context)[5])
    assert compute_relative_error(update, expected) < 1e-4


def test_regs_step_perfect_discriminator_minimizes_token_kl():
    context = make_toy_context()
    data_context = make_toy_context()
    data_context.trainable.policy.network.word_bias.data += torch.tensor([1.0, 0, 0, -1, 0.5])
    method = Regs(context, AdversarialConfig())

    def compute_log_ratios(examples):
        pairs = zip(
            compute_token_logprobs(data_context, examples),
            compute_token_logprobs(context, examples),
            strict=True,
        )
        return [data_logprobs.detach() - logprobs for data_logprobs, logprobs in pairs]

    def predict_log_odds(examples, every_prefix):
        log_ratios = compute_log_ratios(examples)
        return np.concatenate([[0, *ratios.detach().cumsum(0)] for ratios in log_ratios])

    # Each token's prefix keeps its current probability: only the token's own is differentiated.
    terms = zip(
        compute_reply_logprobs(context).exp().detach(),
        compute_token_logprobs(context),
        compute_log_ratios(ALL_EXAMPLES),
        strict=True,
    )
    objective = sum(
        reply_prob * ((logprobs - logprobs.detach()).exp() @ log_ratios)
        for reply_prob, logprobs, log_ratios in terms
    )
    update = capture_policy_update(method, predict_log_odds)
    assert compute_relative_error(update, compute_gradient(context, objective)) < MAX_RELATIVE_ERROR


def test_maligan_step_perfect_discriminator_is_maximum_likelihood():
    method = MaliGan(make_toy_context(), AdversarialConfig())
    update, expected = compare_maligan_with_likelihood(method)
    assert compute_relative_error(update, expected) < MAX_RELATIVE_ERROR


def test_maligan_step_small_groups_keep_direction():
    method = MaliGan(make_toy_context(), AdversarialConfig())
    compute_group_weights = method.compute_weights
    method.compute_weights = lambda rollouts: np.concatenate(
        list(map(compute_group_weights, batched(rollouts, GROUP_SIZE, strict=True)))
    )
    update, expected = compare_maligan_with_likelihood(method)
    assert torch.cosine_similarity(update, expected, 0) > 0.95


def test_boundary_seeking_step_minimizes_squared_log_odds():
    context = make_toy_context()
    method = BoundarySeeking(context, AdversarialConfig())
    update = capture_policy_update(method, lambda batch: get_rewards(batch) + 1)
    expected = compute_gradient(context, compute_expectation(context, -((REWARDS + 1) ** 2) / 2))
    assert compute_relative_error(update, expected) < MAX_RELATIVE_ERROR


@pytest.mark.parametrize(("progress", "prefix_length"), [(0, 2), (0.3, 1), (0.8, 0)])
def test_mixer_step_imitates_prefix_and_rewards_suffix(progress, prefix_length):
    real_example = ALL_EXAMPLES[-2]
    context = make_toy_context([real_example])
    logprobs = compute_token_logprobs(context)
    expected_reward = sum(
        logprobs[index][prefix_length:].sum().exp() * 5 * REWARDS[index]
        for index, example in enumerate(ALL_EXAMPLES)
        if example.token_ids[:prefix_length] == real_example.token_ids[:prefix_length]
    )
    expected = compute_gradient(context, logprobs[-2][:prefix_length].sum() + expected_reward)
    update = capture_step_update(Mixer(context, lambda batch: 5 * get_rewards(batch)), progress)
    assert compute_relative_error(update, expected) < MAX_RELATIVE_ERROR


def test_actor_critic_step_learns_values_then_gives_exact_gradient():
    context = make_toy_context(batch_size=32)
    method = ActorCritic(context, get_rewards)
    method.rng = np.random.default_rng(0)
    for _ in range(60):
        method.step(0, 0)
    probs = compute_reply_probs(context)
    for prefix in ([3], [4, 4]):
        has_prefix = [example.token_ids[: len(prefix)] == prefix for example in ALL_EXAMPLES]
        value = method.critic.predict_log_odds([TokenizedExample([START], prefix)])[0]
        assert value == pytest.approx(np.average(REWARDS, weights=probs * has_prefix), abs=0.3)
    context.batch_size = 2000
    update = capture_step_update(method)
    expected = compute_gradient(context, compute_expectation(context, REWARDS))
    assert compute_relative_error(update, expected) < MAX_RELATIVE_ERROR


def test_compute_gae_lambda_zero_and_one():
    values = np.array([1.0, 2, 4])
    assert compute_gae(values, 8, 0).tolist() == [1, 2, 4]
    assert compute_gae(values, 8, 1).tolist() == [7, 6, 4]


@pytest.mark.parametrize("method_name", ["pg", "seqgan", "maligan"])
def test_step_reward_that_depends_only_on_prompt_gives_no_update(method_name):
    examples = [TokenizedExample([word_id, END, START], [END]) for word_id in WORD_IDS]
    context = make_toy_context(examples, batch_size=64, encoder="forward")

    def score_prompts(batch):
        return np.array([100.0 * example.prompt_ids[0] for example in batch])

    if method_name == "pg":
        update = capture_step_update(PolicyGradient(context, score_prompts))
    elif method_name == "maligan":
        update = capture_policy_update(MaliGan(context, AdversarialConfig()), score_prompts)
    else:
        method = SeqGan(context, AdversarialConfig(), RolloutConfig())
        update = capture_policy_update(method, score_prompts)
    assert update.norm() < 1e-5
