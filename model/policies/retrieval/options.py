"""Retrieval options. Those left as None get a default that depends on the data."""

from dataclasses import dataclass
from typing import Literal

from model.policies.search.types import Similarity

Representation = Literal["words", "ngrams", "tf-idf", "word-vectors", "encoder"]
MatchTarget = Literal["questions", "replies", "both"]

_CONVERSATION_TURNS = 4
_DEFAULT_MIN_SIMILARITIES: dict[Representation, float] = {
    "words": 0.45,
    "ngrams": 0.35,
    "tf-idf": 0.3,
    "word-vectors": 0.7,
    "encoder": 0.33,
}
_CONVERSATION_SCALE = (
    0.6  # a reply is less similar to its history than a paraphrase to its question
)


@dataclass(frozen=True)
class RetrievalOptions:
    representation: Representation = "encoder"
    similarity: Similarity = "cosine"
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    fallback: str = "Sorry, I don't have an answer to that."
    match: MatchTarget | None = None
    history_turns: int | None = None
    closeness: float | None = None
    conversational: bool = False  # detected from the data by build_retrieval_policy

    @property
    def is_latin_only(self) -> bool:
        return self.representation == "encoder" and self.encoder == RetrievalOptions.encoder

    @property
    def match_target(self) -> MatchTarget:
        return self.match or ("replies" if self.conversational else "both")

    @property
    def input_turn_count(self) -> int:
        return self.history_turns or (_CONVERSATION_TURNS if self.conversational else 1)

    @property
    def min_similarity(self) -> float:
        if self.closeness is not None:
            return self.closeness
        scale = _CONVERSATION_SCALE if self.conversational else 1
        return scale * _DEFAULT_MIN_SIMILARITIES[self.representation]
