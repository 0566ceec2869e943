"""Ratings, as the reward model, the trainer and the gate receive them."""

from dataclasses import dataclass, replace

import numpy as np

from model.types import Exchange, Floats
lazy from model.policies.episodes import Episode


@dataclass(frozen=True)
class Feedback:
    """The text of an exchange with its rating."""

    exchange: Exchange
    score: float  # from -1 to 1
    rater: str
    weight: float = 1.0  # the replies of a rated conversation split one rating
    passage_confidence: float = 1.0  # the selector's probability that its passage is right
    is_replacement: bool = False  # the reply is the excerpt, since the generation failed its check


@dataclass(frozen=True)
class RatedEpisode:
    """An episode with its rating."""

    rating_id: int
    episode: Episode
    score: float  # from -1 to 1
    rater: str
    weight: float = 1.0  # the replies of a rated conversation split one rating
    is_new: bool = True  # the parent version was not trained on it
    is_toxic: bool | None = None  # None if the reply has not been classified
    passage_confidence: float = 1.0  # the selector's probability that its passage is right
    is_passage_trusted: bool = True  # the selector chose it, and no client or import supplied it
    replacement: str | None = None  # what the rater saw, if the episode failed the fact check

    @property
    def feedback(self) -> Feedback:
        """The text that the rater saw, with their score."""
        exchange = replace(self.episode.exchange, reply=self.replacement or self.episode.text)
        is_replacement = self.replacement is not None
        return Feedback(
            exchange, self.score, self.rater, self.weight, self.passage_confidence, is_replacement
        )


def normalize_log_odds(log_odds: Floats) -> Floats:
    """Return the tanh of the z-scores of `log_odds`. Probabilities would saturate at 0 or 1."""
    std = max(float(log_odds.std()), 1)  # differences under 1 nat are not amplified
    return np.asarray(np.tanh((log_odds - log_odds.mean()) / std))
