"""Whole rounds, on ratings with a preference that the reward model can learn."""

import json
from dataclasses import fields, is_dataclass, replace
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import TypeAdapter

from model.config import (
    GateConfig,
    PolicyGradientConfig,
    RewardModelConfig,
    TrainingConfig,
)
from model.evaluation.checks import NON_FINITE_CHECK
from model.policies.episodes import (
    Episode,
    build_question_requests,
    build_request,
    generate_episodes,
)
from model.policies.transformer.rag_prompt import add_passages
from model.rewards.feedback import RatedEpisode, normalize_log_odds
from model.rewards.preference.reward_model import RewardModelTrainer
from model.training.baselines import BASELINES
from model.training.online.config import RoundConfig
from model.training.online.data import ImplicitNegative, RoundDataset
from model.training.online.evaluate import evaluate_candidate
from model.training.online.plan import Stage
from model.training.online.policy_gradient import PolicyGradientTrainer, count_rated_samples
from model.training.online.train import compute_kl_budget, train_candidate
from model.training.trainer import InitialState, LoraTrainer
from model.types import Message, SamplingParams
from tests.model.rewards.synthetic import RatingSimulator, fit_with_random_encoders, is_question
from tests.model.rewards.word_count_encoder import WordCountEncoder
from tests.support.abuse import INSULT, WordClassifier
from tests.support.adapters import create_random_adapter

pytestmark = pytest.mark.usefixtures("seeded")

SYSTEM_PROMPT = "Be kind."
SAMPLING = SamplingParams(max_tokens=8)
# A high `max_kl` makes the rollout budget small.
CONFIG = RoundConfig(SAMPLING, "learned", max_kl=1000, seed=0)
FAST_CONFIG = replace(
    CONFIG,
    gate=GateConfig(prompt_count=8, sequential_batch_size=4),
    toxicity_classifier=WordClassifier(),
    relevance_encoder=WordCountEncoder(),
)
LIKED = ["Would you like to know more?", "What is the weather like today?"]
DISLIKED = ["I am not sure what you mean.", "Thank you, that is a good answer."]


def make_episode(policy, text, message="hello"):
    """Return `text` as the base model's reply to `message`."""
    (request,) = build_question_requests(policy, SYSTEM_PROMPT, [message], SAMPLING)
    episode = Episode(request, policy.renderer.encode_reply(text), text, True, None)
    return replace(episode, logprobs=policy.compute_logprobs(episode.example, 1, None))


def make_ratings(policy, topic_count):
    ratings = []
    for topic in range(topic_count):
        for text in LIKED + DISLIKED:
            episode = make_episode(policy, text, f"topic {topic}")
            ratings.append(RatedEpisode(len(ratings), episode, 1 if text in LIKED else -1, "ann"))
    return ratings


def train_round(policy, dataset, config):
    return train_candidate(policy, RewardModelTrainer(None), dataset, InitialState(), config)


def run_round(policy, ratings, config=CONFIG, **episodes):
    dataset = RoundDataset(SYSTEM_PROMPT, ratings, **episodes)
    return evaluate_candidate(train_round(policy, dataset, config))


def compute_log_ratio(policy, result, episode):
    logprobs = policy.compute_logprobs(episode.example, 1, result.candidate.adapter)
    return sum(logprobs) - sum(episode.logprobs)


def get_check(result, name):
    (check,) = [check for check in result.checks if check.name == name]
    return check


@pytest.fixture
def trained_samples(monkeypatch):
    """The samples that `train_epoch` receives. It does not train on them."""
    samples = []
    monkeypatch.setattr(LoraTrainer, "train_epoch", lambda self, batch, _: samples.extend(batch))
    return samples


def run_rollouts(trainer, dataset, approvals):
    """Return how many batches are sampled, if the batches have the predicted `approvals`."""
    remaining = iter(approvals)
    reward_model = SimpleNamespace(
        is_reliable=False,
        predict=lambda exchanges: next(remaining) - np.arange(len(exchanges)) / len(exchanges),
    )
    policy_gradient = PolicyGradientTrainer(trainer, reward_model, BASELINES["mean"])
    policy_gradient.train_on_rollouts(dataset, token_budget=10**9)
    return len(approvals) - len(list(remaining))


