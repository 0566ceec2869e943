"""Trains the instruction policy by a natural policy gradient with a baseline, and gates it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from model.config import RaterConfig
from model.evaluation.checks import Check
from model.evaluation.estimators import estimate_off_policy_difference
from model.policies.instructions import InstructionChoice, InstructionPolicy
from model.rewards.preference.binary_features import extract_binary_features
from model.rewards.preference.raters import (
    INVERTED,
    compute_capped_weights,
    initialize_rater_posterior,
    update_rater_posterior,
)
from model.training.baselines import assign_group_indices, compute_leave_one_out_means
from model.training.online.regression import Regression, fit_ridge_regression
from model.types import Exchange, Floats, Indices

CHECK_NAME = "instruction_reward"

# The reward model's features that an instruction can change, and few enough for a linear fit.
_STYLE_FEATURE_PATTERN = re.compile(r"form:.*|mark:[?!]|length:(words|sentences) \d+")


@dataclass(frozen=True, kw_only=True)
class InstructionConfig:
    max_ratings: int = 4000
    step_size: float = 10.0  # logits per unit of reward, which runs from -1 to 1
    damping: float = 1.0  # added to the Fisher matrix's diagonal
    baseline_prior_weight: float = 1.0
    # An instruction's logit moves only from here on. The test is repeated for every instruction in
    # every round, so 2 would often pass by chance.
    min_z_score: float = 3.2
    rater_em_steps: int = 2

    # A smaller z suffices if the replies' style predicts the ratings, which it can't for random
    # ones, and the instruction moves the style in the predicted direction.
    min_style_fit_z_score: float = 4.0
    min_style_effect_z_score: float = 2.4
    # Not 0: only the instructions are randomized, so the style may be confounded with the topic.
    min_corroborated_z_score: float = 1.5

    # The gate.
    min_probability_change: float = 0.05  # a smaller one is not worth a version
    gate_rating_count: int = 500  # the newest, so that an outdated preference can't return
    max_regression_probability: float = 0.9


DEFAULT_INSTRUCTION_CONFIG = InstructionConfig()


class InstructionRating(NamedTuple):
    choice: InstructionChoice  # sampled, so it has probabilities
    score: float
    weight: float
    rater: str
    version: int
    style_features: tuple[str, ...]  # of the reply, from `extract_style_features`


def extract_style_features(exchange: Exchange) -> tuple[str, ...]:
    names = extract_binary_features(exchange)
    return tuple(name for name in names if _STYLE_FEATURE_PATTERN.fullmatch(name))


def train_instruction_policy(
    ratings: Sequence[InstructionRating], config: InstructionConfig = DEFAULT_INSTRUCTION_CONFIG
) -> InstructionPolicy:
    """Return the untrained policy after one step, for the instructions with a significant effect.

    It depends on no earlier policy, so omitting a rating removes its influence.
    """
    instruction_ids = sorted(
        {name for rating in ratings for group in rating.choice.probabilities for name in group}
    )
    if not instruction_ids:
        return InstructionPolicy()
    score_functions = _compute_score_functions(ratings, instruction_ids)
    scores = np.array([rating.score for rating in ratings])
    raters = assign_group_indices(rating.rater for rating in ratings)
    versions = assign_group_indices(rating.version for rating in ratings)
    capped_weights = _compute_rater_weights(ratings)

    weights = capped_weights
    rater_config = RaterConfig()
    posterior = initialize_rater_posterior(raters, capped_weights, rater_config)
    for _ in range(config.rater_em_steps + 1):
        # One baseline per version, since the mean reward rises as the policy learns.
        baselines = compute_leave_one_out_means(
            scores, versions, weights, config.baseline_prior_weight
        )
        # Errors are clustered by rater, since a conversation keeps its instructions.
        # The coefficients are F^-1 g, for the REINFORCE gradient g and the Fisher matrix F. Each
        # estimates the reward with its instruction less the reward without.
        gradient = fit_ridge_regression(
            score_functions, scores - baselines, weights, raters, config.damping
        )
        predictions = baselines + gradient.loo_predictions
        posterior = update_rater_posterior(
            posterior.class_prior, raters, scores, capped_weights, predictions, rater_config
        )
        weights = capped_weights * (1 - posterior.rating_probs[:, INVERTED])

    regress = partial(
        fit_ridge_regression, weights=weights, clusters=raters, damping=config.damping
    )
    style_z_scores = _compute_style_z_scores(
        _build_style_matrix(ratings, versions), score_functions, scores - baselines, regress, config
    )
    is_corroborated = np.sign(gradient.z_scores) * style_z_scores >= config.min_style_effect_z_score
    min_z_scores = np.where(is_corroborated, config.min_corroborated_z_score, config.min_z_score)
    is_significant = np.abs(gradient.z_scores) >= min_z_scores
    return InstructionPolicy(
        {
            instruction_ids[index]: config.step_size * float(gradient.coefficients[index])
            for index in np.flatnonzero(is_significant)
        }
    )


def evaluate_instruction_policy(
    candidate: InstructionPolicy,
    parent: InstructionPolicy,
    ratings: Sequence[InstructionRating],
    config: InstructionConfig = DEFAULT_INSTRUCTION_CONFIG,
) -> Check | None:
    """Compare the policies by importance sampling. Return None if they barely differ.

    `ratings` is oldest first. `candidate` passes unless it is probably worse on the newest ones.
    """
    ratings = ratings[-config.gate_rating_count :]
    groups = {tuple(group) for rating in ratings for group in rating.choice.probabilities}
    changed_groups = {
        group
        for group in groups
        if np.abs(
            candidate.compute_probabilities(group) - parent.compute_probabilities(group)
        ).max()
        >= config.min_probability_change
    }
    if not changed_groups:
        return None
    gain = estimate_off_policy_difference(
        np.array([rating.score for rating in ratings]),
        _compute_rater_weights(ratings),
        _compute_log_ratios(candidate, ratings, changed_groups),
        _compute_log_ratios(parent, ratings, changed_groups),
    )
    passed = gain.probability_negative < config.max_regression_probability
    detail = f"The estimated mean score changes by {gain} on the last {len(ratings)} ratings."
    return Check(CHECK_NAME, passed, detail)


def _compute_rater_weights(ratings: Sequence[InstructionRating]) -> Floats:
    raters = assign_group_indices(rating.rater for rating in ratings)
    return compute_capped_weights(raters, np.array([rating.weight for rating in ratings]))


def _compute_score_functions(
    ratings: Sequence[InstructionRating], instruction_ids: Sequence[str]
) -> Floats:
    """Return the gradient of each choice's log-probability in the logits, [ratings, instructions].

    It is taken at the policy that sampled the choice, so it needs no importance weight.
    """
    columns = {name: index for index, name in enumerate(instruction_ids)}
    score_functions = np.zeros((len(ratings), len(columns)))
    for row, rating in enumerate(ratings):
        chosen_ids = rating.choice.instruction_ids
        for group in rating.choice.probabilities:
            for name, probability in group.items():
                score_functions[row, columns[name]] = float(name in chosen_ids) - probability
    return score_functions


def _build_style_matrix(ratings: Sequence[InstructionRating], versions: Indices) -> Floats:
    """Return indicators, [ratings, features], centered within each version as advantages are."""
    names = sorted({name for rating in ratings for name in rating.style_features})
    styles = np.array([[name in r.style_features for name in names] for r in ratings], dtype=float)
    for version in np.unique(versions):
        styles[versions == version] -= styles[versions == version].mean(0)
    return styles


def _compute_style_z_scores(
    styles: Floats,
    score_functions: Floats,
    advantages: Floats,
    regress: Callable[[Floats, Floats], Regression],
    config: InstructionConfig,
) -> Floats:
    """Return the z-score of each instruction's effect on the advantage that `styles` predicts.

    The prediction lacks the ratings' noise. All are 0 unless it is significant out of sample.
    """
    style_fit = regress(styles, advantages)
    calibration = regress(style_fit.loo_predictions[:, None], advantages)
    if calibration.z_scores[0] < config.min_style_fit_z_score:
        return np.zeros(score_functions.shape[1])
    return regress(score_functions, styles @ style_fit.coefficients).z_scores


def _compute_log_ratios(
    policy: InstructionPolicy, ratings: Sequence[InstructionRating], groups: set[tuple[str, ...]]
) -> Floats:
    """Return each choice's log-probability under `policy` less the logged one, within `groups`."""
    probabilities = {group: policy.compute_probabilities(group) for group in groups}
    log_ratios = np.zeros(len(ratings))
    for row, rating in enumerate(ratings):
        chosen_ids = rating.choice.instruction_ids
        for logged in rating.choice.probabilities:
            if (probs := probabilities.get(tuple(logged))) is not None:
                logged_probs = [1 - sum(logged.values()), *logged.values()]
                index = next((i for i, name in enumerate(logged, 1) if name in chosen_ids), 0)
                log_ratios[row] += np.log(probs[index] / logged_probs[index])
    return log_ratios
