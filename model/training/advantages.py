"""The advantage computation. A token's weight w_t is its advantage times an importance ratio.

A rating scores a whole reply, and most tokens had no part in it. The reward model can also score
each prefix, and credit belongs where that score changes. This is generalized advantage estimation
(GAE, Schulman et al. 2016), with the prefix scores, calibrated on the batch, in place of a critic.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
lazy from scipy.signal import lfilter

from model.config import AdvantageConfig
from model.loss import LossInput
from model.policies.episodes import Episode
from model.training.baselines import Baseline
from model.types import Exchange, Floats, TokenizedExample


@dataclass(frozen=True)
class AdvantageSample:
    """An episode with its per-token advantages."""

    episode: Episode
    advantages: Floats  # [tokens]
    # [tokens], multiplies the KL coefficient. It is high where tokens hardly affect the reward.
    kl_scale: Floats
    weight: float = 1.0
    reward: float = 0.0  # before the baseline; only reported

    def to_loss_input(self, kl_coef: float, max_importance_ratio: float) -> LossInput:
        """Return the sample's loss term, with importance ratios clipped at the given maximum."""
        return LossInput(
            self.episode.example,
            partial(self._compute_token_weights, max_importance_ratio),
            self.episode.temperature,
            torch.from_numpy(kl_coef * self.weight * self.kl_scale),
        )

    def compute_importance_ratios(self, logprobs: Tensor) -> Tensor:
        """Return current over logged probability, [tokens]; 1 if no log-probs were logged."""
        if self.episode.logprobs is None:
            return torch.ones_like(logprobs)
        return (logprobs - logprobs.new_tensor(self.episode.logprobs)).exp()

    def _compute_token_weights(self, max_importance_ratio: float, logprobs: Tensor) -> Tensor:
        # Clipped per token, as in CISPO. That is biased, but a sequence-level ratio is too noisy.
        ratios = self.compute_importance_ratios(logprobs).clamp(max=max_importance_ratio)
        return logprobs.new_tensor(self.weight * self.advantages) * ratios


def compute_advantages(
    episodes: Sequence[Episode],
    rewards: Floats,
    weights: Floats,
    baseline: Baseline,
    config: AdvantageConfig,
    prefix_scores: Sequence[Floats] | None = None,
) -> list[AdvantageSample]:
    """Return each episode with advantages that are normalized by the rewards' standard deviation.

    `rewards` and `weights` are [batch]. The part of a reward that `prefix_scores` explain goes to
    the tokens that changed them, and the residual goes to every token.
    """
    reward_std = np.sqrt(np.cov(rewards, aweights=weights, ddof=0))
    token_advantages: list[Floats] = [np.zeros(len(episode.token_ids)) for episode in episodes]
    relative_variances = token_advantages
    slope = explained_fraction = 0.0
    residuals = rewards
    if prefix_scores:
        final_scores = np.array([scores[-1] for scores in prefix_scores])
        (variance, covariance), _ = np.cov(final_scores, rewards, aweights=weights, ddof=0)
        slope = max(covariance, 0) / (variance + 1e-3)
        explained_fraction = slope * covariance / (reward_std**2 + 1e-6)
        expected_scores = baseline(episodes, final_scores, weights, config)
        token_advantages, relative_variances = compute_token_advantages(
            prefix_scores, expected_scores, config
        )
        residuals = rewards - slope * final_scores
    residual_advantages = residuals - baseline(episodes, residuals, weights, config)

    samples = []
    for index, episode in enumerate(episodes):
        advantages = slope * token_advantages[index] + residual_advantages[index]
        total_variances = 1 + explained_fraction * (relative_variances[index] - 1)
        sample = AdvantageSample(
            episode,
            advantages=advantages / max(reward_std, config.min_reward_std),
            kl_scale=1 / np.maximum(total_variances, config.min_relative_variance),
            weight=float(weights[index]),
            reward=float(rewards[index]),
        )
        samples.append(sample)
    return samples


def compute_discounted_sums(values: Floats, discount: float) -> Floats:
    """Return `sums[t] = values[t] + discount * sums[t + 1]`, along the first axis."""
    return np.array(lfilter([1], [1, -discount], values[::-1], axis=0)[::-1])


def compute_gae(values: Floats, reward: float, gae_lambda: float) -> Floats:
    """Return advantages, [tokens], from the value before each token and the final `reward`."""
    td_errors = np.diff(values, append=reward)
    return compute_discounted_sums(td_errors, gae_lambda)


