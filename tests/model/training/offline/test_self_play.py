from dataclasses import replace
from itertools import cycle, product
from math import log
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from model.policies.seq2seq.vocabulary import END, START
from model.rewards.dialogue import (
    DialogueRewards,
    compute_information_flow,
    count_turns_before_stall,
)
from model.training.offline.adversarial import DiscriminatorTraining
from model.training.offline.config import AdversarialConfig, SelfPlayConfig
from model.training.offline.corpus import tokenize_prompt
from model.training.offline.on_policy import decode_reply
from model.training.offline.reference_policy import ReferencePolicy
from model.training.offline.self_play import (
    SelfPlay,
    build_dialogue_rewards,
    simulate_conversations,
)
from model.training.offline.trainable_policy import make_weighted_example
from model.types import Exchange, Message, TokenizedExample
from tests.model.training.offline.toy_policy import (
    MAX_RELATIVE_ERROR,
    WORD_IDS,
    capture_step_update,
    capture_update,
    compute_gradient,
    compute_relative_error,
    compute_reply_logprobs,
    make_toy_context,
)

FIRST_TOKEN_IDS = (END, *WORD_IDS)
# Every one-token reply to the opening message of `make_self_play`.
ONE_TOKEN_EXAMPLES = [TokenizedExample([3, END, START], [token_id]) for token_id in FIRST_TOKEN_IDS]


def make_exchange(*texts):
    """Return the exchange whose reply is the last of `texts`, with the others as its history."""
    history = tuple(map(Message, cycle(["user", "assistant"]), texts[:-1], strict=False))
    return Exchange(history, texts[-1], True)


def make_self_play(get_terms, **overrides):
    """Return self-play on one-token replies, whose reward terms are `get_terms(reply)`."""
    examples = [TokenizedExample([3, END, START], [4, END])]
    context = make_toy_context(examples, batch_size=4000, encoder="forward")
    context.trainable.max_tokens = 1
    config = SelfPlayConfig(max_turns=1, temperature=1, kl_coef=0, teacher_forcing_ratio=0)
    method = SelfPlay(context, ["a"], "", replace(config, **overrides), ["a"])
    method.rewards = SimpleNamespace(
        compute_terms=lambda batch: np.array([get_terms(exchange.reply) for exchange in batch])
    )
    return method


@pytest.mark.slow
def test_self_play_step_maximizes_discounted_reward():
    context = make_toy_context(batch_size=4000, encoder="forward")
    context.trainable.max_tokens = 1
    policy = context.trainable.policy
    rewards_by_text = {"": 0.0, "a": 1.0, "b": -1.0}

    def compute_learned_rewards(exchanges):
        """The first speaker's reply also determines the second speaker's reward."""
        return np.array(
            [
                rewards_by_text[exchange.reply] + 4 * rewards_by_text.get(exchange.prompt, 0)
                for exchange in exchanges
            ]
        )

    def score_zero(exchanges):
        return np.zeros(len(exchanges))

    def compute_prob_and_reward(texts, token_id):
        history = make_exchange(*texts, "").history
        example = TokenizedExample(tokenize_prompt(policy, history, ""), [token_id])
        exchange = Exchange(history, decode_reply(policy, [token_id]), token_id == END)
        reward = compute_learned_rewards([exchange])[0]
        reward += compute_information_flow(exchange, ["a"]) / 4
        return compute_reply_logprobs(context, [example])[0].exp(), reward

    config = SelfPlayConfig(2, discount=0.5, temperature=1, kl_coef=0, teacher_forcing_ratio=0)
    method = SelfPlay(context, ["a b"], "", config, ["a"], compute_learned_rewards)
    method.rewards = DialogueRewards(score_zero, score_zero, ["a"])
    objective = torch.zeros(())
    for first_id, second_id in product(FIRST_TOKEN_IDS, repeat=2):
        first_prob, first_reward = compute_prob_and_reward(["a b"], first_id)
        texts = ["Hello.", "a b", decode_reply(policy, [first_id])]
        second_prob, second_reward = compute_prob_and_reward(texts, second_id)
        first_term = first_prob * second_prob.detach() * (first_reward + 0.5 * second_reward)
        objective = objective + first_term + first_prob.detach() * second_prob * second_reward
    update = 2 * capture_step_update(method, progress=0)  # per conversation of two turns
    assert compute_relative_error(update, compute_gradient(context, objective)) < MAX_RELATIVE_ERROR


def test_add_kl_penalty_minimizes_kl_from_reference():
    context = make_toy_context()
    trainable = context.trainable
    examples = [TokenizedExample([START], [token_id]) for token_id in FIRST_TOKEN_IDS]
    ref_logprobs = compute_reply_logprobs(context, examples).detach()
    method = DiscriminatorTraining(context, AdversarialConfig())
    reference = ReferencePolicy(trainable)
    trainable.policy.network.word_bias.data[3] += 2
    trainable.max_tokens = 1
    logprobs = compute_reply_logprobs(context, examples)
    rollouts = method.generate_rollouts(examples * 700)
    inputs = [make_weighted_example(rollout, 0.0) for rollout in rollouts]
    inputs = reference.add_kl_penalty(inputs, 0.5)
    update = capture_update(method, lambda: trainable.train_step(inputs)) / len(inputs)
    expected = compute_gradient(context, -0.5 * logprobs.exp() @ (logprobs - ref_logprobs))
    assert compute_relative_error(update, expected) < MAX_RELATIVE_ERROR


