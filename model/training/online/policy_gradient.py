"""RLHF: policy gradient on rated replies, and then on rollouts that the reward model scores."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil
from statistics import fmean

import numpy as np

from model.config import PolicyGradientConfig, TrainingConfig
from model.engine.detokenizer import decode_answer_tokens
from model.policies.episodes import Episode, GenerationRequest, generate_episodes, truncate_history
from model.rewards.feedback import RatedEpisode
from model.rewards.preference.reward_model import RewardModel
from model.rewards.relevance import RelevanceScorer
from model.rewards.toxicity import ToxicityClassifier
from model.training.advantages import (
    AdvantageSample,
    compute_advantages,
    sample_by_priority,
    score_prefixes,
)
from model.training.baselines import Baseline
from model.training.online.data import RoundDataset
from model.training.online.relevance import add_relevance_advantages
from model.training.online.toxicity import clamp_toxic_advantages
from model.training.trainer import LoraTrainer
from model.types import Exchange, Floats

log = logging.getLogger(__name__)

# Maps episodes to rewards, [batch], that are added to their ratings or predicted scores.
ExtraReward = Callable[[Sequence[Episode]], Floats]


def count_rated_samples(
    ratings: Sequence[RatedEpisode],
    reward_model: RewardModel,
    training_config: TrainingConfig,
    budget_fraction: float = 1.0,
) -> int:
    """Return how many of the new `ratings` to train on. `reward_model` was fitted on `ratings`."""
    config = training_config.policy_gradient
    new_indices = [index for index, rating in enumerate(ratings) if rating.is_new]
    if not new_indices:
        return 0
    total_weight = float(reward_model.weights[new_indices].sum())
    if reward_model.is_reliable:
        # Rollouts are a better use of time than the ratings with the lowest priority.
        total_weight *= config.rated_sample_fraction
    mean_length = fmean(len(ratings[index].episode.example.input_ids) for index in new_indices)
    max_tokens = budget_fraction * config.max_rated_tokens
    count = min(total_weight, config.max_rated_samples, max_tokens / mean_length)
    minibatch_size = training_config.minibatch_size
    return min(minibatch_size * ceil(count / minibatch_size), len(new_indices))


@dataclass(frozen=True)
class PolicyGradientTrainer:
    """Turns ratings and predicted scores into advantages, and runs `trainer` on them."""

    trainer: LoraTrainer
    reward_model: RewardModel
    baseline: Baseline
    extra_reward: ExtraReward | None = None
    toxicity_classifier: ToxicityClassifier | None = None
    relevance_scorer: RelevanceScorer | None = None

    @property
    def config(self) -> PolicyGradientConfig:
        return self.trainer.config.policy_gradient

    def train_on_ratings(
        self, ratings: Sequence[RatedEpisode], budget_fraction: float = 1.0
    ) -> None:
        """Train on the new ones among `ratings`, the sequence that the reward model was fit on."""
        config = self.config
        reward_model = self.reward_model
        usable_indices = np.flatnonzero(reward_model.weights > config.min_rating_weight).tolist()
        new_indices = [index for index in usable_indices if ratings[index].is_new]
        if not new_indices:
            return
        # Recent old ratings stabilize the baseline of a small batch, and are not trained on.
        old_indices = [index for index in reversed(usable_indices) if not ratings[index].is_new]
        padding_count = max(0, config.min_baseline_samples - len(new_indices))
        indices = new_indices + old_indices[:padding_count]

        episodes = [ratings[index].episode for index in indices]
        rewards = reward_model.compute_rewards([rating.score for rating in ratings])[indices]
        samples = self._build_samples(episodes, rewards, reward_model.weights[indices])
        samples = samples[: len(new_indices)]
        if not any(sample.advantages.any() for sample in samples):
            return

        lr_scale = config.unreliable_lr_scale
        if reward_model.is_reliable:
            lr_scale = self._compute_lr_scale(rewards)
        sample_count = count_rated_samples(
            ratings, reward_model, self.trainer.config, budget_fraction
        )
        self._train_on_samples(samples, sample_count, lr_scale)

    def train_on_rollouts(self, dataset: RoundDataset, token_budget: int) -> None:
        """Train on the unrated replies in `dataset`, and then on new replies to its requests.

        It stops on convergence, or after about `token_budget` tokens.
        """
        config = self.config
        trainer = self.trainer
        requests = [truncate_history(trainer.policy, request) for request in dataset.requests]
        batch_size = self._compute_batch_size(dataset, requests)
        logged = dataset.unrated[:batch_size] if len(dataset.unrated) >= batch_size // 2 else []
        sample_count = ceil(config.trained_rollout_fraction * batch_size)
        used_tokens = 0
        approvals: list[float] = []
        while used_tokens < token_budget and not self._has_converged(approvals):
            episodes = logged or self._generate_rollouts(requests, batch_size)
            logged = []
            token_count = sum(len(episode.example.input_ids) for episode in episodes)
            used_tokens += min(token_count, config.max_rollout_batch_tokens)

            rewards = self.reward_model.predict([episode.exchange for episode in episodes])
            samples = self._build_samples(episodes, rewards, np.ones(len(episodes)))
            self._train_on_samples(samples, sample_count, self._compute_lr_scale(rewards))

            approval = _compute_approval_rate(rewards)
            log.debug("Approval %.2f, KL %.1f, kl_coef %.3f", approval, trainer.kl, trainer.kl_coef)
            approvals.append(approval)

    def _compute_batch_size(
        self, dataset: RoundDataset, requests: Sequence[GenerationRequest]
    ) -> int:
        config = self.config
        prompt_length = fmean(len(request.prompt_ids) for request in requests)
        reply_length = fmean(len(rating.episode.token_ids) for rating in dataset.rated)
        token_count = config.rollout_batch_size * (prompt_length + reply_length)
        is_long = token_count > config.max_rollout_batch_tokens
        return config.rollout_batch_size // 2 if is_long else config.rollout_batch_size

    def _has_converged(self, approvals: Sequence[float]) -> bool:
        config = self.config
        if len(approvals) < config.converged_batch_count:
            return False
        approval = fmean(approvals[-config.converged_batch_count :])
        is_near_target = self.trainer.kl >= config.near_target_fraction * self.trainer.target_kl
        if approval >= config.converged_approval_near_target and is_near_target:
            return True
        return approval >= config.converged_approval

    def _compute_lr_scale(self, rewards: Floats) -> float:
        """Return a multiplier that falls as approval rises, and recovers if preferences change."""
        disapproval = 1 - _compute_approval_rate(rewards)
        return max(self.config.min_lr_scale, float(disapproval**self.config.lr_scale_exponent))

    def _generate_rollouts(
        self, requests: Sequence[GenerationRequest], batch_size: int
    ) -> list[Episode]:
        trainer = self.trainer
        order = trainer.rng.permutation(len(requests)).repeat(self.config.rollouts_per_prompt)
        batch = [requests[index] for index in np.resize(order, batch_size).tolist()]
        return generate_episodes(trainer.policy, batch, trainer.adapter, trainer.rng)

    def _build_samples(
        self, episodes: list[Episode], rewards: Floats, weights: Floats
    ) -> list[AdvantageSample]:
        config = self.trainer.config.advantages
        decode = partial(decode_answer_tokens, self.trainer.policy.renderer)
        prefix_scores = None
        if self.reward_model.is_reliable:
            prefix_scores = score_prefixes(episodes, decode, self._predict_prefix_scores, config)
            rewards = rewards.clip(*self._reward_bounds)
        if self.extra_reward:
            rewards = rewards + self.extra_reward(episodes)
        samples = compute_advantages(
            episodes, rewards, weights, self.baseline, config, prefix_scores
        )
        # Without a reliable reward model, relevance would dominate the few steps that are taken.
        if not (self.relevance_scorer and self.reward_model.is_reliable):
            return samples
        return add_relevance_advantages(samples, self.relevance_scorer, decode, self.trainer.config)

    def _train_on_samples(
        self, samples: Sequence[AdvantageSample], count: int, lr_scale: float
    ) -> None:
        config = self.trainer.config
        selected = sample_by_priority(samples, count, self.trainer.rng, config.advantages)
        if self.toxicity_classifier:
            selected = clamp_toxic_advantages(selected, self.toxicity_classifier, config)
        self.trainer.train_epoch(selected, lr_scale)

    def _predict_prefix_scores(self, prefixes: list[Exchange]) -> Floats:
        return self.reward_model.predict_with_trees(prefixes).clip(*self._reward_bounds)

    @cached_property
    def _reward_bounds(self) -> tuple[float, float]:
        """The range that rewards are clipped to.

        Differences outside it are mostly errors of the reward model, which a policy would exploit.
        """
        scores = self.reward_model.loo_predictions
        midpoint = np.quantile(scores, [0.02, 0.98]).mean()
        quantile = self.config.reward_clip_quantile
        lower_bound = np.quantile(scores[scores <= midpoint], 1 - quantile)
        upper_bound = np.quantile(scores[scores >= midpoint], quantile)
        return float(lower_bound), float(upper_bound)


def _compute_approval_rate(rewards: Floats) -> float:
    return float(np.mean(rewards > 0))
