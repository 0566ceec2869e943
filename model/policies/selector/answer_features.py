"""The features of the approved answers that a search found."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from model.policies.selector.encoders import SearchEncoder
from model.policies.selector.identifiers import Identifiers, has_all_codes
from model.policies.selector.ridge import compute_ridge_weights
from model.policies.selector.types import Candidate, Item
from model.types import Floats

_NEAREST_QUESTION_COUNT = 3
_RIDGE_QUESTION_COUNT = 5  # per answer
_RIDGE_NOISE = 0.3


class AnswerMatch(NamedTuple):
    """An answer's similarities to a query. The arrays are sorted by descending `question_dense`."""

    item: Item
    question_dense: Floats
    question_lexical: float  # the maximum
    text_dense: float
    text_lexical: float
    question_embeddings: Floats | None  # None without an encoder
    text_embedding: Floats | None


def build_answer_candidates(
    matches: Sequence[AnswerMatch], identifiers: Identifiers, encoder: SearchEncoder | None
) -> list[Candidate]:
    """Return a candidate for each of `matches`. `identifiers` are the query's."""
    ridge_scores = _compute_ridge_scores(matches, encoder)
    candidates = []
    for match, ridge_score in zip(matches, ridge_scores, strict=True):
        nearest = match.question_dense[:_NEAREST_QUESTION_COUNT].tolist()
        question_count = len(match.question_dense)
        features = {
            "question_dense": nearest[0],
            "question_dense_mean": sum(nearest) / len(nearest),
            "question_lexical": match.question_lexical,
            "answer_dense": match.text_dense,
            "answer_lexical": match.text_lexical,
            "question_ridge": ridge_score,
            "ridge_total": min(sum(ridge_scores), 1.0),
            "candidate_share": 1 / len(matches),
            "dense_per_question": (nearest[0] + match.text_dense) / 2 / question_count,
            "lexical_per_question": match.question_lexical / question_count,
        }
        candidates.append(Candidate(match.item.id, "answer", match.item.text, features))
    has_codes = [has_all_codes(identifiers, match.item) for match in matches]
    if sum(has_codes) == 1:
        candidates[has_codes.index(True)].features["unique_code"] = 1.0
    return candidates


def _compute_ridge_scores(
    matches: Sequence[AnswerMatch], encoder: SearchEncoder | None
) -> list[float]:
    """Predict each answer's indicator from the nearest questions and the texts of `matches`."""
    if encoder is None or not matches:
        return [float(match.question_dense[0]) ** 2 for match in matches]
    embeddings, similarities, labels = [], [], []
    for label, match in enumerate(matches):
        assert match.question_embeddings is not None and match.text_embedding is not None
        nearest = match.question_dense[:_RIDGE_QUESTION_COUNT]
        embeddings += [match.question_embeddings[: len(nearest)], match.text_embedding]
        similarities += [*nearest, match.text_dense]
        labels += [label] * (len(nearest) + 1)
    matrix = np.concatenate(embeddings)
    pairwise_similarities = encoder.calibrate_cosines(matrix @ matrix.T)
    weights = compute_ridge_weights(pairwise_similarities, np.array(similarities), _RIDGE_NOISE)
    return [float(score) for score in np.bincount(labels, weights)]
