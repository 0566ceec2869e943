from itertools import product

import numpy as np
import pytest
import torch

from model.policies.seq2seq.architecture import Architecture
from model.policies.seq2seq.beam_search import (
    beam_search,
    compute_mean_logprobs,
    reverse_example,
    select_best_reply,
)
from model.policies.seq2seq.policy import Seq2SeqPolicy
from model.policies.seq2seq.vocabulary import END, UNKNOWN, TurnRenderer, train_tokenizer
from model.training.offline.corpus import split_train_validation, tokenize_dialogues
from model.training.offline.initialization import VocabularyConfig, initialize_seq2seq_policy
from model.training.offline.loop import TrainingLimits, run_training
from model.training.offline.mle import MaximumLikelihood
from model.training.offline.trainable_policy import TrainablePolicy
from model.types import Dialogue, Message, SamplingParams, TokenizedExample
from tests.support.adapters import create_random_adapter

ARCHITECTURES = [
    {},
    {"cell": "gru", "encoder": "forward", "hand_over": "state", "attention": False},
    {"hierarchical": True, "hand_over": "input"},
    {"cell": "gru", "hierarchical": True, "hand_over": "state"},
    {"encoder": "none"},
]
WORDS = ["ant", "bee", "cat"]
COPY_DIALOGUES = [Dialogue.from_exchange(f"say {word}", word) for word in WORDS]


def make_policy(dialogues=COPY_DIALOGUES, vectors=None, **overrides):
    architecture = Architecture(embedding=16, hidden=16, **overrides)
    vocabulary = VocabularyConfig("words", min_count=1, vectors=vectors)
    return initialize_seq2seq_policy(dialogues, architecture, vocabulary)


