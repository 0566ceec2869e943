"""What a round has to learn from."""

from dataclasses import dataclass, field

from model.policies.episodes import Episode, GenerationRequest
from model.rewards.feedback import Feedback


@dataclass(frozen=True)
class RatedEpisode:
    rating_id: int
    episode: Episode
    score: float
    rater: str
    weight: float = 1.0  # of its rating
    is_new: bool = True  # the version being built on has not learned from it
    is_toxic: bool | None = None  # None if its reply has yet to be classified

    @property
    def feedback(self) -> Feedback:
        return Feedback(self.episode.exchange, self.score, self.rater, self.weight)


@dataclass(frozen=True)
class ImplicitNegative:
    """A reply that its user did not rate, but answered with frustration or the like."""

    episode: Episode
    rater: str
    weight: float  # against a rating's


@dataclass(frozen=True)
class RoundDataset:
    system_prompt: str  # the one that most of the traffic has
    rated: list[RatedEpisode]  # oldest first
    unrated: list[Episode] = field(default_factory=list)  # written by the version being built on
    corrections: list[Episode] = field(default_factory=list)
    demonstrations: list[Episode] = field(default_factory=list)
    implicit_negatives: list[ImplicitNegative] = field(default_factory=list)

    @property
    def requests(self) -> list[GenerationRequest]:
        """The histories that users have brought, each once, newest first."""
        episodes = [*(row.episode for row in reversed(self.rated)), *self.unrated]
        episodes += (each.episode for each in self.implicit_negatives)
        return list({episode.request.history: episode.request for episode in episodes}.values())
