"""Infers each question's answer from its own ratings and from similar questions' answers."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, vstack

from model.policies.selector.exemplars import Exemplars, compute_label_noise, hash_sheet_questions
from model.policies.selector.identifiers import conflicts_with_answer
from model.policies.selector.index import SearchIndex
from model.policies.selector.neighbors import (
    Evidence,
    QuestionVectors,
    build_graph,
    collect_evidence,
    get_sheet_questions,
)
from model.training.online.selector_data import Example
from model.types import Floats

_STORED_LABEL_COUNT = 6  # per question


class LabelGraph:
    """The graph of `examples` and the questions of their candidates.

    `rating_weights` is [example, candidate], and each `posterior` [example, candidate + 1].
    """

    def __init__(
        self, examples: Sequence[Example], rating_weights: Floats, index: SearchIndex
    ) -> None:
        self._index = index
        self._queries = [example.query for example in examples]
        self._rating_weights = rating_weights
        self._item_ids = sorted({c.item_id for example in examples for c in example.candidates})
        item_columns = {item_id: column for column, item_id in enumerate(self._item_ids)}
        # The items' columns are followed by one for padding and one for "unanswerable".
        self._columns = np.full((len(examples), rating_weights.shape[1] + 1), len(item_columns))
        self._columns[:, -1] += 1
        for row, example in enumerate(examples):
            self._columns[row, : len(example.candidates)] = [
                item_columns[candidate.item_id] for candidate in example.candidates
            ]
        texts, sheet_dense, owners = get_sheet_questions(index, self._item_ids)
        self._sheet_labels = csr_array(
            (np.ones(len(owners)), (np.arange(len(owners)), owners)),
            shape=(len(owners), len(item_columns) + 2),
        )
        self._vectors = QuestionVectors.from_texts(
            [query.text for query in self._queries],
            np.stack([query.vector for query in self._queries]),
        )
        nodes = self._vectors + QuestionVectors.from_texts(texts, sheet_dense)
        self._graph = build_graph(index, nodes, compute_label_noise(rating_weights))

    def cut_conflicting_edges(self, posterior: Floats) -> None:
        """Unlink each example from neighbors whose answer has another code, number or name.

        Their remaining labels would all vote for whichever other candidate they share with it.
        """
        best_columns = self._columns[np.arange(len(posterior)), posterior[:, :-1].argmax(1)]
        votes, ridge, _ = self._graph
        rows, neighbors = votes.tocoo().coords
        edges = np.flatnonzero(neighbors < len(posterior))
        columns = best_columns[neighbors[edges]]
        # An answer that conflicts with a query is never among its candidates.
        is_absent = (self._columns[rows[edges]] != columns[:, None]).all(1)
        for edge, column in zip(edges[is_absent], columns[is_absent], strict=True):
            item = self._index.get_item(self._item_ids[column])
            if item and conflicts_with_answer(self._queries[rows[edge]].identifiers, item):
                votes.data[edge] = ridge.data[edge] = 0

    def collect_evidence(self, posterior: Floats) -> Evidence:
        """Return each example's evidence from its neighbors, but not from its own label."""
        rows = np.indices(self._columns.shape)[0]
        logged_labels = csr_array(
            (posterior.ravel(), (rows.ravel(), self._columns.ravel())),
            shape=(len(posterior), self._sheet_labels.shape[1]),
        )
        labels = vstack([logged_labels, self._sheet_labels], format="csr")
        return collect_evidence(self._graph, labels, len(posterior), self._columns)

    def build_exemplars(self, posterior: Floats) -> Exemplars:
        """Keep each question's rated and most probable candidates."""
        priorities = posterior[:, :-1] + self._rating_weights
        selected = np.argsort(-priorities)[:, :_STORED_LABEL_COUNT]
        return Exemplars(
            self._index.encoder_name,
            tuple(self._item_ids),
            hash_sheet_questions(self._index),
            self._vectors,
            np.take_along_axis(self._columns, selected, 1).astype(np.int32),
            np.take_along_axis(posterior, selected, 1),
            np.take_along_axis(self._rating_weights, selected, 1),
            posterior[:, -1],
        )
