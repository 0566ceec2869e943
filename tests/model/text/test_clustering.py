import numpy as np
import pytest
from sklearn.preprocessing import normalize

from model.text.clustering import cluster_vectors


def create_vectors(classes, noise=0.05):
    rng = np.random.default_rng(0)
    points = np.eye(32)[classes] + noise * rng.standard_normal((len(classes), 32))
    return normalize(points).astype(np.float32)


def assert_same_partition(labels, classes):
    assert len(set(zip(labels, classes, strict=True))) == len(set(labels)) == len(set(classes))


@pytest.mark.parametrize("count", [1, 2, 60])
@pytest.mark.parametrize("primary_class_count", [0, 2, 5])
def test_cluster_vectors_recovers_classes(count, primary_class_count):
    classes = np.arange(count) % 5
    is_primary = (classes < primary_class_count) & (np.arange(count) < 30)
    labels, centralities = cluster_vectors(create_vectors(classes), is_primary, np.asarray)
    assert_same_partition(labels, classes)
    assert centralities.min() > 0.9


@pytest.mark.parametrize("noise", [0, 0.05])
def test_cluster_vectors_rejoins_cluster_larger_than_block(monkeypatch, noise):
    monkeypatch.setattr("model.text.clustering._MAX_BLOCK_SIZE", 50)
    classes = np.array([0] * 300 + [1, 2, 3] * 20)
    is_primary = np.ones(len(classes), bool)
    labels, _ = cluster_vectors(create_vectors(classes, noise), is_primary, np.asarray)
    assert_same_partition(labels, classes)


def test_cluster_vectors_accepts_zero_vectors():
    labels, centralities = cluster_vectors(np.zeros((3, 4), "f4"), np.ones(3, bool), np.asarray)
    assert len(labels) == 3
    assert np.isfinite(centralities).all()
