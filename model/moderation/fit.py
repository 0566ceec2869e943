"""Fits both intent models to the model-written examples, and prints leave-one-out results.

python -m model.moderation.fit
"""

from pathlib import Path

import numpy as np
from safetensors.numpy import save

from model.moderation.features import FloatArray, MultilingualEncoder, hash_ngrams, normalize_rows
from model.moderation.intent import (
    WEIGHTS_PATH,
    EmbeddingIntentModel,
    IntentScores,
    compute_rbf_kernel,
)

_EXAMPLES_DIRECTORY = Path(__file__).with_name("examples")
_EMBEDDING_L2_PENALTY = 0.1
_NGRAM_L2_PENALTY = 0.3


def read_examples() -> dict[str, str]:
    """Return the intent of each example text."""
    return {
        text: intent
        for intent in IntentScores._fields
        for text in (_EXAMPLES_DIRECTORY / f"{intent}.txt").read_text("utf-8").splitlines()
    }


def fit_kernel_ridge(
    kernel: FloatArray, targets: FloatArray, l2_penalty: float
) -> tuple[FloatArray, FloatArray]:
    """Return the dual coefficients, and each example's leave-one-out prediction."""
    inverse = np.linalg.inv(kernel + l2_penalty * np.eye(len(kernel)))
    coefficients = inverse @ targets
    loo_scores = targets - coefficients / inverse.diagonal()[:, None]
    return coefficients.astype(np.float32), loo_scores.astype(np.float32)


def print_crisis_rates(name: str, is_flagged: np.ndarray, intents: np.ndarray) -> None:
    rates = (f"{key} {is_flagged[intents == key].mean():.1%}" for key in IntentScores._fields)
    print(f"{name}, leave-one-out, classified as a crisis: {', '.join(rates)}")


def main() -> None:
    examples = read_examples()
    texts = list(examples)
    intents = np.array(list(examples.values()))
    targets = (intents[:, None] == np.array(IntentScores._fields)).astype(np.float32)

    embeddings = MultilingualEncoder().embed_texts(texts)
    mean = embeddings.mean(0)
    std = embeddings.std(0)
    standardized = (embeddings - mean) / std
    quantized = np.rint(127 * standardized / np.abs(standardized).max(1, keepdims=True))
    features = normalize_rows(quantized)
    kernel = compute_rbf_kernel(features @ features.T)
    coefficients, loo_scores = fit_kernel_ridge(kernel, targets, _EMBEDDING_L2_PENALTY)
    is_flagged = loo_scores[:, 0] >= EmbeddingIntentModel.crisis_threshold
    print_crisis_rates("Embeddings", is_flagged, intents)

    ngrams = hash_ngrams(texts)
    kernel = ngrams @ ngrams.T + 1
    ngram_coefficients, _ = fit_kernel_ridge(kernel, targets, _NGRAM_L2_PENALTY)

    weights = {
        "embedding.mean": mean,
        "embedding.std": std,
        "embedding.examples": quantized.astype(np.int8),
        "embedding.coefficients": coefficients,
        "ngram.weight": (ngrams.T @ ngram_coefficients).astype(np.float16),
        "ngram.bias": ngram_coefficients.sum(0),
    }
    WEIGHTS_PATH.write_bytes(save(weights))  # `save_file` would make it private to its owner


if __name__ == "__main__":
    main()
