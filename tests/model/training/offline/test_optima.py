"""Compares discriminators, and the methods with their own losses, with their known optima."""

import numpy as np
import pytest
import torch
from torch.nn.functional import gumbel_softmax, one_hot, softplus

from model.policies.seq2seq.vocabulary import END, START
from model.rewards.discriminator import Discriminator
from model.training.offline.adversarial import DiscriminatorTraining, compute_entropy_metrics
from model.training.offline.config import AdversarialConfig, RolloutConfig
from model.training.offline.feature_matching import FeatureMatching, compute_mmd
from model.training.offline.gumbel import (
    GumbelSoftmaxGan,
    add_conditional_gumbel_noise,
    step_straight_through,
)
from model.training.offline.loop import TrainingLimits, run_training
from model.training.offline.mle import MaximumLikelihood
from model.training.offline.professor_forcing import ProfessorForcing
from model.training.offline.regs import Regs
from model.training.offline.seqgan import SeqGan
from model.types import TokenizedExample
from tests.model.training.offline.toy_policy import (
    ALL_EXAMPLES,
    capture_step_update,
    capture_update,
    compute_gradient,
    compute_relative_error,
    compute_reply_logprobs,
    compute_reply_probs,
    make_toy_context,
)

ENCODER_TYPES = ["cnn", "hierarchical"]
MIXTURE_EXAMPLES = [ALL_EXAMPLES[8]] * 3 + [ALL_EXAMPLES[13]]


@pytest.mark.slow
@pytest.mark.parametrize("encoder_type", ENCODER_TYPES)
def test_discriminator_training_learns_density_ratio(encoder_type):
    context = make_toy_context(batch_size=96)
    method = DiscriminatorTraining(context, AdversarialConfig(encoder_type))
    run_training(method, TrainingLimits(60))
    expected = 1 / (1 + len(ALL_EXAMPLES) * compute_reply_probs(context))
    predictions = method.discriminator.predict_probabilities(ALL_EXAMPLES)
    assert np.abs(predictions - expected).mean() < np.abs(0.5 - expected).mean() / 2


@pytest.mark.parametrize("encoder_type", ENCODER_TYPES)
def test_train_discriminator_step_conditions_on_prompt(encoder_type):
    real = [
        TokenizedExample([3, END, START], [3, END]),
        TokenizedExample([4, END, START], [4, END]),
    ]
    fake = [
        TokenizedExample([3, END, START], [4, END]),
        TokenizedExample([4, END, START], [3, END]),
    ]
    method = DiscriminatorTraining(make_toy_context(), AdversarialConfig(encoder_type))
    for _ in range(40):
        method.train_discriminator_step(real, fake)
    assert method.discriminator.predict_probabilities(real).min() > 0.9
    assert method.discriminator.predict_probabilities(fake).max() < 0.1


@pytest.mark.parametrize("encoder_type", ENCODER_TYPES)
def test_predict_prefix_log_odds_matches_single_prefixes_after_reload(encoder_type):
    discriminator = Discriminator.for_policy(make_toy_context().trainable.policy, encoder_type)
    example = TokenizedExample([3, END, 4, END, START], [4, 3, 3, 4, END])
    prefixes = [
        TokenizedExample(example.prompt_ids, example.token_ids[:length]) for length in range(6)
    ]
    expected = [discriminator.predict_log_odds([prefix])[0] for prefix in prefixes]
    reloaded = Discriminator.from_bytes(discriminator.to_bytes())
    log_odds = reloaded.predict_prefix_log_odds([ALL_EXAMPLES[0], example])[1]
    assert log_odds == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_discriminator_training_counts_shuffled_negatives():
    ordered = TokenizedExample([START], [3, 4, END])
    swapped = TokenizedExample([START], [4, 3, END])
    context = make_toy_context([ordered], batch_size=64)
    method = DiscriminatorTraining(context, AdversarialConfig(shuffled_negative_ratio=0.75))
    run_training(method, TrainingLimits(150))
    # Half of the shuffles keep the order.
    fake_prob = 0.75 / 2 + compute_reply_probs(context)[ALL_EXAMPLES.index(ordered)] / 4
    predictions = method.discriminator.predict_probabilities([ordered, swapped])
    assert predictions == pytest.approx([1 / (1 + fake_prob), 0], abs=0.08)