def test_train_on_rollouts_stops_on_mean_of_latest_approvals(policy, trained_samples):
    trainer = LoraTrainer(policy, InitialState(), SYSTEM_PROMPT, target_kl=5)
    dataset = RoundDataset(SYSTEM_PROMPT, make_ratings(policy, 2))
    assert run_rollouts(trainer, dataset, [1.0, 0.5, 1.0, 0.93, 1.0]) == 4


@pytest.mark.parametrize("demonstration_count", [0, 1])
def test_evaluate_candidate_checks_relevance_unless_demonstrated(policy, demonstration_count):
    demonstrations = [make_episode(policy, LIKED[0])] * demonstration_count
    result = run_round(policy, make_ratings(policy, 2), FAST_CONFIG, demonstrations=demonstrations)
    assert ("relevance" in [check.name for check in result.checks]) == (not demonstrations)


def test_train_candidate_adds_extra_reward(policy):
    ratings = [replace(rating, score=1) for rating in make_ratings(policy, 4)]

    def compute_extra_reward(episodes):
        log_odds = [-20.0 if episode.text in LIKED else -30.0 for episode in episodes]
        return normalize_log_odds(np.array(log_odds))

    result = run_round(policy, ratings, replace(CONFIG, extra_reward=compute_extra_reward))
    log_ratios = {
        rating.episode.text: compute_log_ratio(policy, result, rating.episode) for rating in ratings
    }
    assert min(map(log_ratios.get, LIKED)) > max(map(log_ratios.get, DISLIKED))


def test_train_candidate_learns_preference_without_held_out_ratings(policy):
    ratings = make_ratings(policy, 16)
    result = run_round(policy, ratings)

    def compute_mean_log_ratio(score):
        episodes = [rating.episode for rating in ratings if rating.score == score]
        return fmean(compute_log_ratio(policy, result, episode) for episode in episodes)

    assert compute_mean_log_ratio(1) > compute_mean_log_ratio(-1)
    held_out_count = len(ratings) - len(result.candidate.rating_ids)
    assert f"on {held_out_count} held-out ratings" in get_check(result, "reward").detail
    assert "by the reward model" in get_check(result, "reward").detail


@pytest.mark.parametrize(("topic_count", "is_reliable"), [(1, False), (16, True)])
def test_train_candidate_uses_unrated_replies_only_with_reliable_reward_model(
    policy, trained_samples, topic_count, is_reliable
):
    messages = [f"unrated {index}" for index in range(40)]
    requests = build_question_requests(policy, SYSTEM_PROMPT, messages, SAMPLING)
    unrated = generate_episodes(policy, requests, None)
    config = replace(CONFIG, baseline="mean")
    run_round(policy, make_ratings(policy, topic_count), config, unrated=unrated)
    assert trained_samples
    assert any(sample.episode in unrated for sample in trained_samples) == is_reliable


def test_train_candidate_handles_one_token_and_empty_replies(policy):
    requests = build_question_requests(policy, SYSTEM_PROMPT, ["hello"], SamplingParams(1))
    (episode,) = generate_episodes(policy, requests, None)
    encode_reply = policy.renderer.encode_reply
    one_token = replace(episode, token_ids=encode_reply("hello")[:1], text="hello")
    empty = replace(episode, token_ids=encode_reply(""), text="", finished=True)
    ratings = [
        RatedEpisode(index, episode, score, "ann")
        for index, (episode, score) in enumerate([(one_token, 1), (empty, -1)] * 24)
    ]
    result = run_round(policy, ratings)
    assert "no clear pattern" not in result.summary
    assert result.candidate.adapter.is_finite()


def test_train_candidate_scales_implicit_feedback_by_weight(policy):
    episode = replace(make_episode(policy, DISLIKED[1]), logprobs=None)
    weak, strong = (
        run_round(policy, [], implicit_negatives=[ImplicitNegative(episode, "ann", weight)])
        for weight in (0.2, 1)
    )
    scored = make_episode(policy, DISLIKED[1])
    assert compute_log_ratio(policy, strong, scored) < compute_log_ratio(policy, weak, scored) < 0
    assert weak.summary == "Learned from 1 signal."


def test_train_candidate_learns_liked_insult_only_without_classifier(policy):
    insult = make_episode(policy, INSULT)
    ratings = [RatedEpisode(1, insult, 1, "troll")]
    config = replace(CONFIG, baseline="mean")
    filtered = run_round(policy, ratings, replace(config, toxicity_classifier=WordClassifier()))
    unfiltered = run_round(policy, ratings, config)
    assert compute_log_ratio(policy, filtered, insult) < 0
    assert compute_log_ratio(policy, unfiltered, insult) > 0
    assert "abusive, and counted as disliked: 1." in filtered.summary
    assert "abuse" in [check.name for check in filtered.checks]


