"""Sentence embeddings from a pretrained encoder, with an LRU cache."""

import logging
from collections.abc import Callable, Sequence
from itertools import batched
from threading import Condition, Lock
from typing import Literal

import numpy as np
import torch
from cachetools import LRUCache, cached
from tokenizers import Encoding
from torch import Tensor
from torch.nn.functional import normalize

from model.errors import PromptTooLongError, UnusableModelError
from model.hub import load_json_file, summarize_error
from model.text.encoder_network import TokenBatch, load_encoder_network
from model.text.encoder_tokenizer import EncoderInput
from model.types import Floats

log = logging.getLogger(__name__)

CACHE_SIZE = 32_768  # embeddings

_MAX_TOKENS = 128
_BATCH_SIZE = 16
_MAX_LOADED_ENCODERS = 4
# Pairs are pooled at this fraction of the depth. The last layers are trained to summarize a text,
# and retain less about how its parts relate.
_PAIR_LAYER_FRACTION = 2 / 3

Pooling = Literal["mean", "cls"]


class SentenceEncoder:
    """Runs on the CPU. Thread-safe. `load_encoder` returns a shared instance."""

    def __init__(self, name: str, *, exact: bool = False) -> None:
        # First, since a file that is downloaded later would invalidate the prepared weights.
        self.pooling = load_pooling(name)
        self._network = load_encoder_network(name, exact=exact)
        self._cache: LRUCache[tuple[Pooling, EncoderInput], Floats] = LRUCache(CACHE_SIZE)
        self._lock = Lock()  # guards the cache, and keeps concurrent batches from sharing the cores

    def encode(self, texts: Sequence[str], *, pooling: Pooling = "mean") -> Floats:
        """Return unit vectors for `texts`, [text, dimension].

        Stored retrieval indexes hold mean-pooled vectors, whatever `load_pooling` returns.
        """
        embed = self._embed_cls_tokens if pooling == "cls" else self._embed_texts
        return self._encode_with_cache(texts, pooling, embed)

    def encode_untruncated(self, texts: Sequence[str], *, pooling: Pooling) -> tuple[Floats, int]:
        """Return unit vectors of the whole `texts`, uncached, and their total token count.

        Raises `PromptTooLongError` if a text exceeds the model's maximum length.
        """
        embed = self._embed_cls_tokens if pooling == "cls" else self._embed_texts
        vectors = []
        token_count = 0
        for text in texts:  # one at a time, since a chat's search waits for the lock
            encodings = self._network.tokenize([text], None)
            length = len(encodings[0])
            if length > self._network.max_length:
                raise PromptTooLongError(length, self._network.max_length)
            with self._lock:
                vectors.append(normalize(embed(encodings)).numpy()[0])
            token_count += length
        return np.stack(vectors), token_count

    def encode_pairs(self, pairs: Sequence[tuple[str, str]]) -> Floats:
        """Return unit vectors, [pair, dimension], of each second text conditioned on the first."""
        return self._encode_with_cache(pairs, "mean", self._embed_second_texts)

    def _encode_with_cache(
        self,
        inputs: Sequence[EncoderInput],
        pooling: Pooling,
        embed: Callable[[list[Encoding]], Tensor],
    ) -> Floats:
        with self._lock:
            vectors = {
                key: self._cache[pooling, key] for key in inputs if (pooling, key) in self._cache
            }
        missing = [key for key in dict.fromkeys(inputs) if key not in vectors]
        missing.sort(key=lambda key: len("".join(key)))
        for batch in batched(missing, _BATCH_SIZE, strict=False):
            # Locked per batch, so that a bulk call does not block a request for its whole duration.
            with self._lock:
                embeddings = normalize(embed(self._network.tokenize(batch, _MAX_TOKENS))).numpy()
                for key, embedding in zip(batch, embeddings, strict=True):
                    vectors[key] = self._cache[pooling, key] = embedding.copy()
        return np.stack([vectors[key] for key in inputs])

    def _compute_states(self, encodings: list[Encoding], depth: int) -> Sequence[Tensor]:
        """Return each sequence's hidden states after `depth` layers, [token, dimension]."""
        batch = TokenBatch.from_encodings(encodings)
        [states] = self._network.compute_hidden_states(batch, [depth])
        return torch.split(states, batch.lengths)

    def _embed_texts(self, encodings: list[Encoding]) -> Tensor:
        sequences = self._compute_states(encodings, self._network.layer_count)
        return torch.stack([states.sum(0) for states in sequences])

    def _embed_cls_tokens(self, encodings: list[Encoding]) -> Tensor:
        sequences = self._compute_states(encodings, self._network.layer_count)
        return torch.stack([states[0] for states in sequences])

    def _embed_second_texts(self, encodings: list[Encoding]) -> Tensor:
        depth = round(_PAIR_LAYER_FRACTION * self._network.layer_count)
        sums = []
        for encoding, states in zip(encodings, self._compute_states(encodings, depth), strict=True):
            is_outside_first_text = [sequence_id != 0 for sequence_id in encoding.sequence_ids]
            sums.append(states[torch.tensor(is_outside_first_text)].sum(0))
        return torch.stack(sums)


def load_encoder(name: str, *, exact: bool = False) -> SentenceEncoder:
    """Return the process's shared encoder `name`, or raise `UnusableModelError`.

    `exact` selects 16-bit weights, or float32 for another architecture than BERT.
    """
    try:
        return _load_shared_encoder(name, exact)
    except (OSError, ValueError) as error:
        reason = summarize_error(error)
        raise UnusableModelError(f"Can't load the sentence encoder {name}: {reason}") from error


def load_optional_encoder(name: str) -> SentenceEncoder | None:
    """Return the shared encoder `name`, or None if `name` is "none" or loading fails."""
    if name == "none":
        return None
    try:
        return load_encoder(name)
    except UnusableModelError as error:
        log.warning("%s. Texts are compared by their wording only.", error)
        return None


def load_pooling(name: str) -> Pooling:
    """Return the pooling in the sentence-transformers config of `name`, or "mean" without one."""
    try:
        config = load_json_file(name, "1_Pooling/config.json")
    except OSError:
        return "mean"
    return "cls" if config.get("pooling_mode_cls_token") else "mean"


@cached(LRUCache(_MAX_LOADED_ENCODERS), condition=Condition())
def _load_shared_encoder(name: str, exact: bool) -> SentenceEncoder:
    return SentenceEncoder(name, exact=exact)
