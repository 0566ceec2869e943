"""The values that pass between the search index, the selector, the log and training."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

ItemKind = Literal["answer", "passage"]


@dataclass(frozen=True, slots=True)
class Item:
    id: str  # stable across edits: an answer's learned weights are keyed by it
    kind: ItemKind
    text: str  # Markdown, for a passage
    title: str = ""  # a passage's heading path
    questions: tuple[str, ...] = ()  # an answer's questions

    @property
    def titled_text(self) -> str:
        return f"{self.title}\n{self.text}" if self.title else self.text


@dataclass(frozen=True)
class Candidate:
    item_id: str
    kind: ItemKind
    text: str  # the approved answer, or an excerpt of the passage
    features: dict[str, float]
    score: float = 0.0  # the estimated probability that it is correct
    probability: float = 0.0  # the probability with which it could be chosen


@dataclass(frozen=True)
class LoggedCandidate:
    item_id: str
    kind: ItemKind
    features: dict[str, float]
    probability: float


@dataclass(frozen=True)
class Decision:
    """What the trainer needs of a selection. `query` is user text, and is erased with the reply."""

    query: str
    candidates: tuple[LoggedCandidate, ...]
    fallback_probability: float
    choice_index: int | None  # None is the fallback
    is_explored: bool = False  # the choice at temperature 0 would have been another

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        candidates = tuple(LoggedCandidate(**candidate) for candidate in data["candidates"])
        fields: dict[str, Any] = data | {"candidates": candidates}
        return cls(**fields)


@dataclass(frozen=True)
class Selection:
    query: str  # the last user message, with the subject appended if it is a follow-up
    candidates: tuple[Candidate, ...]  # the best first
    fallback_probability: float
    choice: Candidate | None  # None is the fallback
    is_explored: bool = False

    @property
    def confidence(self) -> float:
        """The chosen candidate's score. For the fallback, the best rejected candidate's."""
        if self.choice:
            return self.choice.score
        return self.candidates[0].score if self.candidates else 0.0

    def to_decision(self) -> Decision:
        """Training searches the answers again, so only those that could be chosen are logged."""
        logged = [c for c in self.candidates if c.kind == "passage" or c.probability > 0]
        return Decision(
            self.query,
            tuple(LoggedCandidate(c.item_id, c.kind, c.features, c.probability) for c in logged),
            self.fallback_probability,
            logged.index(self.choice) if self.choice else None,
            self.is_explored,
        )


@dataclass(frozen=True)
class SelectorRating:
    decision: Decision
    score: float  # from -1 to 1
    rater: str | None  # None counts as a rater with no other rating
    is_new: bool = True  # the parent version was not trained on it


@dataclass(frozen=True)
class ImportedRating:
    question: str
    answer_text: str
    score: float
    rater: str | None = None
    is_new: bool = True
