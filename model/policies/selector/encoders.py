"""Gives each sentence encoder its prefixes, and maps its cosines to one scale."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np

from model.policies.selector.types import Item
from model.text.encoder import Pooling, load_optional_encoder
from model.text.words import is_latin, tokenize_words
from model.types import Floats

ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_LANGUAGE_SAMPLE_SIZE = 2000
_MIN_FOREIGN_FRACTION = 0.2
# Function words that are frequent in one group of languages and rare in the other.
_ENGLISH_WORDS = frozenset(
    re.findall(r"\w+", "the and of to is are you your my what how can with for it that this have")
)
_FOREIGN_WORDS = frozenset(
    re.findall(
        r"\w+",
        "der das und ist ich sie wie ein eine nicht wir kann mit zu sind gibt le les des est je "
        "vous une pour que el los las es una por para como cómo qué não uma os em di che il è sono "
        "het een ik van hoe och är att jag og er jeg jak się nie czy bir ve için yang dan của và",
    )
)
# Pairs of paraphrases. Texts of different pairs are unrelated.
_CALIBRATION_PAIRS = (
    ("When are you open?", "What are your opening hours?"),
    ("I forgot my password", "How can I reset my login?"),
    ("How much does delivery cost?", "What do you charge for shipping?"),
    ("Can I get my money back?", "I would like a refund"),
    ("My dog is ill", "Where can I find a vet for my puppy?"),
    ("Is there somewhere to leave the car?", "Do you have parking?"),
    ("The app crashes at startup", "Your application won't launch"),
    ("Do you have vegetarian dishes?", "Is there anything on the menu without meat?"),
    ("Will it rain tomorrow?", "What is the weather forecast?"),
    ("How do I end my subscription?", "I want to cancel my membership"),
    ("Who won the football match?", "What was the score of the game?"),
    ("Are you hiring?", "How do I apply for a job?"),
)


class Calibration(NamedTuple):
    """An encoder's mean cosines on `_CALIBRATION_PAIRS`."""

    unrelated: float
    paraphrase: float


# Measured in advance, so that the default encoders embed nothing but the query.
_CALIBRATIONS = {
    ENGLISH_ENCODER: Calibration(0.102, 0.605),
    MULTILINGUAL_ENCODER: Calibration(0.080, 0.607),
    "intfloat/e5-small-v2": Calibration(0.799, 0.891),
}


class TextEncoder(Protocol):
    def encode(self, texts: Sequence[str], *, pooling: Pooling) -> Floats: ...


class SearchEncoder:
    def __init__(self, name: str, encoder: TextEncoder, pooling: Pooling = "mean") -> None:
        self.name = name
        self._encode = partial(encoder.encode, pooling=pooling)
        is_e5 = re.search(r"\be5\b", name.lower()) is not None
        self._query_prefix = "query: " if is_e5 else ""
        self._passage_prefix = "passage: " if is_e5 else ""

    def embed_queries(self, queries: Sequence[str]) -> Floats:
        return self._encode([self._query_prefix + query for query in queries])

    def embed_items(self, items: Sequence[Item]) -> list[Floats]:
        """Return for each item [row, dimension]: a row for its text, then one per question."""
        if not items:
            return []
        texts = []
        for item in items:
            texts.append(self._passage_prefix + item.titled_text)
            texts += [self._query_prefix + question for question in item.questions]
        ends = np.cumsum([1 + len(item.questions) for item in items])
        return np.split(self._encode(texts), ends[:-1])

    def compute_similarities(self, query: str, texts: Sequence[str]) -> Floats:
        """Return the calibrated similarity of `query` to each of `texts`, which are questions."""
        embeddings = self.embed_queries([query, *texts])
        return self.calibrate_cosines(embeddings[1:] @ embeddings[0])

    def calibrate_cosines(self, cosines: Floats) -> Floats:
        """Map `cosines` to `ENGLISH_ENCODER`'s scale, piecewise linearly. 1 stays 1."""
        reference = _CALIBRATIONS[ENGLISH_ENCODER]
        if self.calibration == reference:
            return cosines
        return np.asarray(np.interp(cosines, [*self.calibration, 1], [*reference, 1]))

    @cached_property
    def calibration(self) -> Calibration:
        return _CALIBRATIONS.get(self.name) or self.measure_calibration()

    def measure_calibration(self) -> Calibration:
        first, second = map(self.embed_queries, zip(*_CALIBRATION_PAIRS, strict=True))
        cosines = first @ second.T
        is_paraphrase = np.eye(len(cosines), dtype=bool)
        unrelated = float(cosines[~is_paraphrase].mean())
        return Calibration(unrelated, max(float(cosines[is_paraphrase].mean()), unrelated))


def load_search_encoder(name: str) -> SearchEncoder | None:
    """Return the encoder `name`, or None if `name` is "none" or loading fails."""
    encoder = load_optional_encoder(name)
    return SearchEncoder(name, encoder, encoder.pooling) if encoder else None


def choose_encoder_name(texts: Iterable[str]) -> str:
    """Return the multilingual encoder if a fifth of the first `texts` are not in English."""
    votes = [_count_language_evidence(text) for text in islice(texts, _LANGUAGE_SAMPLE_SIZE)]
    foreign_count = sum(vote < 0 for vote in votes)
    is_multilingual = foreign_count > _MIN_FOREIGN_FRACTION * np.count_nonzero(votes)
    return MULTILINGUAL_ENCODER if is_multilingual else ENGLISH_ENCODER


def _count_language_evidence(text: str) -> int:
    """Return a positive count for English, a negative one for another language, 0 if unknown."""
    if any(map(str.isalpha, text)) and not is_latin(text):
        return -1
    words = tokenize_words(text)
    english_count = sum(word in _ENGLISH_WORDS for word in words)
    return english_count - sum(word in _FOREIGN_WORDS or not word.isascii() for word in words)
