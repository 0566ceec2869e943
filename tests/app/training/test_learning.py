"""Rounds with real training, on the tiny model."""

from dataclasses import asdict
from statistics import fmean

import pytest
import torch
from peft import PeftModel
from pydantic import TypeAdapter
from transformers import AutoModelForCausalLM

from app.store import rounds
from app.store.artifacts import ADAPTER_FILE, OPTIMIZER_FILE
from app.training.dataset import DatasetConfig
from model.config import GateConfig, RewardModelConfig, TrainingConfig
from model.evaluation.checks import Check
from model.rewards.preference.reward_model import RewardModelTrainer
from model.training.online.config import RoundConfig
from model.training.online.evaluate import evaluate_candidate
from model.training.online.train import train_candidate
from model.training.optimizers import WhitenedLoraOptimizer
from model.types import SamplingParams, TokenizedExample
from tests.support.tiny_model import save_model

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _enable_real_training(training, seeded):
    training.is_real = True


def add_mixed_ratings(bot, count=4):
    """Return the ids of `count` liked and `count` disliked replies. By default none is held out."""
    return [
        [
            bot.add_rated_reply(score, message=f"question {index}", seed=100 * (score + 1) + index)
            for index in range(count)
        ]
        for score in (1, -1)
    ]


def assert_logprobs_follow_ratings(bot, liked, disliked):
    liked_change, disliked_change = (
        fmean(
            bot.compute_logprob(reply_id, 1) - bot.compute_logprob(reply_id, 0)
            for reply_id in replies
        )
        for replies in (liked, disliked)
    )
    assert liked_change > 0 > disliked_change


def test_run_round_publishes_version_that_is_served_and_loads_in_peft(bot, tiny_model):
    liked, disliked = add_mixed_ratings(bot)
    round_ = bot.run_round()
    assert (round_["outcome"], round_["version"]) == ("promoted", 1), round_
    assert_logprobs_follow_ratings(bot, liked, disliked)
    assert bot.get_status("live_version", "new_ratings") == (1, 0)
    assert bot.get_version(1).rating_ids == list(range(1, 9))

    reply = bot.service.get_logged_reply(bot.service.send_chat(temperature=1)["id"])
    assert reply.version == 1
    artifact_directory = bot.runner.settings.data_dir / "versions" / bot.get_version(1).artifact
    model = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(tiny_model), artifact_directory
    )
    with torch.no_grad():
        logits = model(
            torch.tensor([TokenizedExample(reply.prompt_ids, reply.token_ids).input_ids])
        ).logits[0]
    token_count = len(reply.token_ids)
    peft_logprobs = logits[-token_count:].log_softmax(-1)[range(token_count), reply.token_ids]
    assert peft_logprobs.tolist() == pytest.approx(reply.policy_logprobs, abs=1e-4)
    assert bot.service.compute_rescoring_error(reply, None) > 1e-3


def test_run_round_trains_on_greedy_replies(bot, training):
    liked = [bot.add_rated_reply(1, message="Tell me about the sea.", temperature=0)]
    disliked = [bot.add_rated_reply(-1, message="What is the weather like today?", temperature=0)]
    assert bot.run_round()["outcome"] == "promoted"
    assert [row.episode.logprobs for row in training.dataset.rated] == [None, None]
    assert_logprobs_follow_ratings(bot, liked, disliked)


def test_run_round_trains_on_replies_of_another_base_model(start_bot, training, tmp_path):
    old_bot = start_bot()
    add_mixed_ratings(old_bot)
    training.is_real = False
    old_bot.run_round()
    training.is_real = True
    new_bot = start_bot(model=str(save_model(tmp_path / "other", seed=1)))
    assert new_bot.get_status("live_version", "new_ratings") == (0, 8)
    assert new_bot.run_round()["outcome"] == "promoted"
    policy, adapter = new_bot.runner.policies.pretrained, new_bot.load_adapter(2)

    def compute_logprob_change(row):
        trained_logprob, base_logprob = (
            sum(policy.compute_logprobs(row.episode.example, 1, weights))
            for weights in (adapter, None)
        )
        return trained_logprob - base_logprob

    rated = training.dataset.rated
    assert [row.episode.logprobs for row in rated] == [None] * 8
    # Text that this model did not sample can all move one way. Only the contrast is certain.
    assert (
        fmean(map(compute_logprob_change, rated[:4]))
        > fmean(map(compute_logprob_change, rated[4:])) + 0.01
    )


