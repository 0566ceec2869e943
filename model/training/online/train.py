"""Fits a round's reward model, and trains its adapter."""

from dataclasses import dataclass, replace

import numpy as np

from model.config import GateConfig
from model.evaluation.gate import RewardEvalData
from model.evaluation.relevance import create_relevance_scorer
from model.nn.progress import token_listener
from model.policies.greedy_cache import GreedyReplyCache
from model.policies.policy import Policy
from model.rewards.feedback import RatedEpisode
from model.rewards.preference.reward_model import RewardModel, RewardModelTrainer
from model.rewards.relevance import RelevanceScorer
from model.training.baselines import BASELINES
from model.training.online.config import RandomStream, RoundConfig
from model.training.online.data import RoundDataset
from model.training.online.demonstrations import train_on_demonstrations
from model.training.online.grounding import (
    AnswerTarget,
    compute_budget_fraction,
    select_answer_targets,
    train_on_answer_targets,
)
from model.training.online.implicit_feedback import train_on_implicit_feedback
from model.training.online.plan import Stage, estimate_stage_tokens
from model.training.online.policy_gradient import PolicyGradientTrainer, count_rated_samples
from model.training.online.progress import SETUP_PROGRESS, ProgressTracker
from model.training.online.toxicity import relabel_toxic_replies
from model.training.trainer import InitialState, LoraTrainer


@dataclass(frozen=True)
class TrainingResult:
    """The output of `train_candidate`, with the inputs that `evaluate_candidate` needs."""

    config: RoundConfig
    dataset: RoundDataset  # after toxic replies were relabeled
    initial_state: InitialState
    trainer: LoraTrainer
    train_ratings: list[RatedEpisode]
    answer_targets: list[AnswerTarget]
    budget_fraction: float  # of policy gradient's tokens, after `answer_targets`
    reward_data: RewardEvalData
    kl_budget: float
    toxicity_summary: str
    relevance_scorer: RelevanceScorer | None
    ref_cache: GreedyReplyCache
    progress: ProgressTracker
    has_diverged: bool = False


def train_candidate(
    policy: Policy,
    reward_trainer: RewardModelTrainer,
    dataset: RoundDataset,
    initial_state: InitialState,
    config: RoundConfig,
) -> TrainingResult:
    """Fit the reward model on `dataset`, and train an adapter from `initial_state`."""
    toxicity_summary = ""
    if config.toxicity_classifier:
        config.report_progress("Checking for abuse", SETUP_PROGRESS)
        dataset, toxicity_summary = relabel_toxic_replies(
            dataset, config.toxicity_classifier, config.training
        )

    config.report_progress("Fitting the reward model", SETUP_PROGRESS)
    split_rng = config.create_rng(RandomStream.SPLIT)
    train_ratings, held_out = _split_ratings(dataset.rated, config.gate, split_rng)
    feedback = [rating.feedback for rating in train_ratings]
    reward_model = reward_trainer.fit(feedback, config.reward_model) if feedback else None

    kl_budget = compute_kl_budget(reward_model, dataset, initial_state.kl, config)
    ref_cache = config.ref_cache or GreedyReplyCache()
    trainer = LoraTrainer(
        policy,
        initial_state,
        dataset.system_prompt,
        target_kl=config.training.kl.target_fraction * kl_budget,
        backoff_factor=min(2**config.rejection_count, config.training.max_backoff_factor),
        config=config.training,
        rng=config.create_rng(RandomStream.TRAINING),
        ref_cache=ref_cache,
    )
    targets = select_answer_targets(policy, train_ratings, reward_model, config.training.grounding)
    budget_fraction = compute_budget_fraction(targets, train_ratings, config.training.grounding)
    planned_tokens = estimate_stage_tokens(
        dataset,
        [target.episode for target in targets],
        count_rated_samples(train_ratings, reward_model, config.training, budget_fraction)
        if reward_model
        else 0,
        _compute_rollout_budget(reward_model, kl_budget, budget_fraction, config),
        config,
    )
    result = TrainingResult(
        config,
        dataset,
        initial_state,
        trainer,
        train_ratings,
        targets,
        budget_fraction,
        RewardEvalData(held_out, reward_model),
        kl_budget,
        toxicity_summary,
        create_relevance_scorer(policy, config.relevance_encoder, dataset.requests),
        ref_cache,
        ProgressTracker(planned_tokens, config.report_progress, config.start_time),
    )
    try:
        with token_listener.set(result.progress.add_tokens):
            _run_objectives(result)
    except FloatingPointError:
        return replace(result, has_diverged=True)
    return replace(result, has_diverged=not trainer.ema_adapter.is_finite())


