"""The reward model with the pretrained sentence encoder."""

import numpy as np
import pytest
from cachetools import LRUCache

from model.rewards.feedback import Feedback
from model.rewards.preference.reward_model import DEFAULT_ENCODER, RewardModelTrainer
from model.text.encoder import load_encoder
from tests.model.rewards.synthetic import (
    UNUSUAL_EXCHANGES,
    RatingSimulator,
    is_question,
    make_exchange,
)

FOOD = "pizza pasta soup bread cheese salad rice curry noodles steak burgers pancakes sushi tacos"
SPORT = "tennis golf rugby hockey soccer boxing cricket skiing rowing karate judo polo chess darts"


@pytest.fixture(scope="module")
def trainer():
    load_encoder(DEFAULT_ENCODER)  # raises, where the trainer would continue without an encoder
    return RewardModelTrainer()


@pytest.mark.slow
def test_predict_generalizes_to_unseen_words(trainer):
    ratings = [
        Feedback(make_exchange(f"Let us talk about {topic} today."), score, "owner")
        for pair in zip(FOOD.split(), SPORT.split(), strict=True)
        for topic, score in zip(pair, (1.0, -1.0), strict=True)
    ]
    model = trainer.fit(ratings)
    unseen_topics = ["lasagna", "dumplings", "volleyball", "badminton"]
    exchanges = [make_exchange(f"Let us talk about {topic} today.") for topic in unseen_topics]
    predictions = model.predict(exchanges)
    assert model.is_reliable
    assert predictions[:2].min() > 0 > predictions[2:].max()


@pytest.mark.slow
def test_predict_handles_unusual_text_with_full_cache(trainer, monkeypatch):
    monkeypatch.setattr(load_encoder(DEFAULT_ENCODER), "_cache", LRUCache(4))
    model = trainer.fit(
        [Feedback(item, (-1.0) ** index, "owner") for index, item in enumerate(UNUSUAL_EXCHANGES)]
    )
    batched = model.predict(UNUSUAL_EXCHANGES)
    unbatched = np.concatenate([model.predict([item]) for item in UNUSUAL_EXCHANGES])
    assert np.isfinite(batched).all()
    assert unbatched == pytest.approx(batched, abs=0.02)


def test_fit_succeeds_without_encoder(tmp_path, caplog):
    trainer = RewardModelTrainer(str(tmp_path / "missing"))
    assert "by their wording only" in caplog.text
    assert trainer.fit(RatingSimulator().generate_ratings(is_question, 100)).is_reliable
