"""Fits the selector's parameters: policy gradient with a baseline, plus a likelihood term."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from model.config import SelectorConfig
from model.policies.selector.exemplars import Exemplars
from model.policies.selector.index import SearchIndex
from model.policies.selector.weights import (
    GROUPS,
    Group,
    SelectorWeights,
    build_neighbor_features,
    compute_log_probs,
    compute_neighbor_log_probs,
)
from model.training.online.selector_data import Batch, Example, collate_examples, drop_duplicates
from model.training.online.selector_propagation import LabelGraph
from model.training.online.selector_raters import estimate_flip_rates

_RATER_EM_STEPS = 2
# Below this mean, thumbs are close to random, and propagation would only amplify the prior.
_MIN_RELIABILITY = 0.3
# The prior standard deviations of the answerable head's parameters, relative to a feature weight's.
_ANSWERABLE_SCALE = 0.3
_SLOPE_SCALE = 0.03
_BIAS_SCALE = 0.5
# Those of the second stage's parameters, in the order of `PRIOR_NEIGHBOR_PARAMETERS`.
# The first three are wide: similar questions share an answer in a sheet of a few topics, but rarely
# among hundreds of related articles.
_NEIGHBOR_SCALES = (4.0, 3.0, 6.0, 0.2, 0.2, 1.0, 1.0)


def fit_weights(
    examples: Sequence[Example], index: SearchIndex, config: SelectorConfig
) -> SelectorWeights:
    """Fit from the untrained weights, so that a rating that is left out has no effect."""
    parameters = {}
    neighbor_parameters = SelectorWeights().neighbor_parameters
    exemplars = None
    for group in GROUPS:
        members = [example for example in examples if example.group == group]
        raters = {observation.rater for example in members for observation in example.observations}
        if len(raters) < config.min_rater_count:
            continue
        if group == "answer":
            members = drop_duplicates(members, index, config)
        batch = collate_examples(members)
        fitted, flip_rates = fit_feature_weights(group, batch, config)
        if (1 - 2 * flip_rates).abs().mean() < _MIN_RELIABILITY:
            continue
        parameters[group] = fitted.numpy()
        if group == "answer":
            neighbor_parameters, exemplars = _fit_exemplars(
                members, batch, fitted, flip_rates, index, config
            )
    return SelectorWeights(parameters, neighbor_parameters, exemplars)


def fit_feature_weights(
    group: Group, batch: Batch, config: SelectorConfig
) -> tuple[Tensor, Tensor]:
    """Return the parameters of `group` and each observation's flip rate, fitted alternately."""
    prior = parameters = SelectorWeights().get_parameters(group)
    feature_count = batch.features.shape[2]
    feature_scales = [1.0] * feature_count + [_ANSWERABLE_SCALE] * feature_count
    scales = torch.tensor([*feature_scales, _SLOPE_SCALE, _BIAS_SCALE])
    scales /= config.feature_l2**0.5
    predict = partial(compute_log_probs, features=batch.features, mask=batch.mask)
    for _ in range(_RATER_EM_STEPS):
        correct_probs = predict(parameters)[batch.rows, batch.columns].exp()
        flip_rates = estimate_flip_rates(batch, correct_probs)
        parameters = _fit_parameters(predict, prior, scales, batch, flip_rates, config)
    return parameters, flip_rates


def compute_advantages(batch: Batch, flip_rates: Tensor, config: SelectorConfig) -> Tensor:
    """Return R - b per observation, scaled by the rater's reliability: 0 for a random rater."""
    reliabilities = 1 - 2 * flip_rates
    advantages = reliabilities * batch.scores - reliabilities.square() * config.fallback_reward
    return batch.weights * advantages


