"""A real round teaches the generator a preference, from noisy ratings over HTTP."""

from functools import partialmethod
from random import Random
from statistics import fmean

import pytest

from app.training.context import RoundContext
from model.config import OptimizerConfig, PolicyGradientConfig, TrainingConfig
from model.evaluation.eval_set import DEFAULT_PROMPTS
from model.training.online.config import RoundConfig
from tests.support.tiny_model import build_tokenizer, save_model

# Two thirds of the default rollouts, at a learning rate that suits a model with 32 hidden units.
SHORT_TRAINING = TrainingConfig(
    optimizer=OptimizerConfig(learning_rate=1e-2),
    policy_gradient=PolicyGradientConfig(rollout_token_budget=20_000),
)
QUESTION_TOKENS = [
    f"{word}?"
    for word in ("Why", "How", "Who", "When", "Where", "What", "Which", "Really", "So", "And")
]


def rate_replies(bot, rng):
    """Send the thumbs of 16 raters who like questions, and flip 10% of them."""
    for index in range(96):
        user = f"rater-{index % 16}"
        response = bot.service.send_chat(DEFAULT_PROMPTS[index % len(DEFAULT_PROMPTS)], user=user)
        score = 1 if ("?" in response["reply"]) != (rng.random() < 0.1) else -1
        bot.service.send_rating(reply_id=response["id"], user=user, score=score)


def measure_approval(bot):
    """Return the rate of questions in 1,536 replies."""
    responses = (
        bot.service.send_completion(prompt, n=32, store=False) for prompt in DEFAULT_PROMPTS
    )
    choices = [*response["choices"] for response in responses]
    return fmean("?" in choice["message"]["content"] for choice in choices)


@pytest.mark.slow
def test_run_round_raises_approval(start_bot, training, seeded, monkeypatch, tmp_path):
    tokenizer = build_tokenizer()
    tokenizer.add_tokens(QUESTION_TOKENS)  # so that some short random replies are approved
    monkeypatch.setattr(RoundContext, "__init__", partialmethod(RoundContext.__init__, seed=0))
    short_init = partialmethod(RoundConfig.__init__, training=SHORT_TRAINING)
    monkeypatch.setattr(RoundConfig, "__init__", short_init)
    bot = start_bot(
        model=str(save_model(tmp_path / "model", tokenizer=tokenizer)),
        system_prompt="hello",  # prompts count against `rollout_token_budget`
        max_reply_tokens=8,
        moderation_encoder="none",
        canary_share=0,
        round_interval_seconds=0,
    )
    training.is_real = True
    rate_replies(bot, Random(0))
    assert bot.run_round()["version"] == 1
    assert bot.get_status("live_version") == 1
    after = measure_approval(bot)
    bot.service.promote_version(0)
    # The difference has a standard error of 0.016.
    assert after > measure_approval(bot) + 0.05
