"""A cross-encoder that scores how well a text answers a query."""

import logging
from collections.abc import Sequence
from threading import Lock
from typing import Protocol

import numpy as np
from cachetools import LRUCache

from model.hub import summarize_error
from model.text.encoder_network import TokenBatch, load_encoder_network
from model.types import Floats

log = logging.getLogger(__name__)

DEFAULT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

_MAX_TOKENS = 128
_CACHE_SIZE = 4096


class TextScorer(Protocol):
    def score_texts(self, query: str, texts: Sequence[str]) -> Floats: ...


class Reranker:
    """A sequence classifier. Runs on the CPU. Thread-safe."""

    def __init__(self, name: str, *, exact: bool = False) -> None:
        self._network = load_encoder_network(name, "classifier", exact=exact)
        self._cache: LRUCache[tuple[str, str], float] = LRUCache(_CACHE_SIZE)
        self._lock = Lock()

    def score_texts(self, query: str, texts: Sequence[str]) -> Floats:
        """Return a relevance logit for each of `texts`."""
        with self._lock:
            scores = {text: self._cache.get((query, text)) for text in texts}
            if missing := [text for text, score in scores.items() if score is None]:
                pairs = [(query, text) for text in missing]
                batch = TokenBatch.from_encodings(self._network.tokenize(pairs, _MAX_TOKENS))
                logits = self._network.compute_logits(batch)[:, -1].tolist()
                for text, logit in zip(missing, logits, strict=True):
                    scores[text] = self._cache[query, text] = logit
        return np.array([scores[text] for text in texts])


def load_reranker(name: str = DEFAULT_RERANKER) -> Reranker | None:
    """Return the reranker `name`, or None if `name` is "none" or loading fails."""
    if name == "none":
        return None
    try:
        return Reranker(name)
    except (OSError, ValueError) as error:
        log.warning("Can't load the reranker %s: %s.", name, summarize_error(error))
        return None
