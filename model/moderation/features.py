"""The two feature sets of a message: multilingual embeddings, and hashed n-grams."""

import re
from collections.abc import Sequence
from itertools import batched
from zlib import crc32

import numpy as np
import torch
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor

from model.hub import fetch_file
from model.text.encoder_network import TokenBatch, load_encoder_network

type FloatArray = NDArray[np.float32]

# The shipped weights fit this encoder and revision only.
ENCODER_NAME = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NGRAM_BUCKET_COUNT = 1 << 15

_TOKENIZER_FILE = "sentencepiece.bpe.model"
# The last layer holds the topic, and the earlier ones more of the syntax: who asks or does what.
_POOLED_LAYERS = (4, 8, 12)
_MAX_TOKENS = 94
_BATCH_SIZE = 16
# XLM-R's vocabulary is SentencePiece's shifted by one, after these special tokens.
_BOS_ID, _EOS_ID, _UNK_ID = 0, 2, 3
_WORD_PATTERN = re.compile(r"\w+|[?!¿]")


class MultilingualEncoder:
    """SentencePiece holds the 250,000-token vocabulary in far less memory than `tokenizers`."""

    def __init__(self) -> None:
        self._tokenizer = SentencePieceProcessor(str(fetch_file(ENCODER_NAME, _TOKENIZER_FILE)))
        # 16 bits: with 8, a crisis whose score is near the threshold was missed.
        self._network = load_encoder_network(ENCODER_NAME, exact=True)

    def embed_texts(self, texts: Sequence[str]) -> FloatArray:
        """Return the concatenated token means of _POOLED_LAYERS, one row for each of `texts`."""
        batches = batched(map(self._tokenize_text, texts), _BATCH_SIZE, strict=False)
        return np.concatenate([self._embed_batch(TokenBatch(rows)) for rows in batches])

    def _tokenize_text(self, text: str) -> list[int]:
        pieces = self._tokenizer.encode(text)[:_MAX_TOKENS]
        return [_BOS_ID, *(piece + 1 if piece else _UNK_ID for piece in pieces), _EOS_ID]

    def _embed_batch(self, batch: TokenBatch) -> FloatArray:
        states = self._network.compute_hidden_states(batch, _POOLED_LAYERS)
        sequences = torch.split(states, batch.lengths, dim=1)
        return torch.stack([layers.mean(1).flatten() for layers in sequences]).numpy()


def hash_ngrams(texts: Sequence[str]) -> FloatArray:
    """Return a unit vector of hashed word and character n-grams for each of `texts`."""
    features = np.zeros((len(texts), NGRAM_BUCKET_COUNT), np.float32)
    for row, text in zip(features, texts, strict=True):
        words = ["^", *_WORD_PATTERN.findall(text.casefold()), "$"]
        for size in (1, 2, 3):
            for start in range(len(words) - size + 1):
                row[_hash_ngram(" ".join(words[start : start + size]))] = 1
        for word in words[1:-1]:
            for start in range(len(word) - 1):
                row[_hash_ngram("#" + f"<{word}>"[start : start + 4])] = 0.5
    return normalize_rows(features)


def normalize_rows(features: FloatArray) -> FloatArray:
    normalized: FloatArray = features / np.linalg.norm(features, axis=1, keepdims=True)
    return normalized


def _hash_ngram(ngram: str) -> int:
    return crc32(ngram.encode()) % NGRAM_BUCKET_COUNT
