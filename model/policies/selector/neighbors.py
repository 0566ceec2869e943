"""What the labels of the most similar questions say about a query's candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from model.policies.selector.index import Query, SearchIndex
from model.policies.selector.ridge import compute_ridge_weights
from model.types import Floats

NEIGHBOR_COUNT = 32
DUPLICATE_SIMILARITY = 0.85  # from which two questions count as one
SHEET_NOISE = 0.2  # the noise variance of a certain label

_LEXICAL_SHARE = 0.25
_VOTE_SHARPNESS = 14.0
_UNIT_VOTE_SIMILARITY = 0.625
_SHEET_VOTE_WEIGHT = 0.6
_PROXIMITY_SHARPNESS = 5.0
_UNIT_PROXIMITY_SIMILARITY = 0.8
_BLOCK_SIZE = 256  # queries whose neighbors' vectors are in memory


@dataclass(frozen=True, eq=False)
class QuestionVectors:
    dense: Floats  # [question, dimension]
    lexical: Floats  # [question, bucket]: hashed character n-grams

    @classmethod
    def from_texts(cls, texts: Sequence[str], dense: Floats) -> Self:
        return cls(dense, np.stack([_hash_text(text) for text in texts]))

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> QuestionVectors:
        return QuestionVectors(self.dense[rows], self.lexical[rows])

    def __add__(self, other: QuestionVectors) -> QuestionVectors:
        dense = np.concatenate([self.dense, other.dense])
        return QuestionVectors(dense, np.concatenate([self.lexical, other.lexical]))


class Graph(NamedTuple):
    """The weights of each query's neighbors, as [query, node]."""

    votes: csr_array
    ridge: csr_array  # of kernel ridge regression, which discounts what neighbors have in common
    proximity: csr_array  # 1 for a duplicate


class Evidence(NamedTuple):
    """Weighted sums of labels, as [query, candidate + 1]. The last column is "unanswerable"."""

    votes: Floats
    ridge: Floats
    logged_votes: Floats  # [query]: the total of the neighbors that are not the sheet's


def find_nearest_rows(cosines: Floats, count: int = NEIGHBOR_COUNT) -> NDArray[np.intp]:
    """Return the positions of the `count` largest `cosines` along the last axis, unordered."""
    count = min(count, cosines.shape[-1])
    # A view would keep every position alive, which for a graph is quadratic in its nodes.
    return np.argpartition(cosines, -count)[..., -count:].copy()


def build_graph(
    index: SearchIndex,
    nodes: QuestionVectors,
    logged_noise: Floats,
    queries: QuestionVectors | None = None,
) -> Graph:
    """Link each query to its nearest `nodes`: logged questions, then the sheet's.

    `logged_noise` is the noise variance of each logged question's label. Without `queries`, each
    logged question is linked to the other nodes.
    """
    logged_count = len(logged_noise)
    noise = np.pad(logged_noise, (0, len(nodes) - logged_count), constant_values=SHEET_NOISE)
    is_leave_one_out = queries is None
    if queries is None:
        queries = nodes[:logged_count]
    count = min(NEIGHBOR_COUNT, len(nodes) - is_leave_one_out)
    blocks = []
    for start in range(0, len(queries), _BLOCK_SIZE):
        block = queries[start : start + _BLOCK_SIZE]
        cosines = block.dense @ nodes.dense.T
        if is_leave_one_out:
            np.fill_diagonal(cosines[:, start:], -np.inf)
        rows = find_nearest_rows(cosines, count)
        neighbors = nodes[rows]
        columns = QuestionVectors(block.dense[:, None], block.lexical[:, None])
        similarities = _compute_similarities(index, neighbors, columns)[..., 0]
        pairwise_similarities = _compute_similarities(index, neighbors, neighbors)
        ridge = compute_ridge_weights(pairwise_similarities, similarities, noise[rows])
        blocks.append((rows, similarities, ridge))
    rows, similarities, ridge = map(np.concatenate, zip(*blocks, strict=True))
    # Capped, so that one user's near-duplicates can't outvote every other neighbor.
    similarities = np.minimum(similarities, DUPLICATE_SIMILARITY)
    votes = np.exp(_VOTE_SHARPNESS * (similarities - _UNIT_VOTE_SIMILARITY))
    votes[rows >= logged_count] *= _SHEET_VOTE_WEIGHT
    proximity = np.exp(
        _PROXIMITY_SHARPNESS * np.minimum(similarities - _UNIT_PROXIMITY_SIMILARITY, 0)
    )
    offsets = np.arange(0, rows.size + 1, count)
    return Graph(
        *(
            csr_array((weights.ravel(), rows.ravel(), offsets), (len(rows), len(nodes)), copy=True)
            for weights in (votes, ridge, proximity)
        )
    )


def collect_evidence(
    graph: Graph, labels: csr_array, logged_count: int, columns: NDArray[np.intp]
) -> Evidence:
    """Sum the neighbors' `labels`, [node, label], in `columns`, [query, candidate + 1]."""
    rows = np.indices(columns.shape)[0].ravel()
    votes, ridge = (
        np.reshape((weights @ labels)[rows, columns.ravel()], columns.shape)
        for weights in (graph.votes, graph.ridge)
    )
    return Evidence(votes, ridge, graph.votes[:, :logged_count].sum(1))


def get_sheet_questions(
    index: SearchIndex, item_ids: Sequence[str]
) -> tuple[list[str], Floats, NDArray[np.intp]]:
    """Return the answers' questions, their dense vectors, and each one's index in `item_ids`."""
    questions = [index.get_questions(item_id) for item_id in item_ids]
    owners = np.repeat(np.arange(len(item_ids)), [len(group) for group in questions])
    flattened = [question for group in questions for question in group]
    return [q.text for q in flattened], np.array([q.vector for q in flattened]), owners


def _compute_similarities(
    index: SearchIndex, rows: QuestionVectors, columns: QuestionVectors
) -> Floats:
    dense = index.calibrate_cosines(rows.dense @ columns.dense.mT)
    return (1 - _LEXICAL_SHARE) * dense + _LEXICAL_SHARE * (rows.lexical @ columns.lexical.mT)


@lru_cache(4096)
def _hash_text(text: str) -> Floats:
    return Query(text, None).vector
