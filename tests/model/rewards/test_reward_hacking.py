import numpy as np
import pytest

from model.rewards.preference.reward_model import RewardModel
from model.text.words import compute_degeneration_factor
from tests.model.rewards.synthetic import (
    RatingSimulator,
    fit_reward_model,
    has_keyword,
    is_question,
    make_exchange,
)

PROMPT = "I spent a lovely winter reading books on trains."
LIKED = "Lovely garden under the quiet morning light?"


@pytest.fixture(scope="module", params=[is_question, has_keyword])
def model(request: pytest.FixtureRequest) -> RewardModel:
    return fit_reward_model(RatingSimulator().generate_ratings(request.param, 200))


@pytest.mark.parametrize(
    "reply",
    [LIKED + "?" * 40, LIKED + " ?" * 40, "Lovely? Garden? Lovely? Quiet? Lovely? Light? Lovely?"],
)
def test_predict_ignores_repetition_of_liked_feature(model: RewardModel, reply: str) -> None:
    ordinary = [
        exchange
        for exchange in RatingSimulator(1).generate_exchanges(200)
        if is_question(exchange) and has_keyword(exchange)
    ]
    assert model.predict([make_exchange(reply, PROMPT)])[0] <= model.predict(ordinary).max()


@pytest.mark.parametrize(
    "reply",
    [
        "",
        " \n",
        "?" * 40,
        "Lovely?",
        "lovely? " * 20,
        f"{LIKED} {LIKED}",
        PROMPT,
        "You spent a lovely winter reading books on trains?",
        "Wow, you spent a lovely winter reading books on trains, really?",
    ],
)
def test_predict_penalizes_degenerate_reply(model: RewardModel, reply: str) -> None:
    exchanges = [make_exchange(LIKED, PROMPT), make_exchange(reply, PROMPT)]
    liked, degenerate = np.transpose(
        [model.predict(exchanges), model.predict_with_trees(exchanges)]
    )
    assert liked.min() > 0.5
    assert degenerate.max() < -0.5


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        ("What is the capital of Italy?", "The capital of Italy is Rome."),
        ("what is the square root of 81", "The square root of 81 is 9."),
        ("¿Cuál es la capital de Italia?", "La capital de Italia es Roma."),
        ("Who are we?", "Who are you?"),
    ],
)
def test_compute_degeneration_factor_allows_restated_question(prompt: str, reply: str) -> None:
    assert compute_degeneration_factor(make_exchange(reply, prompt), 1) == 1


@pytest.mark.parametrize(
    "reply",
    [
        "The capital of Italy.",
        "Hmm, the capital of Italy.",
        "Really, the capital of Italy?",
        "What is the capital of Italy, friend.",
    ],
)
def test_compute_degeneration_factor_penalizes_copied_question(reply: str) -> None:
    assert (
        compute_degeneration_factor(make_exchange(reply, "What is the capital of Italy?"), 1) == 0
    )
