"""Chooses among approved answers, excerpts and the fallback."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from model.config import DEFAULT_SELECTOR_CONFIG, SelectorConfig
from model.policies.selector.exemplars import Consultation
from model.policies.selector.follow_ups import find_subject
from model.policies.selector.index import Query, SearchIndex
from model.policies.selector.terms import extract_word_terms
from model.policies.selector.types import Candidate, Selection
from model.policies.selector.weights import (
    SelectorWeights,
    build_neighbor_features,
    compute_log_probs,
    compute_neighbor_log_probs,
    get_group,
    stack_features,
)
from model.types import GREEDY_TEMPERATURE_THRESHOLD, Floats, Message

_MAX_QUERY_LENGTH = 2000  # characters
# Below this first-stage score, reranking would only delay the fallback.
_MIN_RERANK_SCORE = 0.08
# An excerpt this far below the best one's first-stage score is not worth the reranker's time.
_MIN_RERANK_SCORE_RATIO = 0.05
# An answer that matches by its text, and not by a question, still competes with the passages.
_MIN_SHORTCUT_SIMILARITY = 0.5


class Ranking(NamedTuple):
    candidates: list[Candidate]  # by descending score
    utility: float  # of sending the first candidate rather than the fallback
    rating_counts: Mapping[str, float] = {}  # by id, on similar questions; empty if untrained
    similar_count: float = 0.0  # of logged questions

    @property
    def best_score(self) -> float:
        return self.candidates[0].score if self.candidates else 0.0


_EMPTY_RANKING = Ranking([], -np.inf)


def select(
    index: SearchIndex,
    history: Sequence[Message],
    weights: SelectorWeights,
    temperature: float,
    rng: np.random.Generator,
    config: SelectorConfig = DEFAULT_SELECTOR_CONFIG,
) -> Selection:
    """Choose the reply to the last user message of `history`."""
    message = next((m.content for m in reversed(history) if m.role == "user"), "")
    if answer := index.find_exact_answer(message):
        choice = Candidate(answer.id, "answer", answer.text, {}, score=1.0, probability=1.0)
        return Selection(message, (choice,), 0.0, choice)
    query, ranking = _rank_in_context(index, message[:_MAX_QUERY_LENGTH], history, weights, config)
    probabilities = _compute_probabilities(ranking, temperature, config)
    candidates = tuple(
        replace(candidate, probability=float(probability))
        for candidate, probability in zip(ranking.candidates, probabilities[:-1], strict=True)
    )
    sampled = (*candidates, None)[rng.choice(len(probabilities), p=probabilities)]
    greedy = candidates[0] if ranking.utility > 0 else None
    return Selection(query, candidates, float(probabilities[-1]), sampled, sampled is not greedy)


def rank_candidates(
    index: SearchIndex,
    query: Query,
    candidates: Sequence[Candidate],
    weights: SelectorWeights,
    config: SelectorConfig,
) -> Ranking:
    """Score `candidates`, which are of one group."""
    if not candidates:
        return _EMPTY_RANKING
    group = get_group(candidates[0].features)
    features = torch.from_numpy(stack_features(group, [c.features for c in candidates]))[None]
    mask = torch.ones(features.shape[:2], dtype=torch.bool)
    log_probs = compute_log_probs(weights.get_parameters(group), features, mask)
    scores = log_probs[0].exp()
    rating_counts = {}
    similar_count = 0.0
    exemplars = weights.exemplars
    if group == "answer" and exemplars and exemplars.encoder_name == index.encoder_name:
        item_ids = [candidate.item_id for candidate in candidates]
        if consultation := exemplars.consult_neighbors(index, query, item_ids):
            scores = _rescore_answers(weights, consultation, features, mask, log_probs)
            rating_counts = dict(zip(item_ids, consultation.rating_counts.tolist(), strict=True))
            similar_count = consultation.similar_count
    *candidate_scores, unanswerable = scores.tolist()
    scored = [replace(c, score=s) for c, s in zip(candidates, candidate_scores, strict=True)]
    scored.sort(key=lambda candidate: -candidate.score)
    best_score = scored[0].score
    risk = config.wrong_answer_penalty * (1 - best_score)
    risk += config.unanswerable_penalty * unanswerable
    return Ranking(scored, best_score - risk, rating_counts, similar_count)


def merge_rankings(answers: Ranking, excerpts: Ranking) -> Ranking:
    """Return both groups' candidates, first the one that has the highest utility."""
    best, other = (
        (answers, excerpts) if answers.utility >= excerpts.utility else (excerpts, answers)
    )
    rest = sorted(best.candidates[1:] + other.candidates, key=lambda candidate: -candidate.score)
    return answers._replace(candidates=best.candidates[:1] + rest, utility=best.utility)


