"""The selector's parameters, and the function from candidates' features to their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from safetensors.numpy import load, save
from torch import Tensor
from torch.nn.functional import logsigmoid

from model.policies.selector.exemplars import Exemplars
from model.policies.selector.neighbors import Evidence
from model.types import Floats

# Candidates compete within a group, which has its own features and parameters.
Group = Literal["answer", "excerpt", "reranked"]


class FeatureWeight(NamedTuple):
    choice: float  # in a candidate's logit
    answerable: float = 0.0  # in the answerable head, which reads the best candidate


class GroupPrior(NamedTuple):
    """A group's untrained parameters."""

    features: dict[str, FeatureWeight]
    slope: float  # of the answerable head, on the log of the softmax's normalizer
    bias: float


PRIORS: dict[Group, GroupPrior] = {
    "answer": GroupPrior(
        {
            "question_dense": FeatureWeight(2.8),
            "question_dense_mean": FeatureWeight(2.1),
            "question_lexical": FeatureWeight(2.3, 4.4),
            "question_ridge": FeatureWeight(8.0, 5.2),
            "answer_dense": FeatureWeight(4.7),
            "answer_lexical": FeatureWeight(2.6),
            "unique_code": FeatureWeight(4.0, 5.0),
            "ridge_total": FeatureWeight(0.0, 3.5),
            "candidate_share": FeatureWeight(0.0, -0.7),
            # An embedding overrates a query that has the wording of an answer's only question, and
            # differs in the word that matters. So there, shared wording counts against it.
            "dense_per_question": FeatureWeight(0.0, 7.2),
            "lexical_per_question": FeatureWeight(0.0, -10.0),
        },
        slope=0.0,
        bias=-5.65,
    ),
    "excerpt": GroupPrior(
        {
            "passage_dense": FeatureWeight(5.0),
            "passage_lexical": FeatureWeight(2.0),
            "excerpt_lexical": FeatureWeight(6.0),
            "sentence_lexical": FeatureWeight(3.0),
            "missing_identifiers": FeatureWeight(-2.0),
        },
        slope=0.7,
        bias=-4.6,
    ),
    "reranked": GroupPrior(
        {
            "reranker": FeatureWeight(7.0),
            "passage_dense": FeatureWeight(2.8),
            "passage_lexical": FeatureWeight(3.0),
            "excerpt_lexical": FeatureWeight(0.0),
            "sentence_lexical": FeatureWeight(1.3),
            "missing_identifiers": FeatureWeight(-1.2),
        },
        slope=0.55,
        bias=-1.9,
    ),
}
GROUPS = tuple(PRIORS)
# The untrained weights of the second stage, which adds the evidence of similar questions to an
# answer's search score. The first three rank the candidates, and the rest estimate "answerable".
PRIOR_NEIGHBOR_PARAMETERS = {
    "search": 0.14,
    "votes": 0.64,
    "ridge": 3.9,
    "answerable_search": 0.1,
    "answerable_votes": 0.8,
    "answerable_ridge": 1.5,
    "bias": 0.4,
}

_MASKED_LOGIT = -1e4
# The search score counts as this many votes, so that it decides where no question is near.
_SEARCH_CHOICE_VOTES = 0.05
_SEARCH_ANSWERABLE_VOTES = 0.4
_MIN_VOTE_FRACTION = 0.002
_MIN_PROBABILITY = 1e-3
_EXEMPLARS_PREFIX = "exemplars."


class NeighborFeatures(NamedTuple):
    choice: Tensor  # [query, candidate, feature]
    answerable: Tensor  # [query, feature]


