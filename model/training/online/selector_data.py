"""Turns logged and imported ratings into the selector's training examples."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from model.config import SelectorConfig
from model.policies.selector.index import Query, SearchIndex
from model.policies.selector.neighbors import DUPLICATE_SIMILARITY
from model.policies.selector.terms import normalize_question
from model.policies.selector.types import Candidate, Decision, ImportedRating, SelectorRating
from model.policies.selector.weights import Group, get_group, stack_features
from model.types import Floats

_MAX_COMPARED_RATINGS = 2000  # per rater and item; the comparison is quadratic
_MIN_RATED_WEIGHT = 0.5  # an example whose ratings weigh less counts as unrated
_BLOCK_SIZE = 1024  # rows of a similarity matrix in memory


@dataclass
class Observation:
    """A rating of one of an example's candidates."""

    candidate_index: int
    score: float
    propensity: float
    rater: str | int  # an int identifies an anonymous rater of one rating
    is_new: bool
    weight: float = 1.0


@dataclass
class Example:
    """A distinct question's candidates of one group. Without observations it is unrated."""

    query: Query
    candidates: list[Candidate]
    features: Floats  # [candidate, feature]
    observations: list[Observation]

    @property
    def group(self) -> Group:
        return get_group(self.candidates[0].features)


class Batch(NamedTuple):
    """Examples of one group as tensors."""

    features: Tensor  # [example, candidate, feature]
    mask: Tensor  # [example, candidate]
    observations: list[Observation]
    rows: Tensor  # each observation's example
    columns: Tensor  # each observation's candidate
    scores: Tensor
    weights: Tensor
    propensities: Tensor


def build_examples(
    ratings: Sequence[SelectorRating],
    imported: Sequence[ImportedRating],
    unrated_queries: Sequence[str],
    index: SearchIndex,
    config: SelectorConfig,
) -> list[Example]:
    """Search the answers again, so that ratings apply to the knowledge as it now is.

    A rated fallback only contributes its question: a user can't tell whether it was justified.
    """
    answer_ids = {normalize_question(answer.text): answer.id for answer in index.list_answers()}
    texts = [rating.decision.query for rating in ratings] + [row.question for row in imported]
    keys = {text: normalize_question(text) for text in [*texts, *unrated_queries]}
    distinct_texts = {key: text for text, key in reversed(keys.items())}
    queries = dict(
        zip(distinct_texts, index.build_queries([*distinct_texts.values()]), strict=True)
    )
    examples = []
    rated_answers = defaultdict[str, list[tuple[str, Observation]]](list)
    for number, rating in enumerate(ratings):
        decision = rating.decision
        if decision.choice_index is None:
            continue
        choice = decision.candidates[decision.choice_index]
        item = index.get_item(choice.item_id)
        if item and not item.text:  # marked as out of scope, so the user saw the fallback
            continue
        rater = rating.rater or number
        observation = Observation(0, rating.score, choice.probability, rater, rating.is_new)
        if choice.kind == "answer":
            rated_answers[keys[decision.query]].append((choice.item_id, observation))
        else:
            query = queries[keys[decision.query]]
            examples.append(_build_excerpt_example(query, decision, observation))
    for number, row in enumerate(imported, len(ratings)):
        if item_id := answer_ids.get(normalize_question(row.answer_text)):
            observation = Observation(0, row.score, 1.0, row.rater or number, row.is_new)
            rated_answers[keys[row.question]].append((item_id, observation))
    for key, query in sorted(queries.items()):
        # A sheet's own question always gets its answer, so its ratings say nothing of the policy.
        if index.find_exact_answer(query.text):
            continue
        candidates = index.search_answers(query, {item_id for item_id, _ in rated_answers[key]})
        positions = {candidate.item_id: i for i, candidate in enumerate(candidates)}
        observations = []
        for item_id, observation in rated_answers[key]:
            if item_id in positions:
                observation.candidate_index = positions[item_id]
                observations.append(observation)
        if candidates:
            examples.append(_create_example(query, candidates, observations))
    _discount_repeats(examples, index, config)
    return examples


