"""Kernel ridge regression on similarities. It discounts what the examples have in common."""

import numpy as np

from model.types import Floats

_KERNEL_SHARPNESS = 2.0


def compute_ridge_weights(
    pairwise_similarities: Floats, query_similarities: Floats, noise: Floats | float
) -> Floats:
    """Return the weight of each example's label in the query's prediction, [..., example].

    `pairwise_similarities` is [..., example, example]. `noise` is each label's noise variance.
    """
    gram = _compute_kernel(pairwise_similarities)
    gram += np.expand_dims(noise, -1) * np.eye(gram.shape[-1])
    return np.linalg.solve(gram, _compute_kernel(query_similarities)[..., None])[..., 0]


def _compute_kernel(similarities: Floats) -> Floats:
    return np.exp(_KERNEL_SHARPNESS * (similarities - 1))