def score_prefixes(
    episodes: Sequence[Episode],
    decode_tokens: Callable[[TokenizedExample], list[str]],
    score_function: Callable[[list[Exchange]], Floats],
    config: AdvantageConfig,
) -> list[Floats]:
    """Return, for each episode, the score of every prefix from the empty one on: [tokens + 1].

    `score_function` is called on a coarse grid, which is bisected wherever the score changes. The
    other prefixes are interpolated. `decode_tokens` returns the text that each token adds.
    """
    token_texts = [decode_tokens(episode.example) for episode in episodes]

    pending: list[tuple[int, int]] = []  # episode index and prefix length
    interval_count = config.prefix_interval_count
    for index, episode in enumerate(episodes):
        lengths = len(episode.token_ids) * np.arange(interval_count + 1) // interval_count
        pending += [(index, length) for length in np.unique(lengths).tolist()]

    scores_by_length: list[dict[int, float]] = [{} for _ in episodes]
    while pending:
        prefixes = [
            truncate_reply(episodes[index], token_texts[index], length) for index, length in pending
        ]
        for (index, length), score in zip(pending, score_function(prefixes), strict=True):
            scores_by_length[index][length] = score
        pending = [
            (index, (start + end) // 2)
            for index, scores in enumerate(scores_by_length)
            for start, end in pairwise(sorted(scores))
            if end - start > 1
            and abs(scores[end] - scores[start]) > config.prefix_bisection_threshold
        ]
    return [interpolate_scores(scores) for scores in scores_by_length]


def truncate_reply(episode: Episode, token_texts: Sequence[str], length: int) -> Exchange:
    """Return the exchange of `episode` with only the first `length` tokens of its reply."""
    if length == len(episode.token_ids):
        return episode.exchange
    return replace(episode.exchange, reply="".join(token_texts[:length]), finished=False)


def interpolate_scores(scores_by_length: dict[int, float]) -> Floats:
    """Return a score for every prefix length up to the largest in `scores_by_length`."""
    lengths = sorted(scores_by_length)
    scores = [scores_by_length[length] for length in lengths]
    return np.interp(np.arange(lengths[-1] + 1), lengths, scores)


def compute_token_advantages(
    prefix_scores: Sequence[Floats], expected_scores: Floats, config: AdvantageConfig
) -> tuple[list[Floats], list[Floats]]:
    """Return each reply's GAE advantages and their predicted relative variance, both [tokens].

    `prefix_scores` are [tokens + 1] each, and `expected_scores`, [batch], is the baseline of the
    final scores. The relative variance has a mean of about 1 over the batch.
    """
    knot_count = config.value_knot_count
    positions = np.linspace(0, knot_count - 1, max(map(len, prefix_scores)))
    lengths = [len(scores) - 1 for scores in prefix_scores]

    def build_features(scores: Floats, expected_score: float) -> Floats:
        # How well a prefix's score predicts the final one depends on the prefix's length.
        knot_distances = abs(positions[: len(scores) - 1, None] - np.arange(knot_count))
        basis = np.clip(1 - knot_distances, 0, 1)  # [tokens, knots]
        return np.hstack([basis, basis * scores[:-1, None], basis * expected_score])

    features = np.vstack(list(map(build_features, prefix_scores, expected_scores, strict=True)))
    gram = features.T @ features + config.value_ridge_penalty * np.eye(features.shape[1])

    def fit_ridge_regression(targets: Floats) -> list[Floats]:
        predictions = features @ np.linalg.solve(gram, features.T @ targets)  # [sum(lengths)]
        return np.split(predictions, np.cumsum(lengths)[:-1])

    returns = np.array([scores[-1] for scores in prefix_scores]) - expected_scores
    values = fit_ridge_regression(np.repeat(returns, lengths))
    advantages = [
        compute_gae(reply_values, reply_return, config.gae_lambda)
        for reply_values, reply_return in zip(values, returns, strict=True)
    ]
    squares = np.square(np.concatenate(advantages)) + 1e-6
    deviations = fit_ridge_regression(squares / squares.mean() - 1)
    return advantages, [(1 + deviation).clip(0) for deviation in deviations]


def sample_by_priority(
    samples: Sequence[AdvantageSample],
    count: int,
    rng: np.random.Generator,
    config: AdvantageConfig,
) -> list[AdvantageSample]:
    """Return up to `count` of `samples`, highest priority first, with inverse-probability weights.

    Priority is the weight times the advantage norm. A training pass costs three times as much as
    generating the reply, and most replies have small advantages.
    """
    norms = np.array([np.linalg.norm(sample.advantages) for sample in samples])
    weights = np.array([sample.weight for sample in samples])
    priorities = weights * (norms + config.priority_floor * norms.mean() + 1e-9)
    order = np.argsort(-priorities)
    probabilities = _compute_inclusion_probabilities(priorities[order], count)
    # Systematic sampling: one uniform offset gives exactly `count` samples.
    is_selected = np.diff(np.floor(probabilities.cumsum() + rng.random()), prepend=0) > 0
    scale = min(1, count / weights.sum())
    return [
        replace(samples[index], weight=samples[index].weight * scale / probability)
        for index, probability in zip(order[is_selected], probabilities[is_selected], strict=True)
    ]


def _compute_inclusion_probabilities(priorities: Floats, count: int) -> Floats:
    """Return probabilities that sum to `count`: proportional to descending `priorities`, or 1."""
    probabilities = np.ones(len(priorities))
    if len(priorities) <= count:
        return probabilities
    for certain_count in range(count):
        remaining = priorities[certain_count:]
        probabilities[certain_count:] = remaining * (count - certain_count) / remaining.sum()
        if probabilities[certain_count] <= 1:
            break
        probabilities[certain_count] = 1
    return probabilities
