"""A second reward, for relevance.

The shortest way to satisfy a preference for manner is a stock reply that suits every prompt, and
the KL penalty alone is too weak to prevent it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from model.config import TrainingConfig
from model.policies.episodes import Episode
from model.rewards.relevance import RelevanceScorer, can_score_relevance
from model.training.advantages import (
    AdvantageSample,
    compute_token_advantages,
    interpolate_scores,
    truncate_reply,
)
from model.training.baselines import compute_leave_one_out_baseline
from model.types import Floats, TokenizedExample


def add_relevance_advantages(
    samples: Sequence[AdvantageSample],
    scorer: RelevanceScorer,
    decode_tokens: Callable[[TokenizedExample], list[str]],
    config: TrainingConfig,
) -> list[AdvantageSample]:
    """Return `samples` with credit for the tokens that made a reply relevant, or failed to."""
    indices = [
        index for index, sample in enumerate(samples) if can_score_relevance(sample.episode.request)
    ]
    updated = list(samples)
    if indices:
        episodes = [samples[index].episode for index in indices]
        advantages = _compute_relevance_advantages(episodes, scorer, decode_tokens, config)
        for index, reply_advantages in zip(indices, advantages, strict=True):
            total = samples[index].advantages + config.relevance.weight * reply_advantages
            updated[index] = replace(samples[index], advantages=total)
    return updated


def _compute_relevance_advantages(
    episodes: Sequence[Episode],
    scorer: RelevanceScorer,
    decode_tokens: Callable[[TokenizedExample], list[str]],
    config: TrainingConfig,
) -> list[Floats]:
    scored_lengths = []
    prefixes = []
    for episode in episodes:
        token_count = len(episode.token_ids)
        lengths = [length for length in config.relevance.prefix_lengths if length < token_count]
        scored_lengths.append([*lengths, token_count])
        token_texts = decode_tokens(episode.example)
        prefixes += [truncate_reply(episode, token_texts, length) for length in scored_lengths[-1]]
    scores = iter(scorer.predict(prefixes).tolist())
    prefix_scores = [
        interpolate_scores({0: 0.0} | {length: next(scores) for length in lengths})
        for lengths in scored_lengths
    ]

    # Relevance depends much on the prompt, so replies to the same one are each other's baseline.
    final_scores = np.array([reply_scores[-1] for reply_scores in prefix_scores])
    mean_score = final_scores.mean()
    expected_scores: Floats = mean_score + compute_leave_one_out_baseline(
        episodes, final_scores - mean_score, np.ones(len(episodes)), config.advantages
    )
    advantages, _ = compute_token_advantages(prefix_scores, expected_scores, config.advantages)
    return advantages
