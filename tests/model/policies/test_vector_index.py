import numpy as np
import pytest

from model.policies.search import vector_index
from model.policies.search.vector_index import QuantizedDenseIndex


def test_compute_dots_quantized_follows_appends_and_removals(monkeypatch):
    monkeypatch.setattr(vector_index, "QUANTIZED_BLOCK_ROWS", 32)
    vectors = np.random.default_rng(0).normal(size=(150, 384)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    query = vectors[3]
    index = QuantizedDenseIndex()
    for start, end in [(0, 10), (10, 64), (64, 150)]:
        index.append_rows(vectors[start:end])
        assert index.compute_dots(query) == pytest.approx(vectors[:end] @ query, abs=0.002)
    is_kept = np.arange(len(vectors)) % 3 > 0
    index.keep_rows(is_kept)
    assert index.compute_dots(query) == pytest.approx(vectors[is_kept] @ query, abs=0.002)