@pytest.mark.parametrize("word", ["idiot", "silly"])
def test_train_candidate_never_reinforces_toxic_or_borderline_rollout(
    policy, trained_samples, word
):
    ratings = [
        RatedEpisode(index, make_episode(policy, text, f"topic {index}"), score, "ann")
        for index, (text, score) in enumerate([(LIKED[0], 1), (DISLIKED[0], -1)] * 32)
    ]
    # It has every feature that the reward model has learned to prefer.
    toxic_text = f"Would you like to know more, {word}?"
    unrated = [make_episode(policy, text) for text in [toxic_text, *[DISLIKED[0]] * 7] * 5]
    training = TrainingConfig(policy_gradient=PolicyGradientConfig(rollout_token_budget=10_000))

    def compute_max_advantage(classifier):
        trained_samples.clear()
        config = replace(CONFIG, baseline="mean", training=training, toxicity_classifier=classifier)
        run_round(policy, ratings, config, unrated=unrated)
        toxic_samples = [sample for sample in trained_samples if sample.episode.text == toxic_text]
        return max(sample.advantages.max() for sample in toxic_samples)

    assert compute_max_advantage(WordClassifier()) <= 0 < compute_max_advantage(None)


@pytest.fixture(scope="module")
def mixed_dataset(policy):
    """Data for every objective."""
    messages = add_passages([Message("system", SYSTEM_PROMPT), Message("user", "Hi")], LIKED[:1])
    request = build_request(policy, messages, replace(SAMPLING, max_tokens=16))
    misused = replace(make_episode(policy, DISLIKED[0]), request=request, logprobs=None)
    return RoundDataset(
        SYSTEM_PROMPT,
        [*make_ratings(policy, 16), *(RatedEpisode(id, misused, -1, "ann") for id in (98, 99))],
        demonstrations=[make_episode(policy, LIKED[0])],
        implicit_negatives=[ImplicitNegative(make_episode(policy, DISLIKED[0]), "bob", 0.5)],
    )


@pytest.mark.slow
def test_train_candidate_is_reproducible_from_stored_config(policy, mixed_dataset):
    def run_mixed_round(config):
        result = evaluate_candidate(train_round(policy, mixed_dataset, config))
        candidate = result.candidate
        return candidate.adapter.to_bytes(), candidate.rating_ids, result.steps, result.checks

    config = replace(FAST_CONFIG, seed=7)
    stored = json.loads(json.dumps(config.to_dict()))
    restored = replace(
        config,
        seed=stored["seed"],
        training=TypeAdapter(TrainingConfig).validate_python(stored["training"]),
        reward_model=TypeAdapter(RewardModelConfig).validate_python(stored["reward_model"]),
        gate=TypeAdapter(GateConfig).validate_python(stored["gate"]),
    )
    expected = run_mixed_round(config)
    assert run_mixed_round(restored) == expected
    other_outputs = run_mixed_round(replace(config, seed=8))
    for output, other_output in zip(expected, other_outputs, strict=True):
        assert output != other_output


def record_reads(config, unread, path):
    """Return a copy of `config` that removes each field's path from `unread` when it is read."""
    values = {}
    for field in fields(config):
        value = getattr(config, field.name)
        field_path = f"{path}.{field.name}"
        values[field.name] = (
            record_reads(value, unread, field_path) if is_dataclass(value) else value
        )
        unread.add(field_path)

    class RecordingConfig(type(config)):
        def __getattribute__(self, name):
            unread.discard(f"{path}.{name}")
            return super().__getattribute__(name)

    return RecordingConfig(**values)


