from collections import Counter

import numpy as np
import pytest

from model.policies.instructions import (
    BUILT_IN_GROUPS,
    InstructionChoice,
    InstructionPolicy,
    add_instructions,
    get_instruction_id,
)
from model.policies.transformer.rag_prompt import add_passages
from model.training.online.instructions import (
    evaluate_instruction_policy,
    extract_style_features,
    train_instruction_policy,
)
from model.types import Exchange, Message
from tests.support.instructions import DETAILED, SHORT, Crowd, get_greedy_texts, prefer_instruction

UNTRAINED = InstructionPolicy()
PREFERS_SHORT = InstructionPolicy({get_instruction_id(SHORT): 8.0})


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_choose_instructions_logs_true_probabilities(rng):
    groups = {"length": BUILT_IN_GROUPS["length"]}
    choices = [PREFERS_SHORT.choose_instructions(groups, rng) for _ in range(1000)]
    for text in (SHORT, DETAILED):
        frequency = np.mean([text in choice.texts for choice in choices])
        logged_probability = choices[0].probabilities[0][get_instruction_id(text)]
        assert frequency == pytest.approx(logged_probability, abs=0.025)


def test_add_instructions_precedes_passages():
    question = Message("user", "Why?")
    grounded = add_passages([Message("system", "Hi."), question], ["Because."])
    expected = add_passages([Message("system", f"Hi.\n\n{SHORT}"), question], ["Because."])
    assert add_instructions(grounded, [SHORT]) == expected


@pytest.mark.parametrize("inverted_rater_count", [0, 6])
def test_train_instruction_policy_adopts_only_preferred_instruction(inverted_rater_count):
    crowd = Crowd(prefer_instruction(SHORT, 0.8), inverted_rater_count=inverted_rater_count)
    policy = InstructionPolicy.from_bytes(crowd.run_rounds(4, 64, seed=0).to_bytes())
    assert get_greedy_texts(policy) == [SHORT]


@pytest.mark.parametrize("approval", [0.0, 0.5, 1.0])
def test_train_instruction_policy_ignores_unrelated_thumbs(rng, approval):
    ratings = Crowd(lambda _: approval, noise=0).rate_replies(UNTRAINED, 256, rng)
    for count in (0, 1, 8, 256):
        assert train_instruction_policy(ratings[:count]) == UNTRAINED


def test_train_instruction_policy_ignores_trend_between_versions(rng):
    ratings = Crowd(lambda _: 0.2).rate_replies(UNTRAINED, 256, rng)
    ratings += Crowd(lambda _: 0.8).rate_replies(PREFERS_SHORT, 256, rng, version=1)
    assert train_instruction_policy(ratings) == UNTRAINED


@pytest.mark.slow
def test_train_instruction_policy_caps_one_rater(rng):
    ratings = Crowd(prefer_instruction(SHORT)).rate_replies(UNTRAINED, 400, rng)
    flood = Crowd(prefer_instruction(DETAILED, 0.85), noise=0).rate_replies(UNTRAINED, 600, rng)
    ratings += [rating._replace(rater="eve") for rating in flood]
    assert get_greedy_texts(train_instruction_policy(ratings)) == [SHORT]


def test_train_instruction_policy_learns_from_sole_rater(rng):
    ratings = Crowd(prefer_instruction(SHORT, 0.8)).rate_replies(UNTRAINED, 128, rng)
    ratings = [rating._replace(rater="ann") for rating in ratings]
    assert get_greedy_texts(train_instruction_policy(ratings)) == [SHORT]


def test_train_instruction_policy_accepts_edited_groups(rng):
    ratings = Crowd(prefer_instruction(SHORT)).rate_replies(UNTRAINED, 400, rng)
    other_choice = InstructionChoice([], [{get_instruction_id("Rhyme."): 0.2}])
    ratings += [rating._replace(choice=other_choice) for rating in ratings[:20]]
    policy = train_instruction_policy(ratings)
    assert evaluate_instruction_policy(policy, UNTRAINED, ratings).passed


def test_evaluate_instruction_policy_rejects_regression(rng):
    ratings = Crowd(prefer_instruction(SHORT)).rate_replies(UNTRAINED, 256, rng)
    assert evaluate_instruction_policy(PREFERS_SHORT, UNTRAINED, ratings).passed
    assert not evaluate_instruction_policy(UNTRAINED, PREFERS_SHORT, ratings).passed
    assert evaluate_instruction_policy(PREFERS_SHORT, PREFERS_SHORT, ratings) is None


def test_train_instruction_policy_adopts_small_effect_on_style():
    crowd = Crowd(prefer_instruction(SHORT, 0.3), prefers_style=True)
    adoption_counts = Counter()
    for seed in range(12):
        ratings = crowd.rate_replies(UNTRAINED, 256, np.random.default_rng(seed))
        unstyled = [rating._replace(style_features=()) for rating in ratings]
        for name, sample in (("styled", ratings), ("unstyled", unstyled)):
            adoption_counts[name] += SHORT in get_greedy_texts(train_instruction_policy(sample))
    assert adoption_counts["styled"] >= 8 > adoption_counts["unstyled"]


def test_train_instruction_policy_ignores_confounded_style(rng):
    """Easy questions get short replies and thumbs up. SHORT shortens replies, and earns none."""
    ratings = []
    for rating in Crowd(lambda _: 0.5, noise=0).rate_replies(UNTRAINED, 1000, rng):
        is_short = rating.score > 0 or SHORT in rating.choice.texts
        ratings.append(rating._replace(style_features=("short",) if is_short else ()))
    assert get_greedy_texts(train_instruction_policy(ratings)) == []


def test_extract_style_features_omits_words():
    features = extract_style_features(Exchange((), "- Tea or coffee?", finished=True))
    assert {"form:list", "form:finished", "mark:?", "length:words 2"} <= set(features)
    assert not any("tea" in name for name in features)
