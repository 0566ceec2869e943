"""Training rounds on imported data."""

from functools import partialmethod

import pytest

from app.store import rewards
from app.worker.canary import has_enough_canary_traffic
from model.config import PolicyGradientConfig, TrainingConfig
from model.training.online.config import RoundConfig
from model.types import Message, TokenizedExample
from tests.support.log import add_ratings


def compute_reply_logprob(bot, version, text):
    policy = bot.runner.policies.pretrained
    system = Message("system", bot.runner.settings.system_prompt)
    prompt = policy.renderer.render_prompt(
        [system, Message("user", "something new")], policy.context_length
    )
    row = TokenizedExample(prompt.ids, policy.renderer.encode_reply(text))
    return sum(policy.compute_logprobs(row, 1.0, bot.load_adapter(version)))


@pytest.mark.slow
def test_round_trains_on_imported_ratings(
    bot, training, get_store, write_file, seeded, monkeypatch
):
    # A random model's rollouts resemble neither reply, so their gradient is only noise.
    config = TrainingConfig(policy_gradient=PolicyGradientConfig(rollout_token_budget=0))
    monkeypatch.setattr(
        RoundConfig, "__init__", partialmethod(RoundConfig.__init__, training=config)
    )
    training.is_real = True
    pairs = [
        {"prompt": f"hello {index}", "chosen": "yes please", "rejected": "no"} for index in range(9)
    ]
    get_store(bot.service).run_import(write_file(pairs))
    assert bot.get_status("new_ratings") == 18
    assert bot.run_round()["outcome"] == "promoted"
    before, after = (
        compute_reply_logprob(bot, version, "yes please")
        - compute_reply_logprob(bot, version, "no")
        for version in (0, 1)
    )
    assert after > before + 0.1


@pytest.mark.slow
def test_round_trains_on_demonstrations_once(start_bot, training, get_store, write_file, seeded):
    bot = start_bot(round_interval_seconds=1e-6)
    training.is_real = True
    get_store(bot.service).run_import(
        write_file([{"q": f"hello {index}", "a": "yes please"} for index in range(32)])
    )
    round_ = bot.run_worker_iteration()
    assert (round_["outcome"], round_["reason"]) == ("promoted", "Learned from 32 demonstrations.")
    assert (
        compute_reply_logprob(bot, 1, "yes please")
        > compute_reply_logprob(bot, 0, "yes please") + 0.1
    )
    assert bot.run_worker_iteration() == round_
    assert bot.run_round()["outcome"] == "skipped"
    training.is_real = False
    bot.run_round(rebuild=True)
    assert len(training.dataset.demonstrations) == 32


@pytest.mark.slow
def test_round_samples_a_sorted_file_uniformly(bot, training, get_store, write_file, monkeypatch):
    monkeypatch.setattr("app.store.rewards._MAX_REWARDS_PER_ROUND", 40)
    rows = [{"prompt": f"q{index}", "response": "a", "label": index < 100} for index in range(200)]
    get_store(bot.service).run_import(write_file(rows))
    bot.run_round()
    assert 10 < sum(row.score > 0 for row in training.dataset.rated) < 30


@pytest.mark.slow
def test_has_enough_canary_traffic_ignores_imported_ratings(bot, get_store, write_file):
    rows = [
        {"prompt": "q", "response": "a", "label": True, "user_id": index} for index in range(200)
    ]
    get_store(bot.service).run_import(write_file(rows))
    with bot.database.read() as session:
        assert not has_enough_canary_traffic(session, bot.runner.settings)
        assert not rewards.list_recent_rewards(session, 10, version=0)
    add_ratings(bot.database, 0, [(f"user-{index}", 1) for index in range(200)])
    with bot.database.read() as session:
        assert has_enough_canary_traffic(session, bot.runner.settings)


@pytest.mark.slow
def test_round_uses_imported_token_ids_only_if_in_vocabulary(bot, training, get_store, write_file):
    bot.add_rated_reply()
    store = get_store(bot.service)
    (reply,) = (line for line in store.export_rows() if line["type"] == "reply")
    store.run_import(write_file([reply | {"id": "a"}, reply | {"id": "b", "prompt_ids": [10**9]}]))
    bot.run_round()
    logprobs = [row.episode.logprobs for row in training.dataset.rated]
    assert logprobs.count(reply["policy_logprobs"]) == 2
    assert logprobs.count(None) == 1


@pytest.mark.slow
def test_round_reports_progress(bot, training):
    def report_progress():
        training.calls[-1].config.report_progress("Halfway", 0.5)
        running_rounds.append(bot.get_status("last_round"))

    running_rounds = []
    training.during_training = report_progress
    bot.add_rated_reply()
    assert bot.run_round()["progress"] is None
    assert (running_rounds[0]["stage"], running_rounds[0]["progress"]) == ("Halfway", 0.5)


@pytest.mark.slow
def test_round_balances_imported_and_live_ratings(
    bot, training, get_store, write_file, monkeypatch
):
    monkeypatch.setattr("app.store.rewards._MAX_REWARDS_PER_ROUND", 40)
    add_ratings(bot.database, 0, [(f"user-{index}", 1) for index in range(40)])
    rows = [{"prompt": f"q{index}", "response": "a", "label": False} for index in range(100)]
    get_store(bot.service).run_import(write_file(rows))
    bot.run_round()
    assert [row.score for row in training.dataset.rated] == [-1] * 20 + [1] * 20
    assert len({row.rater for row in training.dataset.rated[:20]}) > 10
    bot.add_rated_reply()
    bot.run_round()
    assert [row.score for row in training.dataset.rated] == [1] * 40


@pytest.mark.slow
def test_round_drops_repeatedly_rejected_demonstrations(bot, training, get_store, write_file):
    get_store(bot.service).run_import(write_file([{"prompt": "Hi", "response": "Hi Hi Hi"}]))
    training.gate_failure = "It repeats itself."
    assert [bot.run_round()["outcome"] for _ in range(3)] == ["rejected"] * 3
    assert "are excluded" in bot.run_round()["reason"]
    assert bot.run_round()["reason"] == "There are no new ratings."
