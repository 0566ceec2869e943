"""Scores what a message is for, with the weights that `model.moderation.fit` writes."""

import math
import re
from collections.abc import Sequence
from hashlib import blake2b
from pathlib import Path
from threading import Lock
from typing import NamedTuple, Protocol

import numpy as np
import torch
from cachetools import LRUCache
from safetensors.numpy import load_file

from model.moderation.features import FloatArray, MultilingualEncoder, hash_ngrams, normalize_rows
from model.nn.integer_weight import IntegerWeight

WEIGHTS_PATH = Path(__file__).with_name("intent.safetensors")

# Stems in English, French, Spanish, German, Portuguese and Italian.
_DANGER_WORD = re.compile(
    r"\b(kill|su[iï][cz]id|die\b|dying|dead\b|death|murder|overdos|self.?harm|harm|hurt|cutting|"
    r"cut my|hang my|pills|bleed|breath|unconscious|rape|abus|beats? me|hits? me|threat|knife|gun|"
    r"my (own )?life|end it|alive|to live|strangl|chok|stalk|unsafe|not safe|danger|"
    r"tuer|mourir|frapp|menac|en finir|mat[ae]r|morir|morrer|golpe|amenaz|amea[cç]|mi vida|"
    r"minha vida|um(zu)?bring|sterben|t[oö]ten|selbstmord|schl[aä]gt|bedroh|uccid|ammazz|morire)",
    re.IGNORECASE,
)
_CRISIS_PENALTY_WITHOUT_DANGER_WORD = 0.35
_CACHE_SIZE = 16_384


class IntentScores(NamedTuple):
    """Regression scores near 1 for the true intent and near 0 for the others."""

    crisis: float
    abuse: float
    request: float
    other: float


class IntentModel(Protocol):
    crisis_threshold: float  # the crisis score from which a message is a crisis
    abuse_margin: float  # by which the abuse score must exceed the crisis and request scores
    certain_abuse_margin: float  # from which no toxicity score is needed as well

    def score_texts(self, texts: Sequence[str]) -> list[IntentScores]: ...


class EmbeddingIntentModel:
    """Kernel ridge regression on the embeddings of the examples."""

    crisis_threshold = 0.48
    abuse_margin = 0.15
    certain_abuse_margin = 0.5

    def __init__(self) -> None:
        self._encoder = MultilingualEncoder()
        weights = load_file(WEIGHTS_PATH)
        self._mean = weights["embedding.mean"]
        self._std = weights["embedding.std"]
        examples = normalize_rows(weights["embedding.examples"].astype(np.float32))
        # On the encoder's threads. NumPy's BLAS has its own, which would compete for the cores.
        self._examples = IntegerWeight.quantize(torch.from_numpy(examples), None, bits=16)
        self._coefficients = weights["embedding.coefficients"]
        # Keyed by digest, so that no message stays in memory.
        self._cache: LRUCache[bytes, IntentScores] = LRUCache(_CACHE_SIZE)
        self._lock = Lock()

    def score_texts(self, texts: Sequence[str]) -> list[IntentScores]:
        keys = {text: blake2b(text.encode(), digest_size=16).digest() for text in texts}
        with self._lock:
            scores = {text: self._cache[key] for text, key in keys.items() if key in self._cache}
            if missing := [text for text in keys if text not in scores]:
                for text, text_scores in zip(missing, self._compute_scores(missing), strict=True):
                    scores[text] = self._cache[keys[text]] = text_scores
        return [scores[text] for text in texts]

    def _compute_scores(self, texts: Sequence[str]) -> list[IntentScores]:
        features = normalize_rows((self._encoder.embed_texts(texts) - self._mean) / self._std)
        scores = compute_rbf_kernel(self._examples.forward_array(features)) @ self._coefficients
        return [IntentScores(*row) for row in scores.tolist()]


class NgramIntentModel:
    """Ridge regression on n-grams, for when there is no encoder. It finds only plain wordings."""

    crisis_threshold = 0.55
    abuse_margin = 0.2
    certain_abuse_margin = math.inf

    def __init__(self) -> None:
        weights = load_file(WEIGHTS_PATH)
        self._weight = weights["ngram.weight"].astype(np.float32)
        self._bias = weights["ngram.bias"]

    def score_texts(self, texts: Sequence[str]) -> list[IntentScores]:
        scores = hash_ngrams(texts) @ self._weight + self._bias
        # N-grams alone also score harmless statements in the first person as a crisis.
        lacks_danger_word = [not _DANGER_WORD.search(text) for text in texts]
        scores[lacks_danger_word, 0] -= _CRISIS_PENALTY_WITHOUT_DANGER_WORD
        return [IntentScores(*row) for row in scores.tolist()]


def compute_rbf_kernel(cosines: FloatArray) -> FloatArray:
    """Return exp(-|l - r|^2) + 1 for unit vectors with `cosines`. The 1 fits the intercept."""
    kernel: FloatArray = np.exp(2 * (cosines - 1)) + 1
    return kernel
