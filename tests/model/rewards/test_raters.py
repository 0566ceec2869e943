from dataclasses import replace

import numpy as np
import pytest

from model.rewards.preference.raters import MIN_WEIGHT_CAP, compute_capped_weights
from tests.model.rewards.synthetic import (
    Preference,
    RatingSimulator,
    compute_auc,
    fit_reward_model,
    has_keyword,
    is_question,
    is_statement,
)


def test_fit_detects_inverted_raters() -> None:
    raters = [f"rater-{number}" for number in range(40)]
    inverted_raters = set(raters[::3][:12])
    ratings = RatingSimulator().generate_ratings(is_question, 280, raters, question_rate=0.12)
    model = fit_reward_model(
        [
            replace(rating, score=-rating.score) if rating.rater in inverted_raters else rating
            for rating in ratings
        ]
    )
    assert model.is_reliable
    assert compute_auc(model, is_question) > 0.95
    assert np.mean([model.rater_trust[name] for name in inverted_raters]) < 0.1
    assert (
        np.mean([model.rater_trust[name] for name in raters if name not in inverted_raters]) > 0.85
    )


@pytest.mark.slow
@pytest.mark.parametrize("preference", [is_statement, has_keyword])
def test_fit_ignores_flood_from_one_rater(preference: Preference) -> None:
    simulator = RatingSimulator()
    honest_ratings = simulator.generate_ratings(is_question, 160)
    flooded = fit_reward_model(
        honest_ratings + simulator.generate_ratings(preference, 1000, ["troll"], noise_rate=0)
    )
    test_exchanges = simulator.generate_exchanges(100)
    assert flooded.is_reliable
    assert flooded.rater_trust["troll"] < 0.01
    assert flooded.weights[160:].sum() < 1
    assert (
        np.abs(
            flooded.predict(test_exchanges)
            - fit_reward_model(honest_ratings).predict(test_exchanges)
        ).mean()
        < 0.1
    )


def test_fit_trusts_sole_rater() -> None:
    model = fit_reward_model(RatingSimulator().generate_ratings(is_question, 60, ["owner"]))
    assert model.is_reliable
    assert model.rater_trust == {"owner": pytest.approx(1)}
    assert model.weights.min() > 0.98


def test_fit_learns_from_one_rating_per_rater() -> None:
    model = fit_reward_model(
        RatingSimulator().generate_ratings(is_question, 150, [str(number) for number in range(150)])
    )
    assert model.is_reliable
    assert compute_auc(model, is_question) > 0.95


@pytest.mark.parametrize(
    ("counts", "totals"),
    [
        ([500], [500]),
        ([20, 20, 20, 20, 1000], [20, 20, 20, 20, 40]),
        ([1] * 100 + [1000], [1] * 100 + [MIN_WEIGHT_CAP]),
        ([100, 1000], [100, 200]),
    ],
)
def test_compute_capped_weights_limits_rater_total(counts: list[int], totals: list[int]) -> None:
    raters = np.repeat(np.arange(len(counts)), counts)
    weights = compute_capped_weights(raters, np.ones(len(raters)))
    assert np.bincount(raters, weights) == pytest.approx(totals)


def test_compute_capped_weights_spares_nearly_sole_rater() -> None:
    weights = compute_capped_weights(np.repeat([0, 1], [200, 1]), np.ones(201))
    assert weights[:200].min() > 0.9
