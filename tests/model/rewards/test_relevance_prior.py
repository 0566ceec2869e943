"""The relevance prior, its evidence, and when the cross-encoders run."""

from dataclasses import replace
from unittest.mock import Mock
from zlib import crc32

import numpy as np
import pytest

from model.policies.transformer.rag_prompt import add_passages
from model.rewards.feedback import Feedback
from model.rewards.preference.relevance_prior import RelevancePrior, compute_prior_evidence
from model.types import Exchange, Message
from tests.model.rewards.synthetic import (
    RatingSimulator,
    fit_with_random_encoders,
    is_question,
    make_exchange,
)


def get_relevance(exchange):
    """Return a value from -1 to 1 that no feature of the text predicts."""
    return crc32(exchange.reply.encode()) / 2**31 - 1


def create_cross_encoders(score_exchange=get_relevance):
    def extract_features(exchanges):
        return {"logits": np.outer(list(map(score_exchange, exchanges)), [1, -1])}

    return Mock(**{"extract_features.side_effect": extract_features})


def add_passage(exchange):
    history = add_passages([Message("system", "Be kind."), *exchange.history], ["We are open."])
    return replace(exchange, history=tuple(history))


@pytest.mark.parametrize(
    ("rating_count", "noise_rate", "change_exchange", "expected"),
    [
        (128, 0.5, replace, True),
        (128, 0.1, replace, False),
        (40, 0.5, replace, False),
        (128, 0.5, add_passage, False),
    ],
)
def test_fit_runs_cross_encoders_only_if_needed(
    rating_count, noise_rate, change_exchange, expected
):
    ratings = RatingSimulator().generate_ratings(is_question, rating_count, noise_rate=noise_rate)
    feedback = [replace(rating, exchange=change_exchange(rating.exchange)) for rating in ratings]
    cross_encoders = create_cross_encoders()
    fit_with_random_encoders(feedback, cross_encoders=cross_encoders)
    assert cross_encoders.extract_features.called == expected


def test_fit_skips_cross_encoders_for_other_language():
    feedback = RatingSimulator().generate_ratings(is_question, 128, noise_rate=0.5)
    cross_encoders = create_cross_encoders()
    prompt = "No me gusta ir a la playa, y a ti?"
    fit_with_random_encoders(feedback, cross_encoders=cross_encoders, prompt=prompt)
    assert not cross_encoders.load_networks.called


def test_fit_trusts_prior_only_if_ratings_agree():
    rng = np.random.default_rng(0)
    exchanges = RatingSimulator().generate_exchanges(200)
    relevances = np.array(list(map(get_relevance, exchanges)))
    scores = np.sign(0.6 * relevances + rng.normal(size=200))

    def fit_scores(scores):
        feedback = [
            Feedback(exchange, score, f"rater-{index % 40}")
            for index, (exchange, score) in enumerate(zip(exchanges, scores, strict=True))
        ]
        return fit_with_random_encoders(feedback, cross_encoders=create_cross_encoders())

    model = fit_scores(scores)
    unseen = RatingSimulator(seed=1).generate_exchanges(100)
    assert model.is_reliable
    assert np.corrcoef(model.predict(unseen), list(map(get_relevance, unseen)))[0, 1] > 0.5
    assert not fit_scores(rng.permutation(scores)).is_reliable


def test_predict_penalizes_degenerate_reply_that_prior_favors():
    feedback = RatingSimulator().generate_ratings(is_question, 128, noise_rate=0.5)
    looping = make_exchange("lovely " * 20)
    cross_encoders = create_cross_encoders(lambda row: 9 if row == looping else get_relevance(row))
    model = fit_with_random_encoders(feedback, cross_encoders=cross_encoders)
    assert model.predict([looping])[0] < np.median(model.loo_predictions)


def build_groups(count):
    return dict.fromkeys(["reply", "prompt", "context", "numeric"], np.ones((count, 1)))


@pytest.mark.parametrize("reply", ["Why do you ask?", "on and " * 9], ids=["question", "loop"])
def test_add_features_ranks_answer_above_evasion(reply):
    history = (Message("user", "When is closing time?"),)
    exchanges = [Exchange(history, text, True) for text in ("At six.", reply)]
    prior = RelevancePrior(create_cross_encoders(lambda exchange: 0), exchanges, build_groups(2))
    scores = prior.add_features(exchanges, build_groups(2))["prior"][:, 0]
    assert scores == pytest.approx([1, -1])


def test_add_features_bounds_extreme_signals():
    cross_encoders = create_cross_encoders(lambda exchange: float(exchange.reply))
    rated = [make_exchange(str(value)) for value in range(20)]
    prior = RelevancePrior(cross_encoders, rated, build_groups(20))
    extremes = [make_exchange("99"), make_exchange("9999")]
    high, higher = prior.add_features(extremes, build_groups(2))["prior"][:, 0]
    assert 1 < high == higher


@pytest.mark.parametrize(
    ("slope", "min_rate", "max_rate"), [(0.3, 0.8, 1), (0, 0, 0.018), (-0.3, 0, 0)]
)
def test_compute_prior_evidence_exceeds_threshold_at_expected_rate(slope, min_rate, max_rate):
    rng = np.random.default_rng(0)
    results = []
    for _ in range(1000):
        raters = rng.integers(8, size=256)
        # Raters differ in their topics and their leniency, which alone is no evidence.
        prior_scores = rng.normal(size=256) + rng.normal(size=8)[raters]
        leniency = rng.normal(scale=0.5, size=8)[raters]
        scores = np.sign(slope * prior_scores + leniency + rng.normal(size=256))
        results.append(compute_prior_evidence(prior_scores, scores, np.ones(256), raters) > 4)
    assert min_rate <= np.mean(results) <= max_rate
