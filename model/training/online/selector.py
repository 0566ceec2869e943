"""Trains and gates the selector."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple
from zlib import crc32

from model.config import SelectorConfig
from model.evaluation.selector import (
    UNCHANGED,
    HeldOutRating,
    SelectorEvaluation,
    evaluate_selector,
    find_greedy_choice,
)
from model.policies.selector.exemplars import hash_sheet_questions
from model.policies.selector.index import SearchIndex
from model.policies.selector.terms import normalize_question
from model.policies.selector.types import ImportedRating, SelectorRating
from model.policies.selector.weights import GROUPS, SelectorWeights
from model.training.online.selector_data import Example, build_examples, collate_examples
from model.training.online.selector_fit import compute_advantages, fit_feature_weights, fit_weights


class SelectorRound(NamedTuple):
    weights: bytes  # safetensors, trained on every rating
    evaluation: SelectorEvaluation


def train_selector(
    ratings: Sequence[SelectorRating],
    imported: Sequence[ImportedRating],
    unrated_queries: Sequence[str],
    index: SearchIndex,
    config: SelectorConfig,
) -> bytes:
    """Return weights as safetensors. They depend on no earlier version."""
    examples = build_examples(ratings, imported, unrated_queries, index, config)
    return fit_weights(examples, index, config).to_bytes()


def run_selector_round(
    ratings: Sequence[SelectorRating],
    imported: Sequence[ImportedRating],
    unrated_queries: Sequence[str],
    index: SearchIndex,
    parent: SelectorWeights,
    config: SelectorConfig,
    seed: int,
) -> SelectorRound:
    """Train on every rating, and gate a second fit on ratings that neither it nor `parent` saw."""
    examples = build_examples(ratings, imported, unrated_queries, index, config)
    weights = fit_weights(examples, index, config)
    has_new_rating = any(o.is_new for example in examples for o in example.observations)
    if not (has_new_rating or has_outdated_exemplars(parent, index)) or all(
        find_greedy_choice(weights, example.query, example.candidates, index, config)
        == find_greedy_choice(parent, example.query, example.candidates, index, config)
        for example in examples
    ):
        return SelectorRound(weights.to_bytes(), UNCHANGED)
    training = [
        replace(example, observations=[o for o in example.observations if not o.is_new])
        if _is_held_out(example, config, seed)
        else example
        for example in examples
    ]
    candidate = fit_weights(training, index, config)
    held_out = _collect_held_out_ratings(examples, config, seed)
    evaluation = evaluate_selector(candidate, parent, held_out, index, config)
    return SelectorRound(weights.to_bytes(), evaluation)


def has_outdated_exemplars(weights: SelectorWeights, index: SearchIndex) -> bool:
    """Whether the encoder or an answer's questions changed after the labels were inferred."""
    exemplars = weights.exemplars
    return exemplars is not None and (
        exemplars.encoder_name != index.encoder_name
        or exemplars.question_keys != hash_sheet_questions(index)
    )


def _is_held_out(example: Example, config: SelectorConfig, seed: int) -> bool:
    key = f"{seed} {normalize_question(example.query.text)}".encode(errors="replace")
    return crc32(key) < config.held_out_fraction * 2**32


def _collect_held_out_ratings(
    examples: Sequence[Example], config: SelectorConfig, seed: int
) -> list[HeldOutRating]:
    """Raters are judged without either selector's exemplars, so that neither is favored."""
    held_out = []
    for group in GROUPS:
        rated = [example for example in examples if example.group == group and example.observations]
        if not rated:
            continue
        batch = collate_examples(rated)
        _, flip_rates = fit_feature_weights(group, batch, config)
        advantages = compute_advantages(batch, flip_rates, config).tolist()
        for row, o, advantage in zip(
            batch.rows.tolist(), batch.observations, advantages, strict=True
        ):
            example = rated[row]
            if o.is_new and _is_held_out(example, config, seed):
                held_out.append(
                    HeldOutRating(
                        example.query,
                        example.candidates,
                        o.candidate_index,
                        advantage,
                        o.propensity,
                    )
                )
    return held_out