@pytest.mark.slow
def test_regs_warmup_learns_prefix_log_odds():
    context = make_toy_context(MIXTURE_EXAMPLES + ALL_EXAMPLES, batch_size=128)
    method = Regs(context, AdversarialConfig(discriminator_warmup_ratio=1))
    run_training(method, TrainingLimits(120))
    data_probs = np.array(list(map(context.examples.count, ALL_EXAMPLES))) / len(context.examples)
    policy_probs = compute_reply_probs(context)
    for prefix in ([3], [4], [3, 3], [4, 4], [3, 4], [4, 3]):
        has_prefix = [example.token_ids[: len(prefix)] == prefix for example in ALL_EXAMPLES]
        expected = np.log(data_probs @ has_prefix / (policy_probs @ has_prefix))
        log_odds = method.discriminator.predict_log_odds([TokenizedExample([START], prefix)])[0]
        assert log_odds == pytest.approx(expected, abs=0.3)


def test_add_conditional_gumbel_noise_has_gumbel_moments():
    torch.manual_seed(0)
    logprobs = torch.tensor([0.7, 0.2, 0.1]).log().expand(40_000, -1)
    token_ids = torch.multinomial(logprobs.exp(), 1)
    perturbed = add_conditional_gumbel_noise(logprobs, token_ids)
    noise = perturbed - logprobs
    assert torch.equal(perturbed.argmax(1, keepdim=True), token_ids)
    assert noise.mean(0).tolist() == pytest.approx([np.euler_gamma] * 3, abs=0.03)
    assert noise.T.cov().numpy() == pytest.approx(np.eye(3) * np.pi**2 / 6, abs=0.08)


def test_step_straight_through_microbatches_match_soft_sample_gradient(monkeypatch):
    monkeypatch.setattr("model.training.offline.gumbel._MAX_LOGITS_PER_PASS", 5000)
    context = make_toy_context()
    embeddings = torch.tensor([[0.5], [0], [0], [2.0], [-1]])
    trainable = context.trainable
    method = DiscriminatorTraining(context, AdversarialConfig())
    trainable.max_tokens = 1
    rollouts = trainable.sample([[START]] * 4000)

    def take_step():
        step_straight_through(trainable, rollouts, embeddings, lambda delta: -delta.mean(), 1)

    update = capture_update(method, take_step)
    logits = trainable.policy.network.compute_reply_logits(rollouts[:1], None).expand(200_000, -1)
    expected = compute_gradient(context, (gumbel_softmax(logits) @ embeddings).mean())
    assert compute_relative_error(update, expected) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("method_type", [GumbelSoftmaxGan, FeatureMatching])
def test_run_training_straight_through_converges_to_mixture(method_type):
    """With one token per reply: no gradient leads from a long reply to a very different one."""
    frequent = TokenizedExample([START], [3])
    rare = TokenizedExample([START], [4])
    context = make_toy_context([frequent] * 3 + [rare], batch_size=64, learning_rate=0.003)
    context.trainable.max_tokens = 1
    config = AdversarialConfig(discriminator_steps=3, discriminator_warmup_ratio=0.1)
    run_training(method_type(context, config), TrainingLimits(100))
    probs = compute_reply_logprobs(context, [frequent, rare]).exp().tolist()
    assert probs == pytest.approx([0.75, 0.25], abs=0.08)


def test_compute_mmd_is_unbiased():
    torch.manual_seed(0)

    def sample_features(weights):
        return one_hot(torch.multinomial(weights, 8, True), 3).float()

    def compute_mean_mmd(real_weights, fake_weights):
        estimates = [
            compute_mmd(sample_features(real_weights), sample_features(fake_weights))
            for _ in range(300)
        ]
        return np.mean(estimates)

    uniform = torch.ones(3)
    assert abs(compute_mean_mmd(uniform, uniform)) < 0.02
    assert compute_mean_mmd(uniform, torch.tensor([8.0, 1, 1])) > 0.15


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_method",
    [
        GumbelSoftmaxGan,
        FeatureMatching,
        lambda context, config: SeqGan(context, config, RolloutConfig(1, 1)),
    ],
)
def test_run_training_adversarial_converges_to_single_reply(make_method):
    context = make_toy_context([ALL_EXAMPLES[8]], batch_size=16)
    method = make_method(context, AdversarialConfig(discriminator_warmup_ratio=0.1))
    run_training(method, TrainingLimits(50))
    assert compute_reply_probs(context)[8] > 0.9