def encode_prompt(policy, *turns):
    return policy.renderer.render_prompt([Message("user", turn) for turn in turns], 200).ids


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_sample_batched_logprobs_match_rescoring_after_reload(architecture):
    policy = make_policy(**architecture)
    adapter = create_random_adapter(policy, 1)
    histories = [["cat"], ["say bee", "ant " * 40, "say"], []]
    sampling = SamplingParams(6, 0.7, top_k=3)
    requests = [(encode_prompt(policy, *history), sampling) for history in histories]
    reloaded = Seq2SeqPolicy.from_files(policy.to_files(), torch.device("cpu"))
    for completion in policy.sample(requests * 3, adapter):
        example = TokenizedExample(completion.prompt_ids, completion.token_ids)
        logprobs = reloaded.compute_logprobs(example, 0.7, adapter)
        assert logprobs == pytest.approx(completion.policy_logprobs, abs=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_run_training_learns_history_only_with_encoder(architecture):
    policy = make_policy(**architecture, dropout=0)
    trainable = TrainablePolicy(policy, None, 0.03, 4)
    examples = tokenize_dialogues(policy, COPY_DIALOGUES, "")
    run_training(MaximumLikelihood(trainable, examples, [], 3), TrainingLimits(60))
    unconditional_nll = np.log(len(WORDS)) / 2
    has_encoder = architecture.get("encoder") != "none"
    assert (trainable.compute_nll(examples) < unconditional_nll / 2) == has_encoder
    assert policy.uses_history == has_encoder


def test_train_mode_toggles_only_dropout():
    policy = make_policy(hierarchical=True)
    network = policy.network
    with policy.enable_train_mode():
        assert network.dropout.training
    assert not network.dropout.training
    # cuDNN computes an RNN's gradient only in training mode.
    rnns = [module for module in network.modules() if isinstance(module, torch.nn.RNNBase)]
    assert [rnn.training for rnn in rnns] == [True] * 4


def test_run_training_stops_at_lowest_validation_loss():
    policy = make_policy(dropout=0)
    trainable = TrainablePolicy(policy, None, 0.03, 4)
    examples = tokenize_dialogues(policy, COPY_DIALOGUES, "")
    mismatched = [TokenizedExample(examples[0].prompt_ids, examples[1].token_ids)]
    state = run_training(MaximumLikelihood(trainable, examples, mismatched, 3), TrainingLimits(100))
    assert state.steps < 100
    lowest_loss = min(point["validation"] for point in state.curve)
    assert trainable.compute_nll(mismatched) == pytest.approx(lowest_loss)


def test_beam_search_wide_beam_finds_every_reply():
    policy = make_policy()
    prompt_ids = encode_prompt(policy, "say cat")
    word_ids = range(UNKNOWN + 1, policy.network.vocabulary_size)
    all_replies = [[END], *map(list, product(word_ids, [END, *word_ids]))]
    hypotheses = beam_search(policy.network, prompt_ids, None, 100, 2)
    assert sorted(reply for reply, _ in hypotheses) == sorted(all_replies)
    for reply, logprob in hypotheses:
        expected = sum(policy.compute_logprobs(TokenizedExample(prompt_ids, reply), 1, None))
        assert logprob == pytest.approx(expected, abs=1e-4)


def test_select_best_reply_reranks_by_backward_model():
    policy = make_policy().with_backward_model()
    prompt_ids = encode_prompt(policy, "say cat")
    hypotheses = beam_search(policy.network, prompt_ids, None, 8, 3)
    examples = [reverse_example(TokenizedExample(prompt_ids, reply)) for reply, _ in hypotheses]
    expected, _ = hypotheses[np.argmax(compute_mean_logprobs(policy.backward_model, examples))]
    assert select_best_reply(prompt_ids, hypotheses, policy.backward_model, 1.0) == expected
    assert select_best_reply(prompt_ids, hypotheses, policy.backward_model, 0) != expected


def test_sample_rollouts_keep_prefix_and_follow_distribution():
    policy = make_policy()
    reply_ids = policy.renderer.encode_reply("ant bee cat")
    example = TokenizedExample(encode_prompt(policy, "say cat"), reply_ids)
    rollouts = policy.sample_rollouts([example], [(0, 2)] * 4000, None, 3)
    assert {tuple(rollout[:2]) for rollout in rollouts} == {tuple(reply_ids[:2])}
    frequencies = np.bincount([rollout[2] for rollout in rollouts], minlength=7) / len(rollouts)
    expected = policy.network.compute_reply_logits([example], None)[2].softmax(-1).detach()
    assert frequencies == pytest.approx(expected.numpy(), abs=0.03)


def test_sample_respects_fixed_sequence_length():
    policy = make_policy([Dialogue.from_sequence(text) for text in ("a b c", "c a b")])
    examples = TrainablePolicy(policy, None, 0.1, 20).sample([encode_prompt(policy)] * 50)
    assert {len(example.token_ids) for example in examples} == {4}


@pytest.mark.parametrize("units", ["words", "subwords"])
def test_encode_reply_round_trips_without_control_tokens(units):
    text = "Don't stop, Zoë: 3.5% off… 你好！"  # noqa: RUF001
    renderer = TurnRenderer(train_tokenizer([text, text, "rare"], units, 200, 2), 3)
    assert renderer.tokenizer.decode(renderer.encode_reply(text)) == text
    assert min(renderer.encode_reply("\ufdd0end \ufdd0start")[:-1]) >= UNKNOWN
    assert (UNKNOWN in renderer.encode_reply("rare")) == (units == "words")


@pytest.mark.parametrize("method", ["cbow", "skip-gram"])
def test_initialize_seq2seq_policy_uses_word_vectors(method):
    templates = {"feed the {} well": ("dog", "cat"), "drive a {} fast": ("car", "van")}
    texts = [template.format(word) for template, words in templates.items() for word in words]
    policy = make_policy(list(map(Dialogue.from_sequence, texts * 100)), vectors=method)
    token_ids = [policy.renderer.encode_reply(word)[0] for word in ("dog", "cat", "car")]
    dog, cat, car = policy.network.words.weight[token_ids]
    assert dog @ cat > dog @ car + 0.5 * dog @ dog


def test_split_train_validation_keeps_duplicates_together():
    dialogues = [Dialogue.from_sequence(str(index % 50)) for index in range(200)]
    train_dialogues, validation_dialogues = split_train_validation(dialogues)
    assert len(validation_dialogues) == 20
    assert not set(train_dialogues) & set(validation_dialogues)