def compute_kl_budget(
    reward_model: RewardModel | None, dataset: RoundDataset, parent_kl: float, config: RoundConfig
) -> float:
    """Return the KL that a candidate may reach, in nats per reply.

    It grows with the evidence in `dataset`, from at least `parent_kl` to at most `config.max_kl`.
    """
    kl_config = config.training.kl
    evidence = 0.0
    if reward_model:
        evidence = max(reward_model.log_bayes_factor - config.reward_model.reliability_threshold, 0)
    budget = (
        kl_config.base_budget
        + kl_config.budget_per_evidence_nat * evidence
        + kl_config.budget_per_demonstration * len(dataset.demonstrations)
    )
    return min(max(budget, parent_kl), config.max_kl)


def _compute_rollout_budget(
    reward_model: RewardModel | None,
    kl_budget: float,
    budget_fraction: float,
    config: RoundConfig,
) -> int:
    """Return the number of rollout tokens, prompts included."""
    if not (reward_model and reward_model.is_reliable):
        return 0
    rollout_config = config.training.policy_gradient
    budget_scale: float = (kl_budget / config.max_kl) ** rollout_config.rollout_budget_exponent
    if config.is_rebuild:
        budget_scale *= rollout_config.rebuild_budget_multiplier
    return round(rollout_config.rollout_token_budget * budget_scale * budget_fraction)


def _split_ratings(
    ratings: list[RatedEpisode], config: GateConfig, rng: np.random.Generator
) -> tuple[list[RatedEpisode], list[RatedEpisode]]:
    """Return the training and the held-out ratings. The latter are still new in the next round."""
    new_ids = sorted({rating.rating_id for rating in ratings if rating.is_new})
    if len(new_ids) < config.min_ratings_to_split:
        return ratings, []
    count = np.clip(
        len(new_ids) * config.held_out_fraction, config.min_held_out, config.max_held_out
    )
    held_out_ids = set(rng.permutation(new_ids)[: int(count)].tolist())
    train_ratings = [rating for rating in ratings if rating.rating_id not in held_out_ids]
    held_out = [rating for rating in ratings if rating.rating_id in held_out_ids]
    return train_ratings, held_out


def _run_objectives(training: TrainingResult) -> None:
    """Run every objective that has data."""
    progress = training.progress
    dataset = training.dataset
    trainer = training.trainer
    if dataset.demonstrations:
        progress.start_stage(Stage.DEMONSTRATIONS)
        train_on_demonstrations(trainer, dataset.demonstrations)
    if dataset.implicit_negatives:
        progress.start_stage(Stage.IMPLICIT_FEEDBACK)
        rater_trust = training.reward_data.rater_trust
        train_on_implicit_feedback(trainer, dataset.implicit_negatives, rater_trust)
    if training.answer_targets:
        progress.start_stage(Stage.ANSWERS)
        train_on_answer_targets(trainer, training.answer_targets)
    if reward_model := training.reward_data.reward_model:
        progress.start_stage(Stage.RATINGS)
        _run_policy_gradient(training, reward_model)


def _run_policy_gradient(training: TrainingResult, reward_model: RewardModel) -> None:
    config = training.config
    policy_gradient = PolicyGradientTrainer(
        training.trainer,
        reward_model,
        BASELINES[config.baseline],
        config.extra_reward,
        config.toxicity_classifier,
        training.relevance_scorer,
    )
    fraction = training.budget_fraction
    policy_gradient.train_on_ratings(training.train_ratings, fraction)
    if token_budget := _compute_rollout_budget(reward_model, training.kl_budget, fraction, config):
        training.progress.start_stage(Stage.ROLLOUTS)
        policy_gradient.train_on_rollouts(training.dataset, token_budget)