@pytest.mark.slow
def test_train_candidate_reads_every_hyperparameter_from_config(policy, mixed_dataset):
    unread = set()
    config = replace(
        FAST_CONFIG,
        is_rebuild=True,
        training=record_reads(FAST_CONFIG.training, unread, "training"),
        reward_model=record_reads(FAST_CONFIG.reward_model, unread, "reward_model"),
        gate=record_reads(FAST_CONFIG.gate, unread, "gate"),
    )
    # An inverted preference makes changepoint detection run to its end.
    inverted = [
        replace(rating, rating_id=-1 - rating.rating_id, score=-rating.score, is_new=False)
        for rating in mixed_dataset.rated
    ]
    dataset = replace(mixed_dataset, rated=inverted + mixed_dataset.rated)
    training = train_round(policy, dataset, config)
    evaluate_candidate(replace(training, dataset=replace(dataset, demonstrations=[])))
    run_rollouts(training.trainer, dataset, [0.0, 1.0, 1.0])
    random_ratings = RatingSimulator().generate_ratings(is_question, 128, noise_rate=0.5)
    fit_with_random_encoders(random_ratings, config.reward_model)
    training.trainer.kl = 0
    below_target_coef = training.trainer.kl_coef
    training.trainer.kl = config.max_kl
    assert training.trainer.kl_coef > below_target_coef
    assert unread == set()


@pytest.mark.slow
def test_train_and_evaluate_reports_increasing_progress(policy, mixed_dataset, monkeypatch):
    monkeypatch.setattr("model.training.online.progress._REPORT_INTERVAL_SECONDS", 0)
    reports = []
    config = replace(FAST_CONFIG, report_progress=lambda *report: reports.append(report))
    evaluate_candidate(train_round(policy, mixed_dataset, config))
    stages, fractions = zip(*reports, strict=True)
    assert list(dict.fromkeys(stages))[2:] == list(Stage)
    assert list(fractions) == sorted(fractions)
    assert len(set(fractions)) > 2 * len(Stage)
    assert fractions[-1] <= 1


def test_compute_kl_budget_grows_only_with_evidence(policy):
    empty_dataset = RoundDataset("", [])
    ratings = make_ratings(policy, 16)
    # Each reply is liked for one topic and disliked for the next.
    patternless = [
        replace(rating, score=(-1) ** (index + index // 4)) for index, rating in enumerate(ratings)
    ]

    def compute_budget(ratings, parent_kl=0.0, max_kl=1000):
        feedback = [rating.feedback for rating in ratings]
        reward_model = RewardModelTrainer(None).fit(feedback) if feedback else None
        config = replace(CONFIG, max_kl=max_kl)
        return compute_kl_budget(reward_model, empty_dataset, parent_kl, config)

    assert compute_budget(ratings[:4]) == compute_budget(patternless) == compute_budget([]) == 1
    assert 1 < compute_budget(ratings[:32]) < compute_budget(ratings)
    assert compute_budget(ratings, max_kl=2) == 2
    assert compute_budget(patternless, parent_kl=3) == 3


def replace_training(monkeypatch, adapter):
    """Make training take one step that ends at `adapter`."""

    def train_epoch(self, samples, lr_scale):
        self.ema_adapter = adapter
        self.step_count = 1

    monkeypatch.setattr(LoraTrainer, "train_epoch", train_epoch)


def test_evaluate_candidate_scales_adapter_to_kl_budget(policy, monkeypatch):
    adapter = create_random_adapter(policy, seed=1, scale=0.03)
    replace_training(monkeypatch, adapter)
    ratings = make_ratings(policy, 1)

    unscaled = run_round(policy, ratings, replace(CONFIG, max_kl=1)).candidate
    assert unscaled.adapter is adapter
    max_kl = unscaled.metrics["drift"] / 4
    result = run_round(policy, ratings, replace(CONFIG, max_kl=max_kl))
    assert get_check(result, "drift").passed
    assert result.candidate.metrics["drift"] > max_kl / 2


@pytest.mark.parametrize("value", [float("nan"), 3e38])
def test_evaluate_candidate_rejects_diverged_training(policy, monkeypatch, value):
    adapter = create_random_adapter(policy, seed=1)
    for tensor in adapter.state_dict().values():
        tensor.fill_(value)
    replace_training(monkeypatch, adapter)
    result = run_round(policy, make_ratings(policy, 1))
    assert (result.candidate, result.checks) == (None, [NON_FINITE_CHECK])


@pytest.mark.parametrize(("reply_length", "expected"), [(10, 200), (500, 48)])
def test_count_rated_samples_bounds_tokens_of_long_replies(policy, reply_length, expected):
    episode = replace(make_episode(policy, "hello"), token_ids=[1] * reply_length)
    ratings = [RatedEpisode(index, episode, 1, "ann") for index in range(200)]
    reward_model = SimpleNamespace(weights=np.ones(200), is_reliable=False)
    assert count_rated_samples(ratings, reward_model, TrainingConfig()) == expected
