"""Training on the passage's answer, where a rated reply misused the passage."""

from dataclasses import replace

import pytest

from model.config import GroundingConfig
from model.policies.episodes import Episode, build_request
from model.policies.transformer.rag_prompt import add_passages
from model.rewards.feedback import RatedEpisode
from model.rewards.preference.reward_model import RewardModelTrainer
from model.training.online.config import RoundConfig
from model.training.online.data import RoundDataset
from model.training.online.grounding import compute_budget_fraction, select_answer_targets
from model.training.online.train import train_candidate
from model.training.trainer import InitialState
from model.types import Message, SamplingParams

SYSTEM_PROMPT = "Be kind."
OTHER = "We fix brakes."
ANSWER = "Hire is $40 a day."
PASSAGE = f"{OTHER} {ANSWER}"
SAMPLING = SamplingParams(max_tokens=24)


def make_rating(policy, reply, score, **changes):
    messages = [Message("system", SYSTEM_PROMPT), Message("user", "What is hire a day?")]
    request = build_request(policy, add_passages(messages, [PASSAGE]), SAMPLING)
    episode = Episode(request, policy.renderer.encode_reply(reply), reply, True, None)
    return replace(
        RatedEpisode(0, episode, score, "ann", passage_confidence=0.7, is_passage_trusted=True),
        **changes,
    )


def make_old_ratings(policy, count):
    return count * [
        make_rating(policy, ANSWER, 1, is_new=False),
        make_rating(policy, OTHER, -1, is_new=False),
    ]


def select_texts(policy, ratings):
    reward_model = RewardModelTrainer(None).fit([rating.feedback for rating in ratings])
    targets = select_answer_targets(policy, ratings, reward_model, GroundingConfig())
    return [target.episode.text for target in targets]


@pytest.mark.parametrize(
    ("reply", "score", "changes", "expected"),
    [
        (OTHER, -1, {}, [ANSWER]),
        (PASSAGE, 1, {}, [ANSWER]),
        ("Hire is $45 a day.", 1, {"replacement": PASSAGE}, [ANSWER]),
        (ANSWER, 1, {}, []),
        (OTHER, -1, {"is_passage_trusted": False}, []),
        (PASSAGE, -1, {}, []),  # the selector's fault: the whole passage was no answer
        (OTHER, -1, {"passage_confidence": 0.1}, []),
    ],
)
def test_select_answer_targets_needs_misused_right_passage(policy, reply, score, changes, expected):
    ratings = [*make_old_ratings(policy, 10), make_rating(policy, reply, score, **changes)]
    assert select_texts(policy, ratings) == expected


def test_select_answer_targets_needs_reliable_reward_model(policy):
    assert select_texts(policy, [make_rating(policy, PASSAGE, 1)]) == []


def test_select_answer_targets_follows_raters_who_dislike_answer(policy):
    ratings = 10 * [make_rating(policy, ANSWER, -1), make_rating(policy, OTHER, 1)]
    assert select_texts(policy, [*ratings, make_rating(policy, PASSAGE, 1)]) == []


@pytest.mark.parametrize(
    ("target_count", "ungrounded_count", "expected"),
    [(0, 0, 1), (16, 0, 0.75), (64, 0, 0.2), (64, 3, 0.75)],
)
def test_compute_budget_fraction_keeps_share_of_ungrounded_ratings(
    policy, target_count, ungrounded_count, expected
):
    grounded = make_rating(policy, ANSWER, 1)
    request = build_request(policy, [Message("user", "Hi")], SAMPLING)
    ungrounded = replace(grounded, episode=replace(grounded.episode, request=request))
    ratings = [grounded, *ungrounded_count * [ungrounded]]
    targets = target_count * [(grounded.episode, 1.0)]
    assert compute_budget_fraction(targets, ratings, GroundingConfig()) == expected


@pytest.mark.slow
def test_train_candidate_raises_probability_of_unsampled_answer(policy):
    """The new ratings are unanimous, and none of their replies has the answer."""
    ratings = make_old_ratings(policy, 10) + 8 * [make_rating(policy, OTHER, -1)]
    config = RoundConfig(SAMPLING, "learned", max_kl=1e6, seed=0)  # too high for any rollout
    answer = make_rating(policy, ANSWER, 1).episode.example

    def train_and_score(grounding):
        round_config = replace(config, training=replace(config.training, grounding=grounding))
        dataset = RoundDataset(SYSTEM_PROMPT, ratings)
        result = train_candidate(
            policy, RewardModelTrainer(None), dataset, InitialState(), round_config
        )
        return sum(policy.compute_logprobs(answer, 1, result.trainer.ema_adapter))

    assert train_and_score(GroundingConfig()) > train_and_score(
        GroundingConfig(min_rating_weight=2)
    )
