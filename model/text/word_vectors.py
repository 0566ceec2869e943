"""Trains word2vec vectors with negative sampling (Mikolov et al. 2013)."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import embedding, softplus

from model.types import Floats

VectorMethod = Literal["cbow", "skip-gram"]

_TARGET_TRAINING_TOKENS = 5_000_000
_MIN_EPOCHS = 3
_MAX_EPOCHS = 50
_MAX_WINDOW = 5  # words on each side
_SUBSAMPLING_THRESHOLD = 1e-3  # the frequency above which a word is randomly skipped
_NOISE_EXPONENT = 0.75
_NEGATIVE_COUNT = 5  # per pair
# A batch shares its noise words, so that their scores are one matrix product.
_SHARED_NOISE_COUNT = 64
_BATCH_SIZE = 1024
_LEARNING_RATE = 0.05


def train_word_vectors(
    sentences: Sequence[Sequence[str]], vector_size: int, method: VectorMethod
) -> dict[str, Floats]:
    """Return a vector of `vector_size` values for each word in `sentences`. Deterministic."""
    counts = Counter(word for sentence in sentences for word in sentence)
    if not counts:
        return {}
    word_ids = {word: word_id for word_id, word in enumerate(counts)}
    tokens = torch.tensor([word_ids[word] for sentence in sentences for word in sentence])
    sentence_ids = torch.repeat_interleave(torch.tensor(list(map(len, sentences))))
    frequencies = torch.tensor(list(counts.values())) / len(tokens)
    ratios = _SUBSAMPLING_THRESHOLD / frequencies
    keep_probabilities = (ratios.sqrt() + ratios)[tokens]
    noise_weights = frequencies**_NOISE_EXPONENT

    generator = torch.Generator().manual_seed(0)
    shape = (len(counts), vector_size)
    inputs = ((torch.rand(shape, generator=generator) - 0.5) / vector_size).requires_grad_()
    outputs = torch.zeros(shape, requires_grad=True)
    optimizer = torch.optim.Adagrad([inputs, outputs], lr=_LEARNING_RATE)
    for _ in range(min(max(_TARGET_TRAINING_TOKENS // len(tokens), _MIN_EPOCHS), _MAX_EPOCHS)):
        is_kept = torch.rand(len(tokens), generator=generator) < keep_probabilities
        for window in _iterate_windows(tokens[is_kept], sentence_ids[is_kept], generator):
            noise = noise_weights.multinomial(_SHARED_NOISE_COUNT, True, generator=generator)
            optimizer.zero_grad()
            # PyTorch warns unless the checks are explicitly turned on or off.
            with torch.enable_grad(), torch.sparse.check_sparse_tensor_invariants(False):
                _compute_loss(inputs, outputs, *window, noise, method).backward()
                optimizer.step()
    return dict(zip(counts, inputs.detach().numpy(), strict=True))


def _iterate_windows(
    tokens: Tensor, sentence_ids: Tensor, generator: torch.Generator
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield shuffled batches of center words, their contexts, and each context's center index."""
    offsets = torch.tensor([i for i in range(-_MAX_WINDOW, _MAX_WINDOW + 1) if i])
    for centers in torch.randperm(len(tokens), generator=generator).split(_BATCH_SIZE):
        widths = torch.randint(1, _MAX_WINDOW + 1, (len(centers), 1), generator=generator)
        positions = centers[:, None] + offsets
        clamped = positions.clamp(0, len(tokens) - 1)
        is_context = (offsets.abs() <= widths) & (positions == clamped)
        is_context &= sentence_ids[clamped] == sentence_ids[centers, None]
        if is_context.any():
            yield tokens[centers], tokens[clamped[is_context]], is_context.nonzero()[:, 0]


def _compute_loss(
    inputs: Tensor,
    outputs: Tensor,
    centers: Tensor,
    contexts: Tensor,
    center_indexes: Tensor,
    noise: Tensor,
    method: VectorMethod,
) -> Tensor:
    """Skip-gram predicts each context word from the center, and CBOW the center from their mean."""
    context_counts = center_indexes.bincount(minlength=len(centers))
    if method == "skip-gram":
        hidden = embedding(centers, inputs, sparse=True)
        pair_counts = context_counts
        scores = (hidden[center_indexes] * embedding(contexts, outputs, sparse=True)).sum(1)
    else:
        sums = torch.zeros(len(centers), inputs.shape[1])
        sums = sums.index_add(0, center_indexes, embedding(contexts, inputs, sparse=True))
        hidden = sums / context_counts.clamp(min=1)[:, None]
        pair_counts = context_counts.clamp(max=1)
        scores = (hidden * embedding(centers, outputs, sparse=True)).sum(1)
    noise_losses = softplus(hidden @ embedding(noise, outputs, sparse=True).T).mean(1)
    return softplus(-scores).sum() + _NEGATIVE_COUNT * (pair_counts * noise_losses).sum()