@dataclass(frozen=True, eq=False)
class SelectorWeights:
    """Holds no text but item ids. The default instance is the untrained selector."""

    parameters: Mapping[Group, Floats] = field(default_factory=dict)
    neighbor_parameters: Sequence[float] = tuple(PRIOR_NEIGHBOR_PARAMETERS.values())
    exemplars: Exemplars | None = None

    def get_parameters(self, group: Group) -> Tensor:
        """Return the features' choice weights, their answerable weights, the slope and the bias."""
        features, slope, bias = PRIORS[group]
        choice, answerable = zip(*features.values(), strict=True)
        values = self.parameters.get(group, [*choice, *answerable, slope, bias])
        return torch.tensor(values, dtype=torch.float32)

    def to_bytes(self) -> bytes:
        tensors = {f"parameters.{group}": self.get_parameters(group).numpy() for group in GROUPS}
        tensors["parameters.neighbors"] = np.array(self.neighbor_parameters, np.float32)
        if self.exemplars:
            for name, tensor in self.exemplars.to_tensors().items():
                tensors[_EXEMPLARS_PREFIX + name] = np.ascontiguousarray(tensor)
        return save(tensors)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors = load(data)
        exemplar_tensors = {
            name.removeprefix(_EXEMPLARS_PREFIX): tensor
            for name, tensor in tensors.items()
            if name.startswith(_EXEMPLARS_PREFIX)
        }
        return cls(
            {group: tensors[f"parameters.{group}"] for group in GROUPS},
            tensors["parameters.neighbors"].tolist(),
            Exemplars.from_tensors(exemplar_tensors) if exemplar_tensors else None,
        )


def get_group(features: Mapping[str, float]) -> Group:
    if "question_dense" in features:
        return "answer"
    return "reranked" if "reranker" in features else "excerpt"


def stack_features(group: Group, rows: Sequence[Mapping[str, float]]) -> Floats:
    """Return the features of `rows` as [candidate, feature]."""
    names = PRIORS[group].features
    return np.array([[row.get(name, 0.0) for name in names] for row in rows], np.float32)


def compute_log_probs(parameters: Tensor, features: Tensor, mask: Tensor) -> Tensor:
    """Return log P(correct) as [query, candidate + 1]. The last column is "no candidate is".

    `features` is [query, candidate, feature]. A softmax ranks the candidates, and a separate head
    estimates whether the query is answerable (Gao et al. 2023).
    """
    choice_weights, answerable_weights = parameters[:-2].chunk(2)
    slope, bias = parameters[-2:]
    logits = (features @ choice_weights).masked_fill(~mask, _MASKED_LOGIT)
    best_features = features[torch.arange(len(features)), logits.argmax(1)]
    answerable = best_features @ answerable_weights + slope * logits.logsumexp(1) + bias
    return _join_heads(logits, answerable)


def build_neighbor_features(search_log_probs: Tensor, evidence: Evidence) -> NeighborFeatures:
    """The sheet's questions don't vote on whether a query is answerable: all of them are."""
    votes, ridge, logged_votes = (torch.tensor(array, dtype=torch.float32) for array in evidence)
    search_choice = search_log_probs[:, :-1].log_softmax(1)
    choice_votes = votes[:, :-1] + _SEARCH_CHOICE_VOTES * search_choice.exp()
    vote_fractions = choice_votes / choice_votes.sum(1, keepdim=True) + _MIN_VOTE_FRACTION
    search_unanswerable = search_log_probs[:, -1].exp()
    unanswerable = votes[:, -1] + _SEARCH_ANSWERABLE_VOTES * search_unanswerable
    unanswerable /= logged_votes + _SEARCH_ANSWERABLE_VOTES
    answerable_features = [
        -search_unanswerable.logit(_MIN_PROBABILITY),
        -unanswerable.logit(_MIN_PROBABILITY),
        -ridge[:, -1],
        torch.ones(len(votes)),
    ]
    return NeighborFeatures(
        torch.stack([search_choice, vote_fractions.log(), ridge[:, :-1]], 2),
        torch.stack(answerable_features, 1),
    )


def compute_neighbor_log_probs(
    parameters: Tensor, features: NeighborFeatures, mask: Tensor
) -> Tensor:
    """Return the second stage's log P(correct), in the layout of `compute_log_probs`."""
    choice_count = features.choice.shape[2]
    logits = (features.choice @ parameters[:choice_count]).masked_fill(~mask, _MASKED_LOGIT)
    return _join_heads(logits, features.answerable @ parameters[choice_count:])


def _join_heads(logits: Tensor, answerable_logits: Tensor) -> Tensor:
    log_probs = logits.log_softmax(1) + logsigmoid(answerable_logits)[:, None]
    return torch.cat([log_probs, logsigmoid(-answerable_logits)[:, None]], 1)