def compute_policy_loss(
    log_probs: Tensor, batch: Batch, flip_rates: Tensor, config: SelectorConfig
) -> Tensor:
    """Return the surrogate whose gradient is -sum((R - b) * ratio * grad log P(choice))."""
    ratios = log_probs[batch.rows, batch.columns].exp() / batch.propensities
    advantages = compute_advantages(batch, flip_rates, config)
    objective = ratios.clamp(max=config.max_importance_weight) @ advantages
    return -config.policy_gradient_weight * objective


def _compute_log_likelihoods(batch: Batch, flip_rates: Tensor) -> Tensor:
    """Return log P(ratings | the correct candidate), up to a constant, [example, candidate + 1].

    A thumb down is a complementary label: evidence for every other candidate and for "none".
    """
    agreements = batch.scores * (1 - 2 * flip_rates)
    log_ratios = batch.weights * (agreements.log1p() - (-agreements).log1p())
    log_likelihoods = torch.zeros(len(batch.mask), batch.mask.shape[1] + 1)
    return log_likelihoods.index_put((batch.rows, batch.columns), log_ratios, accumulate=True)


def _fit_exemplars(
    examples: Sequence[Example],
    batch: Batch,
    search_parameters: Tensor,
    flip_rates: Tensor,
    index: SearchIndex,
    config: SelectorConfig,
) -> tuple[list[float], Exemplars]:
    """Alternate mean-field propagation of the labels with fits of the second stage.

    An example's features omit its own ratings, so the fit sees it as it would a new question.
    """
    rating_weights = torch.zeros(batch.mask.shape).index_put(
        (batch.rows, batch.columns), batch.weights, accumulate=True
    )
    graph = LabelGraph(examples, rating_weights.numpy(), index)
    log_likelihoods = _compute_log_likelihoods(batch, flip_rates)
    search_log_probs = compute_log_probs(search_parameters, batch.features, batch.mask)
    # Neighbors confirm each other, so a confident search score would outlast any number of thumbs
    # up on another candidate. Such a candidate starts at least as probable as the best one.
    best_log_probs = search_log_probs.amax(1, keepdim=True)
    log_probs = torch.where(log_likelihoods > 0, best_log_probs, search_log_probs)
    graph.cut_conflicting_edges((log_probs + log_likelihoods).softmax(1).numpy())
    prior = parameters = torch.tensor(SelectorWeights().neighbor_parameters)
    scales = torch.tensor(_NEIGHBOR_SCALES) / config.neighbor_l2**0.5
    for _ in range(config.propagation_rounds):
        for _ in range(config.propagation_steps):
            posterior = (log_probs + log_likelihoods).softmax(1).numpy()
            features = build_neighbor_features(search_log_probs, graph.collect_evidence(posterior))
            predict = partial(compute_neighbor_log_probs, features=features, mask=batch.mask)
            log_probs = predict(parameters)
        parameters = _fit_parameters(predict, prior, scales, batch, flip_rates, config)
    return parameters.tolist(), graph.build_exemplars(posterior)


def _fit_parameters(
    predict: Callable[[Tensor], Tensor],
    prior: Tensor,
    scales: Tensor,
    batch: Batch,
    flip_rates: Tensor,
    config: SelectorConfig,
) -> Tensor:
    """Minimize the loss of `predict`'s log-probs, under a normal prior with deviations `scales`."""
    log_likelihoods = _compute_log_likelihoods(batch, flip_rates)
    offsets = torch.zeros_like(prior, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [offsets], max_iter=config.max_iterations, history_size=10, line_search_fn="strong_wolfe"
    )

    def compute_gradients() -> Tensor:
        optimizer.zero_grad()
        log_probs = predict(prior + scales * offsets)
        log_evidence = (log_probs + log_likelihoods).logsumexp(1).sum()
        policy_loss = compute_policy_loss(log_probs, batch, flip_rates, config)
        loss = policy_loss - log_evidence + offsets.square().sum() / 2
        loss.backward()
        return loss.detach()

    optimizer.step(compute_gradients)
    return prior + scales * offsets.detach()