def drop_duplicates(
    examples: Sequence[Example], index: SearchIndex, config: SelectorConfig
) -> list[Example]:
    """Drop each unrated example that `max_unrated_duplicates` rated or earlier ones duplicate."""

    def is_unrated(example: Example) -> bool:
        return sum(o.weight for o in example.observations) < _MIN_RATED_WEIGHT

    ordered = sorted(examples, key=is_unrated)
    vectors = np.stack([example.query.vector for example in ordered])
    selected = [example for example in ordered if not is_unrated(example)]
    for start in range(len(selected), len(ordered), _BLOCK_SIZE):
        stop = start + _BLOCK_SIZE
        similarities = index.calibrate_cosines(vectors[start:stop] @ vectors[:stop].T)
        counts = np.tril(similarities >= DUPLICATE_SIMILARITY, start - 1).sum(1)
        selected += compress(ordered[start:stop], counts < config.max_unrated_duplicates)
    return selected


def collate_examples(examples: Sequence[Example]) -> Batch:
    matrices = [example.features for example in examples]
    lengths = torch.tensor([len(matrix) for matrix in matrices])
    features = np.zeros((len(examples), int(lengths.max()), matrices[0].shape[1]), np.float32)
    for row, matrix in enumerate(matrices):
        features[row, : len(matrix)] = matrix
    observations = [observation for example in examples for observation in example.observations]
    rows = [row for row, example in enumerate(examples) for _ in example.observations]
    return Batch(
        torch.from_numpy(features),
        torch.arange(features.shape[1]) < lengths[:, None],
        observations,
        torch.tensor(rows, dtype=torch.long),
        torch.tensor([o.candidate_index for o in observations], dtype=torch.long),
        torch.tensor([o.score for o in observations], dtype=torch.float32),
        torch.tensor([o.weight for o in observations], dtype=torch.float32),
        torch.tensor([o.propensity for o in observations], dtype=torch.float32),
    )


def _create_example(
    query: Query, candidates: list[Candidate], observations: list[Observation]
) -> Example:
    rows = [candidate.features for candidate in candidates]
    return Example(query, candidates, stack_features(get_group(rows[0]), rows), observations)


def _build_excerpt_example(query: Query, decision: Decision, observation: Observation) -> Example:
    """The logged features need no reranking, and stay valid when the passage is edited."""
    candidates: list[Candidate] = []
    for position, logged in enumerate(decision.candidates):
        if position == decision.choice_index:
            observation.candidate_index = len(candidates)
        if logged.kind == "passage":
            candidates.append(Candidate(logged.item_id, logged.kind, "", logged.features))
    return _create_example(query, candidates, [observation])


def _discount_repeats(examples: list[Example], index: SearchIndex, config: SelectorConfig) -> None:
    """Set the weights so that a rater's n ratings of an item for one question total 2 / n."""
    groups = defaultdict[tuple[str | int, str], list[tuple[Query, Observation]]](list)
    for example in examples:
        for observation in example.observations:
            item_id = example.candidates[observation.candidate_index].item_id
            groups[observation.rater, item_id].append((example.query, observation))
    for group in groups.values():
        if len(group) == 1:
            continue
        vectors = np.stack([query.vector for query, _ in group[:_MAX_COMPARED_RATINGS]])
        is_repeat = index.calibrate_cosines(vectors @ vectors.T) >= DUPLICATE_SIMILARITY
        weights = np.zeros(len(group))
        weights[: len(vectors)] = np.minimum(1, 2 / np.maximum(is_repeat.sum(1), 1) ** 2)
        weights *= min(1, config.max_rater_item_weight / weights.sum())
        for (_, observation), weight in zip(group, weights.tolist(), strict=True):
            observation.weight = weight
