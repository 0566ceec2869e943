"""The adapter's input features for a message and for a reply.

No feature depends on the other replies, so a trained adapter stays valid after they are edited.
"""

from collections.abc import Sequence
from math import sqrt

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction import FeatureHasher

from model.text.words import normalize_text, tokenize_words
from model.types import Floats

_EMBEDDING_SIZE = 384
_HASHED_SIZE = 1024
MESSAGE_SIZE = _EMBEDDING_SIZE + _HASHED_SIZE
REPLY_SIZE = 4096

_MAX_REPLY_CHARACTERS = 1000
_LENGTH_THRESHOLDS = (3, 5, 8, 12, 20, 40)  # words
_IDENTITY_HASHES = 4  # several, so that two replies don't collide on all of them

# The optimizer's step size is fixed, so these weights set each feature group's learning rate.
_MESSAGE_GAIN = 30.0
_BIAS_WEIGHT = 0.5
_MESSAGE_SYMBOL_WEIGHT = 0.3
_MESSAGE_WORD_WEIGHT = 0.7
_REPLY_SYMBOL_WEIGHT = 1.0
_REPLY_LENGTH_WEIGHT = 0.5
_REPLY_WORD_WEIGHT = 1.0
_IDENTITY_WEIGHT = 1.0

_hash_message = FeatureHasher(_HASHED_SIZE, dtype=np.float32).transform
_hash_replies = FeatureHasher(REPLY_SIZE, dtype=np.float32).transform


def extract_message_features(text: str, embedding: Floats | None) -> Floats:
    """Return the (MESSAGE_SIZE,) features of `text`, given its sentence `embedding` or None."""
    named_features = {
        "constant": _BIAS_WEIGHT,
        **{
            f"last {symbol}": _MESSAGE_SYMBOL_WEIGHT
            for symbol in _get_symbols(normalize_text(text)[-1:])
        },
        **_get_word_features(text, _MESSAGE_WORD_WEIGHT),
    }
    dense = np.zeros(_EMBEDDING_SIZE, np.float32)
    if embedding is not None:
        dense[: len(embedding)] = embedding[:_EMBEDDING_SIZE]
    return _MESSAGE_GAIN * np.concatenate([dense, _hash_message([named_features]).toarray()[0]])


def extract_reply_features(texts: Sequence[str]) -> csr_array:
    return csr_array(_hash_replies(map(_get_named_features, texts)))


def _get_named_features(reply: str) -> dict[str, float]:
    text = normalize_text(reply[:_MAX_REPLY_CHARACTERS])
    length = len(tokenize_words(text))
    return {
        **{f"mark {symbol}": _REPLY_SYMBOL_WEIGHT for symbol in _get_symbols(text)},
        **{
            f"length {min_length}": _REPLY_LENGTH_WEIGHT
            for min_length in _LENGTH_THRESHOLDS
            if length >= min_length
        },
        **_get_word_features(text, _REPLY_WORD_WEIGHT),
        **{
            f"{n} {reply}": _IDENTITY_WEIGHT / sqrt(_IDENTITY_HASHES)
            for n in range(_IDENTITY_HASHES)
        },
    }


def _get_word_features(text: str, norm: float) -> dict[str, float]:
    unique_words = sorted(set(tokenize_words(text)))
    return {f"word {word}": norm / sqrt(len(unique_words)) for word in unique_words}


def _get_symbols(text: str) -> list[str]:
    return sorted(char for char in set(text) if not char.isalnum() and not char.isspace())
