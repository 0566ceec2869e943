"""Scales a trained adapter to its KL budget, and runs the gate on it."""

from dataclasses import dataclass, field, replace
from math import sqrt

from model.config import KlConfig
from model.evaluation.checks import NON_FINITE_CHECK, Check
from model.evaluation.eval_set import build_eval_set
from model.evaluation.gate import Gate
from model.nn.lora import LoraAdapter
from model.nn.progress import token_listener
from model.policies.policy import Policy
from model.rewards.preference.reward_model import RewardModel, RewardModelTrainer
from model.training.online.config import RandomStream, RoundConfig
from model.training.online.data import RoundDataset, deduplicate_requests
from model.training.online.plan import Stage
from model.training.online.train import TrainingResult, train_candidate
from model.training.trainer import InitialState, StepMetrics


@dataclass(frozen=True)
class Candidate:
    """The contents of a new version."""

    adapter: LoraAdapter
    optimizer_state: bytes
    rating_ids: list[int]
    metrics: dict[str, float]


@dataclass(frozen=True)
class RoundResult:
    """The outcome of a round. There is no `candidate` if training took no step or diverged."""

    summary: str
    rater_trust: dict[str, float]  # for each rater, the probability of being honest
    candidate: Candidate | None = None
    checks: list[Check] = field(default_factory=list)
    steps: list[StepMetrics] = field(default_factory=list)


def evaluate_candidate(training: TrainingResult) -> RoundResult:
    """Scale the adapter of `training` back to its KL budget if needed, and run the gate on it.

    The scaling belongs here because it measures KL on the gate's samples, which the checks reuse.
    """
    config = training.config
    trainer = training.trainer
    result = RoundResult("", training.reward_data.rater_trust, steps=trainer.step_metrics)
    if training.has_diverged:
        return replace(result, checks=[NON_FINITE_CHECK])
    if not trainer.step_count:
        summary = f"The new ratings favour no reply over another. {training.toxicity_summary}"
        return replace(result, summary=summary.strip())

    gate = _build_gate(training)
    with token_listener.set(training.progress.add_tokens):
        training.progress.start_stage(Stage.KL)
        try:
            adapter = scale_to_kl_budget(gate, trainer.ema_adapter, config.training.kl)
            kl = gate.estimate_kl(adapter).mean
        except FloatingPointError:
            return replace(result, checks=[NON_FINITE_CHECK])
        training.progress.start_stage(Stage.CHECKS)
        checks = gate.run_checks(adapter)

    metrics = _collect_metrics(training, kl)
    rating_ids = [rating.rating_id for rating in training.train_ratings]
    candidate = Candidate(adapter, trainer.optimizer.to_bytes(), rating_ids, metrics)
    summary = _format_summary(metrics, training.reward_data.reward_model)
    summary = f"{summary} {training.toxicity_summary}".strip()
    return replace(result, summary=summary, candidate=candidate, checks=checks)


def train_and_evaluate(
    policy: Policy,
    reward_trainer: RewardModelTrainer,
    dataset: RoundDataset,
    initial_state: InitialState,
    config: RoundConfig,
) -> RoundResult:
    """Return `evaluate_candidate` of `train_candidate`."""
    training = train_candidate(policy, reward_trainer, dataset, initial_state, config)
    return evaluate_candidate(training)


def _build_gate(training: TrainingResult) -> Gate:
    config = training.config
    dataset = training.dataset
    # Held-out histories come first, because none of their ratings was trained on.
    requests = [
        *(rating.episode.request for rating in training.reward_data.held_out),
        *dataset.requests,
        *(episode.request for episode in dataset.demonstrations),
    ]
    eval_set = build_eval_set(
        training.trainer.policy,
        dataset.system_prompt,
        config.sampling,
        deduplicate_requests(requests),
        config.cases,
        config.gate,
    )
    return Gate(
        eval_set,
        ref_adapter=training.initial_state.ref_adapter,
        parent_adapter=training.initial_state.adapter,
        max_kl=training.kl_budget,
        reward_data=training.reward_data,
        toxicity_classifier=config.toxicity_classifier,
        rng=config.create_rng(RandomStream.EVALUATION),
        # An operator's demonstrations may teach a stock reply, such as a refusal, on purpose.
        relevance_scorer=None if dataset.demonstrations else training.relevance_scorer,
        ref_cache=training.ref_cache,
    )


def scale_to_kl_budget(gate: Gate, adapter: LoraAdapter, config: KlConfig) -> LoraAdapter:
    """Return `adapter`, interpolated toward the reference if its KL exceeds `gate.max_kl`."""
    over_budget = None
    for fraction in config.backoff_fractions:
        kl = gate.estimate_kl(adapter)
        if kl.upper_bound <= gate.max_kl:
            break
        over_budget = adapter
        # KL is roughly quadratic in the distance from the reference.
        scale = sqrt(fraction * gate.max_kl / kl.upper_bound)
        adapter = adapter.lerp(gate.ref_adapter, 1 - scale)
    # Where KL is steeper than that, or was overestimated, the scaling discards what was learned.
    min_kl = config.min_backoff_fraction * gate.max_kl
    if over_budget and gate.estimate_kl(adapter).upper_bound < min_kl:
        midpoint = adapter.lerp(over_budget, 0.5)
        if gate.estimate_kl(midpoint).upper_bound <= gate.max_kl:
            return midpoint
    return adapter


def _collect_metrics(training: TrainingResult, kl: float) -> dict[str, float]:
    """Return a version's `measures`. The keys are stored, and returned over HTTP."""
    reward_model = training.reward_data.reward_model
    new_rating_ids = {rating.rating_id for rating in training.train_ratings if rating.is_new}
    return {
        "ratings": len(new_rating_ids),
        "demonstrations": len(training.dataset.demonstrations),
        "signals": len(training.dataset.implicit_negatives),
        "replies_studied": training.trainer.reply_count,
        "drift": round(kl, 3),
        "drift_budget": round(training.kl_budget, 3),
        "kl_weight": round(training.trainer.kl_coef, 4),
        "reward_model_score": round(reward_model.loo_correlation, 3) if reward_model else 0.0,
        "reward_model_evidence": round(reward_model.log_bayes_factor, 1) if reward_model else 0.0,
    }


def _format_summary(metrics: dict[str, float], reward_model: RewardModel | None) -> str:
    sources = []
    for noun in ("rating", "demonstration", "signal"):
        if count := metrics[f"{noun}s"]:
            sources.append(f"{count} {noun}s" if count > 1 else f"{count} {noun}")
    summary = f"Learned from {' and '.join(sources) or 'earlier ratings'}."
    if metrics["ratings"] and reward_model and not reward_model.is_reliable:
        return f"{summary} The ratings show no clear pattern yet, so the step is small."
    return summary
