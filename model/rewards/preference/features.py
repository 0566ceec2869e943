"""Extracts the inputs of the tree ensemble and of the Gaussian process from exchanges."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from model.rewards.grounding import AnswerLocator
from model.rewards.preference.binary_features import (
    extract_binary_features,
    extract_grounding_features,
)
from model.text.encoder import SentenceEncoder
from model.text.ngrams import compute_ngram_overlap
from model.text.words import tokenize_words
from model.types import Exchange, Floats

_CACHE_SIZE = 8192  # exchanges
_MAX_CONTEXT_MESSAGES = 8

# Maps a group's name to its features, [exchanges, dimensions].
FeatureGroups = dict[str, Floats]


class FeatureExtractor:
    """Extracts features behind a cache, since every round refits on mostly the same exchanges."""

    def __init__(self, encoder: SentenceEncoder | None, answer_locator: AnswerLocator) -> None:
        self._encoder = encoder
        self.answer_locator = answer_locator
        self._extract_cached_features = lru_cache(_CACHE_SIZE)(self._extract_text_features)

    def extract_names(self, exchange: Exchange) -> tuple[str, ...]:
        """Return the names of the binary features of `exchange`. The reply is not encoded."""
        names = extract_binary_features(exchange)
        scores = self.answer_locator.score_exchange(exchange)
        return names + extract_grounding_features(scores) if scores else names

    def extract_features(
        self, exchanges: Sequence[Exchange]
    ) -> tuple[list[tuple[str, ...]], FeatureGroups]:
        """Return the names of each exchange's binary features, and the dense feature groups."""
        names, numeric_features = zip(*map(self._extract_cached_features, exchanges), strict=True)
        groups: FeatureGroups = {"numeric": np.array(numeric_features)}
        if self._encoder:
            embeddings, similarities = _embed_exchanges(self._encoder, exchanges)
            groups = embeddings | {"numeric": np.hstack([groups["numeric"], similarities])}
        return list(names), groups

    def _extract_text_features(self, exchange: Exchange) -> tuple[tuple[str, ...], list[float]]:
        reply_words = tokenize_words(exchange.reply)
        prompt_words = tokenize_words(exchange.prompt)
        log_lengths = np.log1p([len(reply_words), len(prompt_words), len(exchange.earlier_replies)])
        overlap = compute_ngram_overlap(reply_words, prompt_words, 1)
        return self.extract_names(exchange), [*log_lengths, overlap]


def _embed_exchanges(
    encoder: SentenceEncoder, exchanges: Sequence[Exchange]
) -> tuple[FeatureGroups, Floats]:
    """Return the embedding groups, and cosine similarities with the history, [exchanges, 5]."""
    histories = []
    for exchange in exchanges:
        texts = [message.content for message in exchange.history if message.role != "system"]
        histories.append(texts[-_MAX_CONTEXT_MESSAGES:] or [""])
    replies = encoder.encode([exchange.reply for exchange in exchanges])
    prompts = encoder.encode([exchange.prompt for exchange in exchanges])
    all_messages = encoder.encode([*texts for texts in histories])
    history_embeddings = np.split(all_messages, np.cumsum(list(map(len, histories)))[:-1])

    contexts = []
    similarities = []
    for reply, prompt, messages in zip(replies, prompts, history_embeddings, strict=True):
        context = messages.mean(0) / np.linalg.norm(messages.mean(0))
        earlier = messages[:-1] if len(messages) > 1 else np.zeros_like(messages)
        previous = earlier[-1]
        contexts.append(context)
        similarities.append(
            [
                reply @ prompt,
                reply @ context,
                reply @ previous,
                prompt @ previous,
                (earlier @ reply).max(),
            ]
        )
    pairs = encoder.encode_pairs([(exchange.prompt, exchange.reply) for exchange in exchanges])
    embeddings = {"reply": replies, "prompt": prompts, "context": np.array(contexts), "pair": pairs}
    return embeddings, np.array(similarities)