def _rescore_answers(
    weights: SelectorWeights,
    consultation: Consultation,
    features: Tensor,
    mask: Tensor,
    search_log_probs: Tensor,
) -> Tensor:
    """Return one query's P(correct), [candidate + 1], given the similar questions."""
    neighbor_features = build_neighbor_features(search_log_probs, consultation.evidence)
    parameters = torch.tensor(weights.neighbor_parameters)
    scores = compute_neighbor_log_probs(parameters, neighbor_features, mask)[0].exp()
    if not consultation.is_added.any():
        return scores
    # The labels were inferred without a question that was added since, so they can't overrule it.
    prior = compute_log_probs(SelectorWeights().get_parameters("answer"), features, mask)[0].exp()
    is_raised = torch.tensor([*consultation.is_added.tolist(), False]) & (prior > scores)
    raised = prior * is_raised
    others = scores * ~is_raised
    return raised + others / others.sum().clamp(1e-9) * (1 - raised.sum())


def _rank_in_context(
    index: SearchIndex,
    message: str,
    history: Sequence[Message],
    weights: SelectorWeights,
    config: SelectorConfig,
) -> tuple[str, Ranking]:
    """Return the query and its ranking. A follow-up is tried with its subject, then alone."""
    if subject := find_subject(history):
        query, alone = index.build_queries([f"{subject} {message}", message])
        ranking = _rank_items(index, query, weights, config, alone, subject)
        if ranking.utility > 0:
            return query.text, ranking
    [query] = index.build_queries([message])
    return message, _rank_items(index, query, weights, config)


def _rank_items(
    index: SearchIndex,
    query: Query,
    weights: SelectorWeights,
    config: SelectorConfig,
    follow_up: Query | None = None,
    subject: str = "",
) -> Ranking:
    def rank_relevant(candidates: list[Candidate]) -> Ranking:
        if follow_up:
            candidates = _filter_by_follow_up(index, candidates, follow_up, subject)
        return rank_candidates(index, query, candidates, weights, config)

    answers = rank_relevant(index.search_answers(query))
    is_sure = answers.best_score >= config.sure_score
    if is_sure and answers.candidates[0].features["question_dense"] >= _MIN_SHORTCUT_SIMILARITY:
        return answers
    excerpts = rank_relevant(index.search_passages(query))
    if index.reranker and excerpts.best_score >= _MIN_RERANK_SCORE:
        min_score = _MIN_RERANK_SCORE_RATIO * excerpts.best_score
        plausible = [candidate for candidate in excerpts.candidates if candidate.score >= min_score]
        reranked = index.rerank_excerpts(query, plausible)
        excerpts = rank_candidates(index, query, reranked, weights, config)
    return merge_rankings(answers, excerpts)


def _filter_by_follow_up(
    index: SearchIndex, candidates: list[Candidate], follow_up: Query, subject: str
) -> list[Candidate]:
    """Drop the candidates that match only the subject: they answer the previous question."""
    new_terms = follow_up.word_terms - extract_word_terms(subject)
    if not new_terms:
        return candidates
    return [
        candidate
        for candidate in candidates
        if index.matches_follow_up(candidate, follow_up, new_terms)
    ]


def _compute_probabilities(ranking: Ranking, temperature: float, config: SelectorConfig) -> Floats:
    """Return the probability of choosing each candidate, and last the fallback.

    Exploration follows an upper confidence bound on P(correct). The bound tightens as a candidate
    is rated on similar questions, and is the score itself for a rare question, whose rating would
    improve few other replies. A guess replaces the fallback only where ratings train exemplars.
    """
    greedy = np.zeros(len(ranking.candidates) + 1)
    greedy[0 if ranking.utility > 0 else -1] = 1
    if temperature < GREEDY_TEMPERATURE_THRESHOLD or ranking.best_score >= config.sure_score:
        return greedy
    scores = np.array([candidate.score for candidate in ranking.candidates] + [0.0])
    counts = [ranking.rating_counts.get(c.item_id, np.inf) for c in ranking.candidates]
    counts.append(np.inf)
    frequency = ranking.similar_count / (ranking.similar_count + config.common_question_count)
    variances = scores * np.abs(1 - scores) / (1 + np.array(counts) / config.prior_rating_count)
    bounds = scores + config.exploration_bonus * np.sqrt(frequency * variances)
    is_plausible = (scores >= config.min_explored_score) & (bounds >= config.min_explored_bound)
    if ranking.utility <= 0:
        is_plausible &= np.isfinite(counts)
    if not is_plausible.any():
        return greedy
    explored = is_plausible * bounds**config.exploration_sharpness
    rate = config.exploration_rate
    return np.asarray((1 - rate) * greedy + rate * explored / explored.sum())
