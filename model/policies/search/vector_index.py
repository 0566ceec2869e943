"""Dot products of a query with every row of a dense or sparse matrix. Not thread-safe."""

from array import array
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from model.nn.integer_weight import IntegerWeight
from model.types import Floats

QUANTIZED_BLOCK_ROWS = 4096

type Mask = NDArray[np.bool_]
type Indices = NDArray[np.integer]


class DenseIndex:
    def __init__(self, vectors: Floats | None = None) -> None:
        """`vectors` are the initial rows, in float32."""
        self._buffer = np.zeros((0, 0), np.float32) if vectors is None else vectors
        self._row_count = len(self._buffer)

    @property
    def vectors(self) -> Floats:
        return self._buffer[: self._row_count]

    def append_rows(self, vectors: Floats) -> None:
        row_count = self._row_count + len(vectors)
        if row_count > len(self._buffer):
            buffer = np.zeros((2 * row_count, vectors.shape[1]), np.float32)
            if self._row_count:
                buffer[: self._row_count] = self.vectors
            self._buffer = buffer
        self._buffer[self._row_count : row_count] = vectors
        self._row_count = row_count

    def keep_rows(self, mask: Mask) -> None:
        if self._row_count:
            self._buffer = self.vectors[mask]
            self._row_count = len(self._buffer)

    def compute_dots(self, query: Floats) -> Floats:
        # On PyTorch's thread pool, as the encoders are. NumPy's would compete with it for cores.
        return (torch.from_numpy(self.vectors) @ torch.tensor(query, dtype=torch.float32)).numpy()


class QuantizedDenseIndex(DenseIndex):
    """Scans an int8 copy of each full block of rows, since a scan is bound by memory bandwidth.

    The dot products of unit vectors in those blocks are within about 0.002.
    """

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[IntegerWeight] = []

    def keep_rows(self, mask: Mask) -> None:
        super().keep_rows(mask)
        self._blocks = []

    def compute_dots(self, query: Floats) -> Floats:
        vectors = torch.from_numpy(self.vectors)
        start = len(self._blocks) * QUANTIZED_BLOCK_ROWS
        while (end := start + QUANTIZED_BLOCK_ROWS) <= len(vectors):
            self._blocks.append(IntegerWeight.quantize(vectors[start:end], None))
            start = end
        row = np.array([query], np.float32)
        dots = [block.forward_array(row)[0] for block in self._blocks]
        return np.concatenate([*dots, (vectors[start:] @ torch.from_numpy(row[0])).numpy()])


class SparseIndex:
    """An inverted index. Appended rows are inverted in bulk, by the next read."""

    def __init__(self, vectors: csr_array | None = None) -> None:
        """`vectors` are the initial rows."""
        # [column, row]
        self._postings = (
            csr_array((0, 0), dtype=np.float32) if vectors is None else vectors.T.tocsr()
        )
        self._pending_columns = array("i")
        self._pending_offsets = array("i", [0])

    def append_binary_row(self, columns: Iterable[int]) -> None:
        """Append a row that is 1 in the distinct `columns`, which may extend the matrix."""
        self._pending_columns.extend(columns)
        self._pending_offsets.append(len(self._pending_columns))

    def keep_rows(self, mask: Mask) -> Mask:
        """Also drop the columns that become empty, and return the mask of the others."""
        postings = self.invert_rows()[:, mask]
        is_used: Mask = np.diff(postings.indptr) > 0
        self._postings = postings[is_used]
        return is_used

    def compute_dots(self, columns: Indices, values: Floats) -> Floats:
        """The query has `values` in `columns`, and is 0 elsewhere."""
        return np.asarray(self.invert_rows()[columns].T @ values)

    def count_rows(self, columns: Indices, mask: Mask) -> Indices:
        """Return, for each of `columns`, the number of rows in `mask` that are nonzero in it."""
        postings = self.invert_rows()
        starts, ends = postings.indptr[columns], postings.indptr[columns + 1]
        if mask.all():
            return np.asarray(ends - starts)
        spans = zip(starts, ends, strict=True)
        return np.array([mask[postings.indices[start:end]].sum() for start, end in spans], int)

    def invert_rows(self) -> csr_array:
        """Merge the appended rows into the postings, and return those."""
        if row_count := len(self._pending_offsets) - 1:
            columns = np.array(self._pending_columns)
            column_count = max(self._postings.shape[0], int(columns.max(initial=-1)) + 1)
            layout = np.ones(len(columns), np.float32), columns, np.array(self._pending_offsets)
            new_postings = csr_array(layout, shape=(row_count, column_count)).T.tocsr()
            self._postings.resize(column_count, self._postings.shape[1])
            self._postings = hstack([self._postings, new_postings], format="csr")
            del self._pending_columns[:], self._pending_offsets[1:]
        return self._postings
