"""Converts texts to vectors, in each representation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import TfidfTransformer

from model.errors import UnusableModelError
from model.policies.retrieval.options import RetrievalOptions
from model.text.encoder import load_encoder
from model.text.ngrams import get_ngram_strings
from model.text.word_vectors import train_word_vectors
from model.text.words import is_latin, tokenize_words
from model.types import Floats

Arrays = Mapping[str, NDArray[Any]]
type Matrix = Floats | csr_array  # a row for each text
History = Sequence[str]  # turns, the oldest first

_TURN_DECAY = 0.7  # multiplies a turn's weight once per later turn
_WORD_VECTOR_SIZE = 100
# With hashing, unlike a vocabulary, an out-of-vocabulary word still lowers the similarity.
_HASHER = FeatureHasher(1 << 20, input_type="string", dtype=np.float32, alternate_sign=False)


@dataclass(frozen=True)
class TextVectorizer:
    options: RetrievalOptions
    fitted: Arrays

    @classmethod
    def fit(cls, options: RetrievalOptions, texts: Sequence[str]) -> Self:
        if options.is_latin_only and not is_latin(" ".join(texts[:: len(texts) // 200 + 1])):
            options = replace(options, representation="tf-idf")
        if options.representation == "tf-idf":
            counts = _HASHER.transform(map(tokenize_words, texts))
            return cls(options, {"idf": TfidfTransformer().fit(counts).idf_})
        if options.representation == "word-vectors":
            return cls(options, _fit_word_vectors(texts))
        return cls(options, {})

    def embed_texts(self, texts: Sequence[str], *, exact: bool = True) -> Matrix:
        """Return one vector per text. Vectors that are computed once and stored need no `exact`."""
        representation = self.options.representation
        if representation == "encoder":
            vectors = load_encoder(self.options.encoder, exact=exact).encode(texts)
            if self.options.is_latin_only:  # a zero vector matches nothing
                vectors[[not is_latin(text) for text in texts]] = 0
            return vectors
        tokenize = _get_words_and_bigrams if representation == "ngrams" else tokenize_words
        counts = csr_array(_HASHER.transform(map(tokenize, texts)))
        if representation == "tf-idf":
            counts.data = (1 + np.log(counts.data)) * self.fitted["idf"][counts.indices]
        if representation == "word-vectors":
            sums = counts[:, self.fitted["buckets"]] @ self.fitted["word_vectors"]
            return sums / counts.sum(1).clip(1)[:, None]
        return counts

    def embed_histories(
        self, histories: Sequence[History], *, exact: bool = True
    ) -> tuple[Matrix, Matrix]:
        """Return each history's recency-weighted sum of turn vectors, and its last turn vector."""
        turns = [*history for history in histories]
        weights = [
            _TURN_DECAY ** (len(history) - 1 - index) if turn.strip() else 0.0
            for history in histories
            for index, turn in enumerate(history)
        ]
        starts = np.cumsum([0, *map(len, histories)])
        weight_matrix = csr_array((np.array(weights, np.float32), np.arange(len(turns)), starts))
        vectors = self.embed_texts(turns, exact=exact)
        return weight_matrix @ vectors, vectors[starts[1:] - 1]


def _get_words_and_bigrams(text: str) -> list[str]:
    tokens = tokenize_words(text)
    return tokens + get_ngram_strings(tokens, 2)


def _fit_word_vectors(texts: Sequence[str]) -> Arrays:
    sentences = list(map(tokenize_words, texts))
    if not any(sentences):
        raise UnusableModelError("The data holds no word to make vectors of.")
    vectors_by_word = train_word_vectors(sentences, _WORD_VECTOR_SIZE, "skip-gram")
    buckets = _HASHER.transform([word] for word in vectors_by_word).indices
    vectors = np.stack(list(vectors_by_word.values()))
    # Remove the mean and the top component, or all averaged vectors would be similar.
    counts = _HASHER.transform(sentences).sum(0).A1[buckets]
    vectors -= np.average(vectors, 0, counts)
    top_component = np.linalg.svd(vectors, full_matrices=False).Vh[:1]  # encodes word frequency
    return {"buckets": buckets, "word_vectors": vectors - vectors @ top_component.T @ top_component}
