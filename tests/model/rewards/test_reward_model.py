from dataclasses import replace

import numpy as np
import pytest

from model.types import Exchange
from tests.model.rewards.synthetic import (
    Preference,
    RatingSimulator,
    compute_auc,
    fit_reward_model,
    has_keyword,
    is_question,
    is_statement,
)

pytestmark = pytest.mark.slow


def complements_prompt(exchange: Exchange) -> bool:
    return is_question(exchange) != exchange.prompt.endswith("?")


@pytest.mark.parametrize("preference", [is_question, has_keyword, complements_prompt])
def test_fit_learns_preference_from_noisy_ratings(preference: Preference) -> None:
    model = fit_reward_model(RatingSimulator().generate_ratings(preference, 160))
    assert model.is_reliable
    assert model.loo_correlation > 0.5
    assert compute_auc(model, preference) > 0.95


def test_is_reliable_with_few_positive_ratings() -> None:
    models = [
        fit_reward_model(
            RatingSimulator(seed).generate_ratings(is_question, 112, question_rate=0.12)
        )
        for seed in range(5)
    ]
    assert all(model.is_reliable for model in models)


def test_is_reliable_rarely_with_random_ratings() -> None:
    """A few dozen ratings show a pattern by chance now and then."""
    counts = [20, 64, 64, 128] * 4
    models = [
        fit_reward_model(RatingSimulator(seed).generate_ratings(is_question, count, noise_rate=0.5))
        for seed, count in enumerate(counts)
    ]
    assert sum(model.is_reliable for model in models) <= 1
    assert np.median([model.log_bayes_factor for model in models]) < 1


def test_is_reliable_false_with_mostly_negative_random_ratings() -> None:
    models = [
        fit_reward_model(
            RatingSimulator(seed).generate_ratings(lambda _: False, 100, noise_rate=0.2)
        )
        for seed in range(4)
    ]
    assert not any(model.is_reliable for model in models)


@pytest.mark.parametrize("noise_rate", [0.1, 0.5])
def test_loo_predictions_exclude_own_rating(noise_rate: float) -> None:
    ratings = RatingSimulator().generate_ratings(is_question, 100, ["owner"], noise_rate)
    changes = []
    for index in range(0, 100, 40):
        up, down = (
            fit_reward_model(
                [*ratings[:index], replace(ratings[index], score=score), *ratings[index + 1 :]]
            )
            for score in (1.0, -1.0)
        )
        in_sample_change = up.predict([ratings[index].exchange]) - down.predict(
            [ratings[index].exchange]
        )
        changes.append(
            (up.loo_predictions[index] - down.loo_predictions[index], in_sample_change[0])
        )
    loo_change, in_sample_change = np.mean(changes, 0)
    # Not exactly 0: the kernel variances and the blend are fitted on all ratings.
    assert abs(loo_change) < in_sample_change / 4


def test_compute_rewards_corrects_label_noise() -> None:
    ratings = RatingSimulator().generate_ratings(is_question, 200)
    scores = np.array([row.score for row in ratings])
    labels = np.array([is_question(row.exchange) for row in ratings])
    denoised = fit_reward_model(ratings).compute_rewards(scores)
    assert np.sum((denoised > 0) != labels) < np.sum((scores > 0) != labels) / 3


@pytest.mark.parametrize("raters", [["owner"], list("abcdefghijklmnopqrst")])
def test_fit_follows_reversed_preference(raters: list[str]) -> None:
    simulator = RatingSimulator()
    model = fit_reward_model(
        simulator.generate_ratings(is_question, 250, raters)
        + simulator.generate_ratings(is_statement, 60, raters)
    )
    assert model.is_reliable
    assert compute_auc(model, is_statement) > 0.95
    assert not model.weights[:230].any()


def test_fit_finds_no_changepoint_in_rising_approval() -> None:
    simulator = RatingSimulator()
    model = fit_reward_model(
        simulator.generate_ratings(is_question, 120, question_rate=0.1)
        + simulator.generate_ratings(is_question, 120, question_rate=0.9)
    )
    assert model.weights.all()
