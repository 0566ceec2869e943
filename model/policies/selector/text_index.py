"""Dense and lexical scores of a query against every row of one text field."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import compress, count
from typing import NamedTuple

import numpy as np

from model.policies.search.vector_index import Indices, Mask, QuantizedDenseIndex, SparseIndex
from model.types import Floats


class RowScores(NamedTuple):
    cosine: Floats  # zero without embeddings
    coverage: Floats  # the IDF-weighted fraction of the query's terms that the row has
    term_counts: Floats
    is_live: Mask


class TextIndex:
    """The terms and embeddings of each item's texts. Not thread-safe.

    Rows are appended, and a removed row is masked until half of the rows are masked. IDF is
    computed per query, so scores do not depend on the order of updates.
    """

    def __init__(self, extract_terms: Callable[[str], set[str]]) -> None:
        self.extract_terms = extract_terms
        self.item_ids: list[str] = []  # by row
        self.rows: dict[str, range] = {}  # by item id
        self._columns = _number_terms([])
        self._terms = SparseIndex()
        self._embeddings = QuantizedDenseIndex()
        self._term_counts = array("f")
        self._is_live = bytearray()
        self._is_first = bytearray()  # of its item's rows
        self._live_count = 0

    def add_rows(self, item_id: str, texts: Sequence[str], embeddings: Floats | None) -> None:
        self.rows[item_id] = range(len(self.item_ids), len(self.item_ids) + len(texts))
        if embeddings is not None:
            self._embeddings.append_rows(embeddings)
        for index, text in enumerate(texts):
            terms = self.extract_terms(text)
            self._terms.append_binary_row(map(self._columns.__getitem__, terms))
            self._term_counts.append(len(terms))
            self._is_live.append(True)
            self._is_first.append(index == 0)
            self.item_ids.append(item_id)
        self._live_count += len(texts)

    def remove_rows(self, item_id: str) -> None:
        for row in self.rows.pop(item_id, ()):
            self._is_live[row] = False
            self._live_count -= 1
        if 2 * self._live_count < len(self.item_ids):
            self._compact_rows()

    def score_rows(self, terms: Iterable[str], embedding: Floats | None) -> RowScores:
        idf = self.compute_idf(terms)
        known_terms = [term for term in idf if term in self._columns]
        weights = np.array([idf[term] for term in known_terms])
        coverage = self._terms.compute_dots(self._get_columns(known_terms), weights)
        coverage /= sum(idf.values()) or 1
        cosine: Floats = np.zeros(len(self.item_ids), np.float32)
        if embedding is not None and self.item_ids:
            cosine = self._embeddings.compute_dots(embedding)
        return RowScores(cosine, coverage, np.array(self._term_counts), self._get_live_mask())

    def compute_idf(self, terms: Iterable[str]) -> dict[str, float]:
        """Return smoothed inverse document frequencies, in sorted order for reproducible sums."""
        frequencies = self._count_rows(sorted(terms))
        idf = np.log((self._live_count + 2) / (np.array(list(frequencies.values())) + 1))
        return dict(zip(frequencies, idf.tolist(), strict=True))

    def has_any_term(self, terms: Iterable[str]) -> bool:
        return any(self._count_rows(terms).values())

    def get_embeddings(self, item_id: str) -> Floats:
        rows = self.rows[item_id]
        return self._embeddings.vectors[rows.start : rows.stop]

    def compute_item_numbers(self) -> Indices:
        """Return, for each live row, the position of its item in `rows`."""
        return np.cumsum(np.array(self._is_first, np.bool_)[self._get_live_mask()]) - 1

    def _count_rows(self, terms: Iterable[str]) -> dict[str, int]:
        """Return the number of live rows that have each of `terms`."""
        counts = dict.fromkeys(terms, 0)
        known_terms = [term for term in counts if term in self._columns]
        known_counts = self._terms.count_rows(self._get_columns(known_terms), self._get_live_mask())
        return counts | dict(zip(known_terms, known_counts.tolist(), strict=True))

    def _get_columns(self, terms: Iterable[str]) -> Indices:
        return np.array([self._columns[term] for term in terms], np.intp)

    def _get_live_mask(self) -> Mask:
        return np.array(self._is_live, np.bool_)

    def _compact_rows(self) -> None:
        is_live = self._get_live_mask()
        new_rows = [0, *np.cumsum(is_live).tolist()]
        self._columns = _number_terms(compress(self._columns, self._terms.keep_rows(is_live)))
        self._embeddings.keep_rows(is_live)
        self.rows = {
            item_id: range(new_rows[rows.start], new_rows[rows.stop])
            for item_id, rows in self.rows.items()
        }
        self.item_ids = list(compress(self.item_ids, is_live))
        self._term_counts = array("f", compress(self._term_counts, is_live))
        self._is_first = bytearray(compress(self._is_first, is_live))
        self._is_live = bytearray([True]) * self._live_count


def _number_terms(terms: Iterable[str]) -> defaultdict[str, int]:
    """Return the position of each of `terms`. A lookup of a new term assigns it the next one."""
    columns = {term: column for column, term in enumerate(terms)}
    return defaultdict(count(len(columns)).__next__, columns)