@pytest.mark.parametrize("scores", [[1], [-1], [1] * 5, [-1] * 5])
def test_run_round_follows_single_or_unanimous_ratings(bot, scores):
    replies = [bot.add_rated_reply(score, seed=seed) for seed, score in enumerate(scores)]
    assert bot.run_round()["outcome"] == "promoted"
    assert (
        scores[0]
        * sum(
            bot.compute_logprob(reply_id, 1) - bot.compute_logprob(reply_id, 0)
            for reply_id in replies
        )
        > 0
    )


def test_run_round_penalizes_empty_reply(bot, fake_sampler):
    fake_sampler.forced_token_ids = bot.runner.policies.pretrained.renderer.encode_reply("")
    empty_reply_id = bot.add_rated_reply(-1)
    fake_sampler.forced_token_ids = ()
    assert bot.service.get_logged_reply(empty_reply_id).text == ""
    assert bot.run_round()["outcome"] == "promoted"
    assert bot.compute_logprob(empty_reply_id, 1) < bot.compute_logprob(empty_reply_id, 0)


def test_run_round_skips_neutral_ratings(bot):
    bot.add_rated_reply(0)
    round_ = bot.run_round()
    assert (round_["outcome"], round_["version"]) == ("skipped", None)
    assert "favour no reply" in round_["reason"]
    assert bot.run_round()["reason"] == "There are no new ratings."


def test_run_round_resumes_optimizer_state_after_restart(start_bot, monkeypatch):
    bot = start_bot()
    reply = bot.service.send_chat(seed=0)["id"]
    bot.service.send_rating(reply_id=reply, score=1, comment="nice")
    bot.run_round()
    revised_rating = bot.service.send_rating(reply_id=reply, score=-1)

    states = []

    def create_optimizer(adapter, state, config):
        states.append(state)
        return WhitenedLoraOptimizer(adapter, state, config)

    monkeypatch.setattr("model.training.trainer.WhitenedLoraOptimizer", create_optimizer)
    restarted_bot = start_bot()
    assert restarted_bot.get_status("live_version") == 1
    assert restarted_bot.run_round()["version"] == 2
    assert states == [bot.runner.artifacts.read_file(bot.get_version(1), OPTIMIZER_FILE)]
    assert (bot.get_version(2).parent, bot.get_version(2).rating_ids) == (1, [revised_rating["id"]])
    assert bot.compute_logprob(reply, 2) < bot.compute_logprob(reply, 1)


def test_run_round_rejects_nan(bot, monkeypatch):
    step = WhitenedLoraOptimizer.step
    monkeypatch.setattr(WhitenedLoraOptimizer, "step", lambda self, rate: step(self, float("nan")))
    bot.add_rated_reply()
    round_ = bot.run_round()
    assert round_["outcome"] == "rejected"
    assert "NaN" in round_["reason"]
    assert bot.get_status("live_version", "new_ratings") == (0, 1)
    assert not list((bot.runner.settings.data_dir / "versions").iterdir())


def test_load_round_config_rereads_cases_each_round(bot):
    cases_file = bot.runner.settings.data_dir / "cases.yaml"
    bot.add_rated_reply(seed=0)
    cases_file.write_text("- prompt: [")
    failed_round = bot.run_round()
    assert failed_round["state"] == "failed"
    assert f"Round 1 failed: Fix the YAML in {cases_file}" in bot.get_status("learning")

    cases_file.write_text("- {prompt: 'Who?', must_contain: Rapport}")
    round_ = bot.run_round()
    assert round_["outcome"] == "promoted"  # the live version fails the case too
    (check,) = [check for check in round_["checks"] if check["name"] == "cases"]
    assert 'the reply to "Who?" lacks "Rapport"' in check["detail"]

    bot.add_rated_reply(seed=1)
    cases_file.write_text("- {prompt: 'Who?', must_not_contain: Rapport}")
    assert bot.run_round()["outcome"] == "promoted"