@pytest.mark.slow
def test_self_play_step_weights_reward_terms():
    terms_by_reply = {"": [4.0, 0, 0], "a": [0, -8.0, 0], "b": [0, 0, 6.0]}
    method = make_self_play(terms_by_reply.get)
    probs = compute_reply_logprobs(method.context, ONE_TOKEN_EXAMPLES).exp()
    # The weights are 1/4, 1/4 and 1/2.
    expected = compute_gradient(method.context, probs @ torch.tensor([1.0, -2, 3]))
    update = capture_step_update(method, progress=0)
    assert compute_relative_error(update, expected) < MAX_RELATIVE_ERROR


@pytest.mark.slow
def test_self_play_step_includes_kl_penalty_and_teacher_forcing():
    method = make_self_play(lambda reply: [0.0] * 3, kl_coef=1, teacher_forcing_ratio=0.25)
    context = method.context
    ref_logprobs = compute_reply_logprobs(context, ONE_TOKEN_EXAMPLES).detach()
    context.trainable.policy.network.word_bias.data[3] += 2
    logprobs = compute_reply_logprobs(context, ONE_TOKEN_EXAMPLES)
    kl = logprobs.exp() @ (logprobs - ref_logprobs)
    objective = 0.25 * compute_reply_logprobs(context, context.examples)[0] - kl
    update = capture_step_update(method, progress=0)
    assert compute_relative_error(update, compute_gradient(context, objective)) < MAX_RELATIVE_ERROR


def test_self_play_step_turn_count_grows_with_progress():
    method = make_self_play(lambda reply: [0.0] * 3, max_turns=5)
    method.context.batch_size = 8
    method.rng = np.random.default_rng(0)
    assert [method.step(0, progress)["turns"] for progress in (0, 0.3, 0.6, 0.99)] == [2, 3, 4, 5]


@pytest.mark.parametrize(
    "texts", [("Hi", "I agree."), ("Nice tea", "Nice tea!"), ("Hi", "go on go on go on")]
)
def test_compute_information_flow_penalizes_stalling(texts):
    assert compute_information_flow(make_exchange(*texts)) == -2


def test_compute_terms_caps_coherence():
    def score_exchanges(exchanges):
        return np.array([-9.0 if exchange.prompt == "." else 0 for exchange in exchanges])

    rewards = DialogueRewards(score_exchanges, score_exchanges)
    assert rewards.compute_terms([make_exchange("Hi", "Tea?")])[0, 2] == -2 + 0.4


def test_simulate_conversations_makes_each_speaker_the_assistant():
    trainable = make_toy_context(encoder="forward").trainable
    turns = simulate_conversations(trainable, ["a b a b"], 3, "", 1)
    first, second, third = (turn.exchanges[0] for turn in turns)
    assert (second.prompt, second.earlier_replies) == (first.reply, ["a b a b"])
    assert (third.prompt, third.earlier_replies) == (second.reply, [first.reply])


def test_build_dialogue_rewards_ignores_later_training():
    trainable = make_toy_context(encoder="forward").trainable
    rewards = build_dialogue_rewards(ReferencePolicy(trainable), "", ["a"])
    exchanges = [make_exchange("a", "b b")]
    initial_terms = rewards.compute_terms(exchanges)
    trainable.policy.network.word_bias.data[3] += 5
    assert np.array_equal(rewards.compute_terms(exchanges), initial_terms)


def test_compute_terms_known_logprobs():
    forward_logprobs = {("tea now", "Hm."): -1, ("tea now", "Oh."): -3, ("And?", "tea now"): -5}
    backward_logprobs = {("tea now", "And?"): -7, (".", "And?"): -4}

    def make_scorer(table):
        return lambda batch: np.array([table[item.prompt, item.reply] for item in batch])

    rewards = DialogueRewards(
        make_scorer(forward_logprobs), make_scorer(backward_logprobs), ["Hm.", "Oh."]
    )
    terms = rewards.compute_terms([make_exchange("Hi", "tea please", "And?", "tea now")])
    assert terms[0] == pytest.approx([2, log(2), -8])


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (["Seen it?", "Twice.", "Why twice?"], 2),
        (["Seen it?", "Oh, I don't know.", "Why?"], 0),
        (["Seen it?", "I don't know who directed that film.", "..."], 1),
        (["Seen it?", "It was a great film.", "Why?", "It was a great film, yes."], 2),
        (["Seen it?", "It was great.", "It was great."], 1),
    ],
)
def test_count_turns_before_stall_dull_or_repeated(turns, expected):
    assert count_turns_before_stall(turns) == expected
