from dataclasses import replace

import numpy as np
import pytest

from model.rewards.feedback import Feedback
from model.rewards.preference.reward_model import RewardModel
from model.types import Exchange, Message
from tests.model.rewards.synthetic import (
    UNUSUAL_EXCHANGES,
    RatingSimulator,
    fit_reward_model,
    is_question,
    make_exchange,
)


def assert_finite_outputs(model: RewardModel) -> None:
    predicted = np.concatenate(
        [
            model.predict(UNUSUAL_EXCHANGES),
            model.predict_with_trees(UNUSUAL_EXCHANGES),
            model.loo_predictions,
        ]
    )
    assert (np.abs(predicted) <= 1).all()
    assert np.isfinite(
        [model.loo_correlation, model.log_bayes_factor, *model.weights, *model.rater_trust.values()]
    ).all()


def test_fit_rejects_empty_feedback() -> None:
    with pytest.raises(ValueError, match="at least one rating"):
        fit_reward_model([])


def test_predict_accepts_empty_input() -> None:
    model = fit_reward_model(RatingSimulator().generate_ratings(is_question, 10))
    assert model.predict([]).shape == model.predict_with_trees([]).shape == (0,)


@pytest.mark.parametrize("count", [1, 2, 60])
@pytest.mark.parametrize("score", [-1.0, 0.0, 1.0])
def test_is_reliable_false_with_equal_scores(count: int, score: float) -> None:
    model = fit_reward_model(
        [
            replace(rating, score=score)
            for rating in RatingSimulator().generate_ratings(is_question, count)
        ]
    )
    assert not model.is_reliable
    assert_finite_outputs(model)


@pytest.mark.parametrize("exchange", [make_exchange("Always the same."), Exchange((), "", False)])
def test_is_reliable_false_with_one_repeated_exchange(exchange: Exchange) -> None:
    model = fit_reward_model(
        [Feedback(exchange, (-1.0) ** index, str(index % 5)) for index in range(60)]
    )
    assert not model.is_reliable
    assert_finite_outputs(model)


def test_fit_handles_unusual_text() -> None:
    assert_finite_outputs(
        fit_reward_model(
            [
                Feedback(exchange, (-1.0) ** index, "\ud800")
                for index, exchange in enumerate(UNUSUAL_EXCHANGES)
            ]
        )
    )


def test_fit_weighs_conversation_as_one_rating() -> None:
    ratings = [
        replace(rating, weight=0.25)
        for rating in RatingSimulator().generate_ratings(is_question, 4, ["owner"])
    ]
    assert fit_reward_model(ratings).weights.sum() == pytest.approx(1, abs=0.01)


def test_fit_learns_in_unspaced_script() -> None:
    simulator = RatingSimulator()

    def generate_exchange(is_liked: bool) -> Exchange:
        text = "".join(simulator.random.sample("山川日月水火木金土天地人花雨风云", 8))
        return Exchange((Message("user", "你好"),), "请" * is_liked + text + "。", True)

    labels = [simulator.random.random() < 0.3 for _ in range(80)]
    model = fit_reward_model(
        [Feedback(generate_exchange(is_liked), 2.0 * is_liked - 1, "owner") for is_liked in labels]
    )
    liked, disliked = model.predict([generate_exchange(True), generate_exchange(False)])
    assert model.is_reliable
    assert liked > 0.5 > -0.5 > disliked
