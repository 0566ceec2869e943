"""Clusters unit vectors by average linkage, in about linear time."""

from collections.abc import Callable, Iterator
from itertools import batched
from math import sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
lazy from scipy.cluster.hierarchy import fcluster, linkage
lazy from scipy.spatial.distance import squareform

from model.types import Floats

Calibrate = Callable[[Floats], Floats]  # maps cosines to the scale of the thresholds below
Indexes = NDArray[np.intp]

_MAX_BLOCK_SIZE = 2000  # vectors; linkage is quadratic within a block
_BRANCH_COUNT = 4
_KMEANS_ITERATIONS = 8
# Each vector is first averaged with its nearest neighbors, which removes much of its wording.
_NEIGHBORS_PER_ROOT = 0.27  # times the square root of the number of vectors: 8 of 900
_MIN_NEIGHBOR_SIMILARITY = 0.5
_MIN_LINKAGE_SIMILARITY = 0.88  # between two clusters' averaged vectors
_MIN_JOIN_SIMILARITY = 0.7  # of a secondary vector to a centroid


def cluster_vectors(
    vectors: Floats, is_primary: NDArray[np.bool_], calibrate: Calibrate
) -> tuple[Indexes, Floats]:
    """Return each vector's cluster, and its cosine with the cluster's centroid.

    The primary vectors are clustered alone. Any other joins the nearest of their clusters, or if
    none is near, is clustered with the others that are left.
    """
    labels = np.full(len(vectors), -1)
    if is_primary.any():
        labels[is_primary] = _cluster_all(vectors[is_primary], calibrate)
        largest = _find_largest_clusters(labels[is_primary])
        centroids = _normalize_rows(_compute_means(vectors[is_primary], labels[is_primary]))[
            largest
        ]
        for batch in batched(np.flatnonzero(~is_primary), _MAX_BLOCK_SIZE, strict=False):
            rows = np.array(batch)
            cosines = vectors[rows] @ centroids.T
            is_near = calibrate(cosines.max(1)) >= _MIN_JOIN_SIMILARITY
            labels[rows] = np.where(is_near, largest[cosines.argmax(1)], -1)
    if (is_left := labels < 0).any():
        labels[is_left] = labels.max() + 1 + _cluster_all(vectors[is_left], calibrate)
    centroids = _normalize_rows(_compute_means(vectors, labels))
    return labels, np.einsum("ij,ij->i", vectors, centroids[labels])


def _cluster_all(vectors: Floats, calibrate: Calibrate) -> Indexes:
    """Return labels from 0, without gaps."""
    neighbor_count = round(_NEIGHBORS_PER_ROOT * sqrt(len(vectors)))
    labels = np.zeros(len(vectors), np.intp)
    smoothed = np.empty_like(vectors)
    cluster_count = 0
    for rows in _split_blocks(vectors, np.arange(len(vectors))):
        smoothed[rows] = _average_neighbors(vectors[rows], max(neighbor_count, 2), calibrate)
        labels[rows] = cluster_count + _link_vectors(smoothed[rows], calibrate)
        cluster_count = int(labels[rows].max()) + 1
    if len(vectors) <= _MAX_BLOCK_SIZE:
        return labels
    # Rejoins clusters that a block boundary cut. Two means' dot product is their average linkage.
    largest = _find_largest_clusters(labels)
    merged = np.arange(cluster_count)
    means = _compute_means(smoothed, labels)[largest]
    merged[largest] = cluster_count + _link_vectors(means, calibrate)
    return np.unique(merged[labels], return_inverse=True)[1]


def _split_blocks(vectors: Floats, rows: Indexes) -> Iterator[Indexes]:
    """Partition `rows` into blocks of similar vectors, by recursive spherical k-means."""
    if len(rows) <= _MAX_BLOCK_SIZE:
        yield rows
        return
    points = vectors[rows]
    centers = points[:: len(rows) // _BRANCH_COUNT][:_BRANCH_COUNT]
    for _ in range(_KMEANS_ITERATIONS):
        labels = (points @ centers.T).argmax(1)
        centers = _normalize_rows(_compute_means(points, labels))
    branches = [rows[labels == label] for label in np.unique(labels)]
    if max(map(len, branches)) > 0.9 * len(rows):  # mostly duplicates, which k-means can't split
        branches = np.array_split(np.concatenate(branches), 2)
    for branch in branches:
        yield from _split_blocks(vectors, branch)


def _average_neighbors(vectors: Floats, neighbor_count: int, calibrate: Calibrate) -> Floats:
    cosines = vectors @ vectors.T
    count = min(neighbor_count + 1, len(vectors))  # includes the vector itself
    nearest = np.argpartition(cosines, -count, axis=1)[:, -count:]
    is_near = calibrate(np.take_along_axis(cosines, nearest, 1)) >= _MIN_NEIGHBOR_SIMILARITY
    sums = np.zeros_like(vectors)
    for rank in range(count):
        sums += vectors[nearest[:, rank]] * is_near[:, rank, None]
    return _normalize_rows(sums)


def _link_vectors(vectors: Floats, calibrate: Calibrate) -> Indexes:
    if len(vectors) == 1:
        return np.zeros(1, np.intp)
    distances = np.maximum(1 - calibrate(squareform(vectors @ vectors.T, checks=False)), 0)
    labels = fcluster(linkage(distances, "average"), 1 - _MIN_LINKAGE_SIMILARITY, "distance")
    return np.asarray(labels - 1, np.intp)


def _normalize_rows(vectors: Floats) -> Floats:
    """A zero row stays zero. scikit-learn has this, but its import would cost the worker 40 MB."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(norms, np.finfo(vectors.dtype).tiny))


def _find_largest_clusters(labels: Indexes) -> Indexes:
    return np.argsort(-np.bincount(labels), kind="stable")[:_MAX_BLOCK_SIZE]


def _compute_means(vectors: Floats, labels: Indexes) -> Floats:
    """Return the mean of each label's vectors, [label, dimension]. It is 0 for an unused label."""
    weights = (1 / np.bincount(labels)[labels]).astype(vectors.dtype)
    return np.asarray(coo_array((weights, (labels, np.arange(len(labels))))) @ vectors)
