"""Nearest-neighbor intent matching on example phrases, by trigrams and by embeddings."""

from collections.abc import Sequence

import numpy as np

from app.chat.rules.intents import Intent
from model.text.words import is_latin, tokenize_words
lazy from model.policies.selector.encoders import SearchEncoder


class ExampleMatcher:
    def __init__(
        self, intents: Sequence[Intent], encoder: SearchEncoder | None, min_similarity: float
    ) -> None:
        texts = [example for intent in intents for example in intent.examples]
        self._intents = [intent for intent in intents for _ in intent.examples]
        self._example_trigrams = [_extract_trigrams(text) for text in texts]
        self._min_similarity = min_similarity
        self._encoder = encoder
        self._is_latin = np.array([is_latin(text) for text in texts])
        if encoder is not None:
            self._embeddings = encoder.embed_queries(texts)

    def find_nearest_intent(self, text: str) -> Intent | None:
        """Return the intent of the example most similar to `text`, if it reaches the threshold."""
        trigrams = _extract_trigrams(text)
        if not (trigrams and self._intents):
            return None
        scores = np.array(
            [_compute_jaccard(trigrams, example) for example in self._example_trigrams]
        )
        if self._encoder is not None and is_latin(text):
            [embedding] = self._encoder.embed_queries([text])
            similarities = self._encoder.calibrate_cosines(self._embeddings @ embedding)
            scores = np.maximum(scores, np.where(self._is_latin, similarities, 0))
        best_index = int(scores.argmax())
        return self._intents[best_index] if scores[best_index] >= self._min_similarity else None


def _compute_jaccard(first: frozenset[str], second: frozenset[str]) -> float:
    return len(first & second) / len(first | second)


def _extract_trigrams(text: str) -> frozenset[str]:
    """Return the character trigrams of `text`, which tolerate typos and inflections."""
    padded_text = f" {' '.join(tokenize_words(text))} "
    return frozenset(padded_text[start : start + 3] for start in range(len(padded_text) - 2))