@pytest.mark.slow
def test_run_training_shuffled_negatives_keep_weights_with_best_bleu():
    context = make_toy_context(batch_size=8)
    context.validation_examples = [TokenizedExample([START], [3, 3, 3])]
    initial_probs = compute_reply_probs(context)
    config = AdversarialConfig(discriminator_warmup_ratio=0.1, shuffled_negative_ratio=0.5)
    method = SeqGan(context, config, RolloutConfig(0))
    # A discriminator that rewards what the validation replies lack.
    method.discriminator.predict_log_odds = lambda batch: np.array(
        [-float(example.token_ids.count(3)) for example in batch]
    )
    state = run_training(method, TrainingLimits(20))
    assert state.steps < 20
    assert compute_reply_probs(context) == pytest.approx(initial_probs)


def test_run_training_min_entropy_stops_before_collapse():
    context = make_toy_context([ALL_EXAMPLES[8]], batch_size=32, learning_rate=0.005)
    config = AdversarialConfig(discriminator_warmup_ratio=0.1, min_entropy=0.8)
    run_training(SeqGan(context, config, RolloutConfig()), TrainingLimits(50))
    assert compute_reply_probs(make_toy_context())[8] < compute_reply_probs(context)[8] < 0.6


@pytest.mark.parametrize("low_nll_count", [1, 2])
def test_run_training_stops_at_two_low_nll_samples(low_nll_count):
    config = AdversarialConfig(discriminator_warmup_ratio=0, min_entropy=1)
    method = SeqGan(make_toy_context(batch_size=8), config, RolloutConfig())
    reply_logprobs = [[-4.0]] * 2 + [[-0.1]] * low_nll_count
    method.train_policy_step = lambda lr_scale: compute_entropy_metrics(reply_logprobs)
    state = run_training(method, TrainingLimits(3))
    assert ("two samples" in state.stop_reason) == (low_nll_count == 2)


@pytest.mark.slow
def test_run_training_professor_forcing_converges_to_mixture():
    context = make_toy_context(MIXTURE_EXAMPLES, batch_size=64, learning_rate=0.01)
    run_training(ProfessorForcing(context), TrainingLimits(50))
    assert compute_reply_probs(context)[[8, 13]] == pytest.approx([0.75, 0.25], abs=0.1)


def test_professor_forcing_step_adds_adversarial_gradient(monkeypatch):
    monkeypatch.setattr("model.training.offline.professor_forcing._MIN_ACCURACY", -1)
    context = make_toy_context([ALL_EXAMPLES[8]], batch_size=2000)
    method = ProfessorForcing(context)
    method.discriminator.head.weight.data *= 100
    losses = softplus(-method.compute_discriminator_logits(ALL_EXAMPLES))
    expected = compute_gradient(context, -(losses @ torch.tensor(compute_reply_probs(context))))
    likelihood_gradient = compute_gradient(context, compute_reply_logprobs(context)[8])
    update = capture_step_update(method, progress=0)
    assert compute_relative_error(update - likelihood_gradient, expected) < 0.1


def test_maximum_likelihood_step_scheduled_sampling_replaces_only_inputs():
    trainable = make_toy_context().trainable
    trainable.policy.network.word_bias.data[4] += 30
    train_step = trainable.train_step
    recorded_examples = []

    def record_inputs(inputs, lr_scale):
        recorded_examples.extend(loss_input.example for loss_input in inputs)
        return train_step(inputs, 0)

    trainable.train_step = record_inputs
    examples = [TokenizedExample([START], [3, 3, 3])] * 900
    MaximumLikelihood(trainable, examples, [], 900, scheduled_sampling=0.5).step(0, progress=0.5)
    assert all(example.token_ids == [3, 3, 3] for example in recorded_examples)
    mean_input_id = np.mean([example.decoder_input_ids for example in recorded_examples])
    assert mean_input_id == pytest.approx(3.25, abs=0.03)


def test_run_training_resumed_matches_uninterrupted(tmp_path):
    def train_until(max_steps, checkpoint_name):
        context = make_toy_context(batch_size=8)
        method = SeqGan(context, AdversarialConfig(discriminator_warmup_ratio=0), RolloutConfig())
        run_training(method, TrainingLimits(max_steps), checkpoint=tmp_path / checkpoint_name)
        return compute_reply_probs(context)

    train_until(1, "resumed")
    assert train_until(2, "resumed") == pytest.approx(train_until(2, "uninterrupted"), abs=1e-6)
