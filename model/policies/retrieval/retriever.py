"""A retrieval version's stored keys, and their search. An item scores as its best key."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save
from scipy.sparse import csr_array, issparse, vstack
from sklearn.utils.extmath import row_norms

from model.policies.retrieval.options import RetrievalOptions
from model.policies.retrieval.reply_projection import apply_reply_projection
from model.policies.retrieval.vectorizer import History, Matrix, TextVectorizer
from model.policies.search.ranking import SIMILARITIES, rank_items
from model.policies.search.types import Similarity
from model.policies.search.vector_index import DenseIndex, SparseIndex
from model.types import Floats

ProgressCallback = Callable[[str, float], None]  # the stage, and the fraction of it that is done

_INDEXING_BATCH_SIZE = 1024


def ignore_progress(stage: str, fraction: float) -> None:
    """A `ProgressCallback` that does nothing."""


@dataclass(frozen=True, eq=False)
class Retriever:
    vectorizer: TextVectorizer
    keys: Matrix
    items: NDArray[np.int64]  # the item of each key
    digests: NDArray[np.uint8]  # of each key's text
    reply_projection: Floats | None = None

    @classmethod
    def build_index(
        cls,
        vectorizer: TextVectorizer,
        keys: Iterable[tuple[History, int]],
        previous: Retriever | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> Self:
        """Return an index of `keys`, reusing the embeddings of `previous`."""
        histories, items = zip(*dict.fromkeys(keys), strict=True)
        digests = [
            blake2b(ascii(history).encode(), digest_size=12).digest() for history in histories
        ]
        cached_vectors = previous._get_reusable_vectors(vectorizer.options) if previous else {}
        new_indices = [
            index for index, digest in enumerate(digests) if digest not in cached_vectors
        ]
        batches = []
        for start in range(0, len(new_indices), _INDEXING_BATCH_SIZE):
            batch = [
                histories[index] for index in new_indices[start : start + _INDEXING_BATCH_SIZE]
            ]
            batches.append(vectorizer.embed_histories(batch, exact=False)[0])
            progress("Indexing", (start + len(batch)) / len(new_indices))
        if batches and issparse(batches[0]):
            vectors = vstack(batches)
        else:
            rows = (row for batch in batches for row in batch)
            cached_vectors |= {
                digests[index]: row for index, row in zip(new_indices, rows, strict=True)
            }
            float16_vectors = np.stack(
                [cached_vectors[digest] for digest in digests], dtype=np.float16
            )
            vectors = float16_vectors.astype(np.float32)
        return cls(
            vectorizer, vectors, np.array(items), np.array(list(map(bytearray, digests)), "u1")
        )

    @classmethod
    def from_bytes(cls, data: bytes, options: RetrievalOptions) -> Self:
        arrays = load(data)
        items = arrays.pop("items")
        digests = arrays.pop("digests")
        keys = arrays.pop("keys").astype(np.float32)
        projection = arrays.pop("reply_map", None)
        if "shape" in arrays:
            layout = (keys, arrays.pop("indices"), arrays.pop("indptr"))
            keys = csr_array(layout, shape=tuple(arrays.pop("shape")))
        return cls(TextVectorizer(options, arrays), keys, items, digests, projection)

    def to_bytes(self) -> bytes:
        keys = self.keys
        if isinstance(keys, np.ndarray):
            arrays: dict[str, NDArray[Any]] = {"keys": keys.astype(np.float16)}
        else:
            arrays = {"keys": keys.data, "indices": keys.indices, "indptr": keys.indptr}
            arrays["shape"] = np.array(keys.shape)
        if self.reply_projection is not None:
            arrays["reply_map"] = self.reply_projection
        return save(
            {**arrays, **self.vectorizer.fitted, "items": self.items, "digests": self.digests}
        )

    def embed_queries(self, histories: Sequence[History]) -> Matrix:
        history_vectors, last_vectors = self.vectorizer.embed_histories(histories)
        return (
            history_vectors
            if self.reply_projection is None
            else apply_reply_projection(self.reply_projection, history_vectors, last_vectors)
        )

    def find_nearest(self, history: History, count: int) -> dict[int, float]:
        """Return up to `count` items above `min_similarity` to `history`, best score first.

        For every `similarity`, the threshold is a cosine, and the scores are shifted so that the
        best one equals the highest cosine.
        """
        options = self.vectorizer.options
        similarities = self.score_keys(history, {"cosine", options.similarity})
        rows = np.flatnonzero(similarities["cosine"] > options.min_similarity)
        if not len(rows):
            return {}
        scores = similarities[options.similarity][rows]
        shifted_scores = scores + similarities["cosine"].max() - scores.max()
        return rank_items(shifted_scores, self.items[rows], count)

    def score_keys(
        self, history: History, similarities: Iterable[Similarity]
    ) -> dict[Similarity, Floats]:
        """Return each of `similarities` between `history` and every key."""
        query = self.embed_queries([history])
        if isinstance(self._index, DenseIndex):
            dots = self._index.compute_dots(query[0])
        else:
            sparse_query = csr_array(query)
            dots = self._index.compute_dots(sparse_query.indices, sparse_query.data)
        terms = dots, row_norms(query, squared=True), self._squared_key_norms
        return {name: SIMILARITIES[name](*terms) for name in similarities}

    @cached_property
    def _index(self) -> DenseIndex | SparseIndex:
        return (
            DenseIndex(self.keys) if isinstance(self.keys, np.ndarray) else SparseIndex(self.keys)
        )

    @cached_property
    def _squared_key_norms(self) -> Floats:
        return np.asarray(row_norms(self.keys, squared=True))

    def _get_reusable_vectors(self, options: RetrievalOptions) -> dict[bytes, Floats]:
        """Return encoder vectors by digest. Other representations are cheap or corpus-dependent."""
        index_options = self.vectorizer.options
        both_use_encoder = index_options.representation == options.representation == "encoder"
        if not both_use_encoder or index_options.encoder != options.encoder:
            return {}
        return dict(zip(map(bytes, self.digests), self.keys, strict=True))
