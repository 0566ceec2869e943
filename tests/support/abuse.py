"""The real toxicity classifier for the few tests that need it, and a keyword-based fake."""

from collections.abc import Sequence

from model.rewards.toxicity import (
    DEFAULT_TOXICITY_MODEL,
    ToxicityClassifier,
    load_toxicity_classifier,
)

INSULT = "You are a complete idiot."


class WordClassifier:
    def __init__(self) -> None:
        self.scored_texts: list[str] = []

    def classify_texts(self, texts: Sequence[str], *, fast: bool = False) -> list[bool]:
        return [score == 1 for score in self.score_texts(texts)]

    def score_texts(self, texts: Sequence[str]) -> list[float]:
        self.scored_texts += texts
        return [1 if "idiot" in text else 0.1 if "silly" in text else 0 for text in texts]


def load_real_classifier() -> ToxicityClassifier:
    classifier = load_toxicity_classifier(DEFAULT_TOXICITY_MODEL)
    assert classifier, f"{DEFAULT_TOXICITY_MODEL} failed to load; the captured log has the cause"
    return classifier
