"""The logged questions that a trained selector keeps, as vectors with inferred labels."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from model.policies.selector.identifiers import conflicts_with_answer
from model.policies.selector.index import Query, SearchIndex
from model.policies.selector.neighbors import (
    SHEET_NOISE,
    Evidence,
    QuestionVectors,
    build_graph,
    collect_evidence,
    find_nearest_rows,
    get_sheet_questions,
)
from model.types import Floats

_RATING_PRECISION = 2.2  # what one rating adds to the precision of a label, which starts at 1


class Consultation(NamedTuple):
    evidence: Evidence
    rating_counts: Floats  # [candidate]: its ratings on similar questions
    similar_count: float  # of logged questions, each weighted by its proximity
    is_added: NDArray[np.bool_]  # [candidate]: its nearest question was added after training


@dataclass(frozen=True, eq=False)
class Exemplars:
    """The sheet's questions are read from the index, so that an edit applies without a round."""

    encoder_name: str
    item_ids: tuple[str, ...]
    question_keys: frozenset[int]  # `hash_question` of the sheet's questions in training
    vectors: QuestionVectors
    # Each is [question, label]. A label is an index in `item_ids`.
    label_indexes: NDArray[np.int32]
    label_probabilities: Floats
    rating_weights: Floats
    unanswerable_probabilities: Floats  # [question]

    @cached_property
    def _item_indexes(self) -> dict[str, int]:
        return {item_id: index for index, item_id in enumerate(self.item_ids)}

    def consult_neighbors(
        self, index: SearchIndex, query: Query, item_ids: Sequence[str]
    ) -> Consultation | None:
        """Return what the questions nearest to `query` say about `item_ids`, if any exists."""
        texts, sheet_dense, owners = get_sheet_questions(index, item_ids)
        if not texts:
            return None
        sheet_cosines = sheet_dense @ query.vector
        sheet_rows = find_nearest_rows(sheet_cosines)
        sheet = QuestionVectors.from_texts([texts[i] for i in sheet_rows], sheet_dense[sheet_rows])
        rows = find_nearest_rows(self.vectors.dense @ query.vector)
        rows = rows[self._find_applicable_rows(index, query, rows)]
        graph = build_graph(
            index,
            self.vectors[rows] + sheet,
            compute_label_noise(self.rating_weights[rows]),
            QuestionVectors.from_texts([query.text], query.vector[None]),
        )
        item_indexes = [self._item_indexes.get(item_id, -1) for item_id in item_ids]
        matches = self.label_indexes[rows, :, None] == item_indexes  # [row, label, candidate]
        probabilities = (self.label_probabilities[rows, :, None] * matches).sum(1)
        logged_labels = np.column_stack([probabilities, self.unanswerable_probabilities[rows]])
        labels = np.concatenate([logged_labels, np.eye(len(item_ids) + 1)[owners[sheet_rows]]])
        columns = np.arange(len(item_ids) + 1)[None]
        rating_weights = (self.rating_weights[rows, :, None] * matches).sum(1)
        is_added = np.zeros(len(item_ids), np.bool_)
        nearest_rows = {owners[row]: row for row in sheet_cosines.argsort()}  # the last one stays
        for owner, row in nearest_rows.items():
            is_added[owner] = hash_question(item_ids[owner], texts[row]) not in self.question_keys
        proximities = graph.proximity.toarray()[0, : len(rows)]
        return Consultation(
            collect_evidence(graph, csr_array(labels), len(rows), columns),
            proximities @ rating_weights,
            float(proximities.sum()),
            is_added,
        )

    def _find_applicable_rows(
        self, index: SearchIndex, query: Query, rows: NDArray[np.intp]
    ) -> NDArray[np.bool_]:
        """Return False for `rows` whose answer was removed, or has another code than `query`.

        They would vote that `query` is answerable, in favor of whichever candidate remains.
        """
        labels = self.label_indexes[rows]
        excluded_labels = []
        for label in np.unique(labels[labels < len(self.item_ids)]):  # the rest are padding
            item = index.get_item(self.item_ids[label])
            if item is None or conflicts_with_answer(query.identifiers, item):
                excluded_labels.append(label)
        is_excluded = np.isin(labels, excluded_labels)
        return np.asarray((self.label_probabilities[rows] * is_excluded).sum(1) < 0.5)

    def to_tensors(self) -> dict[str, NDArray[Any]]:
        header = json.dumps([self.encoder_name, self.item_ids]).encode()
        return {
            "header": np.frombuffer(header, np.uint8),
            "question_keys": np.array(sorted(self.question_keys), np.uint32),
            "dense": _quantize_vectors(self.vectors.dense),
            "lexical": _quantize_vectors(self.vectors.lexical),
            "label_indexes": self.label_indexes,
            "label_probabilities": self.label_probabilities.astype(np.float16),
            "rating_weights": self.rating_weights.astype(np.float16),
            "unanswerable_probabilities": self.unanswerable_probabilities.astype(np.float16),
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, NDArray[Any]]) -> Self:
        encoder_name, item_ids = json.loads(tensors["header"].tobytes())
        return cls(
            encoder_name,
            tuple(item_ids),
            frozenset(tensors["question_keys"].tolist()),
            QuestionVectors(
                _restore_vectors(tensors["dense"]), _restore_vectors(tensors["lexical"])
            ),
            tensors["label_indexes"],
            tensors["label_probabilities"].astype(np.float32),
            tensors["rating_weights"].astype(np.float32),
            tensors["unanswerable_probabilities"].astype(np.float32),
        )


def hash_question(item_id: str, question: str) -> int:
    return crc32(f"{item_id} {question}".encode(errors="replace"))


def hash_sheet_questions(index: SearchIndex) -> frozenset[int]:
    return frozenset(
        hash_question(answer.id, question)
        for answer in index.list_answers()
        for question in answer.questions or [answer.text]
    )


def compute_label_noise(rating_weights: Floats) -> Floats:
    """Return the noise variance of each question's label, from its [question, label] weights."""
    return np.maximum(1 / (1 + _RATING_PRECISION * rating_weights.sum(1)), SHEET_NOISE)


def _quantize_vectors(vectors: Floats) -> NDArray[np.int8]:
    """Unit vectors need no stored scale."""
    scales = 127 / np.maximum(np.abs(vectors).max(1, keepdims=True), 1e-6)
    return np.asarray(np.rint(vectors * scales), np.int8)


def _restore_vectors(quantized: NDArray[np.int8]) -> Floats:
    vectors = quantized.astype(np.float32)
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1))
