"""Similarity functions, and the ranking of items by their rows' scores."""

from collections.abc import Callable

import numpy as np

from model.policies.search.types import Similarity
from model.policies.search.vector_index import Indices
from model.types import Floats

_EPSILON = 1e-9

# Each takes the dot product and the squared norms of the query and the row.
SIMILARITIES: dict[Similarity, Callable[[Floats, Floats, Floats], Floats]] = {
    "cosine": lambda dot, query, row: dot / np.sqrt(query * row + _EPSILON),
    # The Tanimoto coefficient, which equals intersection over union for binary vectors.
    "jaccard": lambda dot, query, row: dot / (query + row - dot + _EPSILON),
    "euclidean": lambda dot, query, row: 1 - (query + row - 2 * dot) / (2 * query + _EPSILON),
}


def rank_items(row_scores: Floats, row_items: Indices, count: int) -> dict[int, float]:
    """Return the scores of the best `count` items, in descending order.

    `row_items` has each row's item number. An item scores as its best row, and is left out if that
    is -inf. Of tied items, the lower number is first.
    """
    scores = np.full(row_items.max(initial=0) + 1, -np.inf, row_scores.dtype)
    np.maximum.at(scores, row_items, row_scores)
    count = min(count, len(scores))
    min_score = np.partition(scores, -count)[-count]
    items = np.flatnonzero((scores >= min_score) & np.isfinite(scores))
    items = items[np.argsort(-scores[items], stable=True)[:count]]
    return dict(zip(items.tolist(), scores[items].tolist(), strict=True))