def test_run_round_rebuild_with_neutral_ratings_restores_anchor(bot, training):
    bot.add_rated_reply(0)
    bot.add_rated_reply(1, user="troll")
    training.is_real = False
    assert bot.run_round()["version"] == 1
    training.is_real = True
    bot.post_admin("raters", user="troll", standing="blocked", rebuild=True)
    assert bot.run_worker_iteration()["outcome"] == "promoted"
    assert bot.get_status("live_version") == 0


def rate_completion(bot, system_prompt):
    messages = [{"role": "system", "content": system_prompt}, {"role": "user", "content": "he"}]
    body = {"messages": messages, "max_tokens": 1}
    reply = bot.service.http.post("/v1/chat/completions", json=body).raise_for_status().json()
    bot.service.send_rating(reply_id=reply["id"], score=1)


def test_select_system_prompt_falls_back_if_too_long(start_bot, training):
    bot = start_bot(context_tokens=256)
    rate_completion(bot, "x" * 235)
    assert bot.run_round()["outcome"] == "promoted"
    assert training.dataset.system_prompt == bot.runner.settings.system_prompt


def test_run_round_reports_context_too_small(start_bot):
    bot = start_bot(context_tokens=32)
    rate_completion(bot, "he")
    assert "RAPPORT_CONTEXT_TOKENS" in bot.run_round()["reason"]


def get_stored_steps(bot, round_id):
    with bot.database.read() as session:
        return rounds.get_round(session, round_id).steps


def test_publish_result_stores_config_and_seed_that_reproduce_the_round(bot, training):
    def retrain(seed):
        config = RoundConfig(
            SamplingParams(**stored_config["sampling"]),
            stored_config["baseline"],
            stored_config["max_kl"],
            rejection_count=stored_config["rejection_count"],
            is_rebuild=stored_config["is_rebuild"],
            seed=seed,
            training=TypeAdapter(TrainingConfig).validate_python(stored_config["training"]),
            reward_model=TypeAdapter(RewardModelConfig).validate_python(
                stored_config["reward_model"]
            ),
            gate=TypeAdapter(GateConfig).validate_python(stored_config["gate"]),
        )
        reward_trainer = RewardModelTrainer("none")
        return evaluate_candidate(
            train_candidate(call.policy, reward_trainer, call.dataset, call.initial_state, config)
        )

    add_mixed_ratings(bot, count=10)  # enough for a held-out split, which depends on the seed
    round_ = bot.run_round()
    (call,) = training.calls
    version = bot.get_version(1)
    stored_config = version.training_config
    assert DatasetConfig(**stored_config["dataset"]) == DatasetConfig()
    stored_adapter = bot.runner.artifacts.read_file(version, ADAPTER_FILE)
    result = retrain(version.seed)
    assert result.candidate.adapter.to_bytes() == stored_adapter
    assert [asdict(step) for step in result.steps] == get_stored_steps(bot, round_["id"])
    assert retrain(version.seed + 1).candidate.adapter.to_bytes() != stored_adapter


@pytest.mark.parametrize("outcome", ["promoted", "rejected"])
def test_publish_result_stores_step_metrics(bot, monkeypatch, outcome):
    if outcome == "rejected":
        failed_check = Check("drift", False, "It drifted.")
        monkeypatch.setattr("model.evaluation.gate.Gate.run_checks", lambda *_: [failed_check])
    bot.add_rated_reply(1, seed=0)
    round_ = bot.run_round()
    assert round_["outcome"] == outcome
    (step,) = get_stored_steps(bot, round_["id"])
    assert step.pop("entropy") > 0
    # The first step starts from the reference policy, which also sampled the reply.
    expected = {"step": 1, "kl": 0, "clip_fraction": 0, "mean_reward": 1}
    assert step == pytest.approx(expected, abs=1e-4)
