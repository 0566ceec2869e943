"""Expert iteration on grounded replies: train on the passage's answer where it would score higher.

A small model seldom samples the answer alone, so rollouts would take many rounds to find it. The
sentences that hold the answer are proposed as the reply, and the reward model compares them with
the logged reply. w_t is constant over a target's tokens.
"""

from collections.abc import Sequence
from itertools import batched
from statistics import fmean
from typing import NamedTuple

import numpy as np

from model.config import GroundingConfig
from model.loss import LossInput, compute_kl_per_reply, make_constant_weights
from model.policies.episodes import Episode, truncate_history
from model.policies.policy import Policy
from model.rewards.feedback import RatedEpisode
from model.rewards.preference.reward_model import RewardModel
from model.training.trainer import LoraTrainer


class AnswerTarget(NamedTuple):
    episode: Episode
    weight: float  # the rating's, which includes the probability that the passage was right


def select_answer_targets(
    policy: Policy,
    ratings: Sequence[RatedEpisode],
    reward_model: RewardModel | None,
    config: GroundingConfig,
) -> list[AnswerTarget]:
    """Return targets for the newest of `ratings`, the sequence that `reward_model` was fitted on.

    There are none until the model is reliable, so random ratings teach nothing.
    """
    if not (reward_model and reward_model.is_reliable):
        return []
    rewards = reward_model.compute_rewards([rating.score for rating in ratings])
    targets = []
    logged_rewards = []
    for rating, weight, reward in zip(ratings, reward_model.weights.tolist(), rewards, strict=True):
        if not (rating.is_new and rating.is_passage_trusted and weight >= config.min_rating_weight):
            continue
        prior = reward_model.answer_locator.find_prior(rating.episode.exchange)
        if prior and (episode := _build_episode(policy, rating.episode, prior.answer)):
            targets.append(AnswerTarget(episode, weight))
            logged_rewards.append(reward)
    predictions = reward_model.predict([target.episode.exchange for target in targets])
    is_better = (predictions > 0) & (predictions - logged_rewards >= config.min_advantage)
    return [targets[index] for index in np.flatnonzero(is_better)[-config.max_targets :]]


def compute_budget_fraction(
    targets: Sequence[AnswerTarget], ratings: Sequence[RatedEpisode], config: GroundingConfig
) -> float:
    """Return the fraction of policy gradient's token budgets that is left after `targets`.

    Grounded prompts are long, so running both in full would triple the duration of a round.
    """
    if not targets:
        return 1.0
    is_grounded = [rating.episode.request.has_passages for rating in ratings if rating.is_new]
    used_fraction = min(len(targets) / config.max_targets, fmean(is_grounded))
    return max(1 - used_fraction, config.min_budget_fraction)


def train_on_answer_targets(trainer: LoraTrainer, targets: Sequence[AnswerTarget]) -> None:
    """Train one epoch on `targets`, in random order."""
    config = trainer.config.grounding
    order = trainer.rng.permutation(len(targets)).tolist()
    for indices in batched(order, config.batch_size, strict=False):
        inputs = [
            LossInput(
                episode.example,
                make_constant_weights(config.target_weight * weight),
                episode.temperature,
                trainer.kl_coef,
            )
            for episode, weight in (targets[index] for index in indices)
        ]
        stats = trainer.train_step(inputs, config.lr_scale * len(inputs) / config.batch_size)
        trainer.update_kl_estimate(compute_kl_per_reply(stats), len(inputs))


def _build_episode(policy: Policy, logged: Episode, answer: str) -> Episode | None:
    """Return `answer` as a reply to the request of `logged`, or None if it is too long for that."""
    request = truncate_history(policy, logged.request)
    token_ids = policy.renderer.encode_reply(answer)
    if len(token_ids) > request.sampling.max_tokens:
        return None
    return Episode(request, token_ids, answer, True, None)
