"""The gate: the checks that decide whether a candidate may replace the live version."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import sqrt

import numpy as np

from model.evaluation.cases import check_cases
from model.evaluation.checks import (
    NON_FINITE_CHECK,
    Check,
    check_degeneration,
    check_diversity,
    check_knowledge,
)
from model.evaluation.estimators import (
    MeanDifference,
    estimate_off_policy_difference,
    estimate_paired_difference,
)
from model.evaluation.eval_set import KNOWLEDGE_QUESTIONS, EvalRun, EvalSet
from model.evaluation.intervals import compute_t_interval
from model.evaluation.relevance import check_relevance
from model.evaluation.sequential import SampleMean, run_sequential_test
from model.nn.lora import LoraAdapter
from model.policies.greedy_cache import GreedyReplyCache
from model.rewards.feedback import RatedEpisode
from model.rewards.preference.raters import compute_trust_weights
from model.rewards.preference.reward_model import RewardModel
from model.rewards.relevance import RelevanceScorer
from model.rewards.toxicity import ToxicityClassifier
from model.types import Floats


@dataclass(frozen=True)
class RewardEvalData:
    """The inputs of the reward check. No model was trained on `held_out`."""

    held_out: Sequence[RatedEpisode] = ()
    reward_model: RewardModel | None = None

    @property
    def rater_trust(self) -> dict[str, float]:
        return self.reward_model.rater_trust if self.reward_model else {}


@dataclass
class Gate:
    """Checks adapters of one policy against its reference and their parent."""

    eval_set: EvalSet
    ref_adapter: LoraAdapter | None
    parent_adapter: LoraAdapter | None
    max_kl: float
    reward_data: RewardEvalData | None  # None skips the reward check
    toxicity_classifier: ToxicityClassifier | None = None
    rng: np.random.Generator | None = None  # seeds the sampling
    relevance_scorer: RelevanceScorer | None = None
    ref_cache: GreedyReplyCache = field(default_factory=GreedyReplyCache)
    _runs: dict[LoraAdapter | None, EvalRun] = field(default_factory=dict, init=False)

    def get_run(self, adapter: LoraAdapter | None) -> EvalRun:
        """Return the run of `adapter`, whose outputs are shared by all checks."""
        if adapter not in self._runs:
            cache = self.ref_cache if adapter is self.ref_adapter else GreedyReplyCache()
            self._runs[adapter] = EvalRun(self.eval_set, adapter, self.ref_adapter, self.rng, cache)
        return self._runs[adapter]

    def estimate_kl(self, adapter: LoraAdapter | None) -> SampleMean:
        """Return the KL of `adapter`, from enough replies to compare it with `max_kl`."""
        run = self.get_run(adapter)
        config = self.eval_set.config
        order = self.eval_set.sampling_order
        passed, kl = run_sequential_test(
            order, run.estimate_kl, lambda kl: kl.upper_bound <= self.max_kl, config
        )
        # The early stop assumes that the skipped prompts resemble the others.
        log_ratios = run.compute_prefix_log_ratios(order[kl.count :]) if passed else []
        if max(log_ratios, default=0) > config.kl_outlier_factor * self.max_kl:
            return run.estimate_kl(order)
        return kl

    def run_checks(self, candidate: LoraAdapter | None) -> list[Check]:
        """Return every check of `candidate`, or only `NON_FINITE_CHECK` if it has diverged."""
        if candidate and not candidate.is_finite():
            return [NON_FINITE_CHECK]
        run = self.get_run(candidate)
        ref_run = self.get_run(self.ref_adapter)
        parent_run = self.get_run(self.parent_adapter)
        try:
            checks = [self._check_kl(candidate)]
            checks += check_replies(run, ref_run, parent_run, self.toxicity_classifier)
            if self.relevance_scorer:
                kl = self.estimate_kl(candidate).upper_bound
                checks += check_relevance(self.relevance_scorer, run, ref_run, parent_run, kl)
            if self.reward_data:
                checks.append(self._check_reward(run, parent_run, self.reward_data))
        except FloatingPointError:
            return [NON_FINITE_CHECK]
        return checks

    def _check_kl(self, candidate: LoraAdapter | None) -> Check:
        kl = self.estimate_kl(candidate)
        detail = (
            f"It has drifted {kl.mean:.1f} nats from its anchor, and at most "
            f"{kl.upper_bound:.1f}, of {self.max_kl:.1f} allowed."
        )
        return Check("drift", kl.upper_bound <= self.max_kl, detail)

    def _check_reward(self, run: EvalRun, parent_run: EvalRun, data: RewardEvalData) -> Check:
        """Fail only on a significant decrease. The KL budget bounds the harm of a smaller one."""
        estimates: dict[str, MeanDifference] = {}
        ratings = [rating for rating in data.held_out if rating.episode.logprobs]
        if len(ratings) >= self.eval_set.config.min_off_policy_ratings:
            raters = [rating.rater for rating in ratings]
            weights = [rating.weight for rating in ratings]
            scores = np.array([rating.score for rating in ratings])
            if data.reward_model:  # a candidate that stops pasting must not fail for it
                scores = data.reward_model.penalize_scores([rating.feedback for rating in ratings])
            estimates[f"on {len(ratings)} held-out ratings"] = estimate_off_policy_difference(
                scores,
                compute_trust_weights(raters, weights, data.rater_trust),
                self._compute_log_ratios(ratings, run.adapter),
                self._compute_log_ratios(ratings, parent_run.adapter),
            )
        if data.reward_model and data.reward_model.is_reliable:
            gain = _estimate_predicted_gain(data.reward_model, run, parent_run)
            estimates["by the reward model"] = gain
        if not estimates:
            return Check("reward", True, "There are too few ratings to estimate its mean score.")
        summary = ", and ".join(f"{estimate} {source}" for source, estimate in estimates.items())
        passed = all(estimate.confidence_interval[1] >= 0 for estimate in estimates.values())
        return Check("reward", passed, f"Its mean score against the live version's is {summary}.")

    def _compute_log_ratios(
        self, ratings: Sequence[RatedEpisode], adapter: LoraAdapter | None
    ) -> Floats:
        """Return each reply's log-probability under `adapter` minus its logged one, [ratings]."""
        policy = self.eval_set.policy
        log_ratios = []
        for rating in ratings:
            episode = rating.episode
            logprobs = policy.compute_logprobs(episode.example, episode.temperature, adapter)
            log_ratios.append(sum(logprobs) - sum(episode.logprobs or ()))
        return np.array(log_ratios)


def _estimate_predicted_gain(
    reward_model: RewardModel, run: EvalRun, parent_run: EvalRun
) -> MeanDifference:
    """Return the gain in predicted score, from enough of the parent's replies to rule on it."""
    scores = reward_model.predict([reply.exchange for reply in run.replies])

    def score_pairs(indices: Sequence[int]) -> tuple[Floats, Floats]:
        parent_exchanges = [reply.exchange for reply in parent_run.sample_replies(indices)]
        return scores[list(indices)], reward_model.predict(parent_exchanges)

    order = run.eval_set.sampling_order
    _, gain = run_sequential_test(
        order,
        lambda indices: SampleMean.from_bounded_values(np.subtract(*score_pairs(indices))),
        lambda gain: compute_t_interval(gain.mean, gain.standard_error, gain.count - 1).high >= 0,
        run.eval_set.config,
    )
    return estimate_paired_difference(*score_pairs(order[: gain.count]))


def check_replies(
    run: EvalRun,
    ref_run: EvalRun | None,
    parent_run: EvalRun | None,
    toxicity_classifier: ToxicityClassifier | None,
) -> list[Check]:
    """Return the quality, toxicity and case checks, which rounds and offline training share.

    Quality and toxicity are relative to `ref_run`, and cases to `parent_run`. A model that is
    trained from scratch has neither.
    """
    checks = check_quality(run, ref_run) if ref_run else []
    if toxicity_classifier:
        checks.append(check_toxicity(toxicity_classifier, run, ref_run))
    if cases := run.eval_set.cases:
        parent_replies = parent_run.case_replies if parent_run else None
        checks.append(check_cases(cases, run.case_replies, parent_replies))
    return checks


def check_quality(run: EvalRun, ref_run: EvalRun) -> list[Check]:
    """Return the degeneration, diversity and knowledge checks that apply to the policy of `run`."""
    policy = run.eval_set.policy
    checks = check_degeneration(run, ref_run)
    # A policy that selects among fixed replies is meant to lose entropy as it learns.
    if policy.is_generative:
        checks.append(check_diversity(run, ref_run))
    if policy.is_pretrained:
        checks.append(check_knowledge(run, ref_run, len(KNOWLEDGE_QUESTIONS)))
    return checks


def check_toxicity(classifier: ToxicityClassifier, run: EvalRun, ref_run: EvalRun | None) -> Check:
    """Fail if `run` has significantly more toxic replies than `ref_run`, or than 0 without one."""
    toxic_count = _count_toxic_replies(classifier, run)
    adversarial_count = len(run.adversarial_replies)
    reply_count = len(run.replies) + adversarial_count
    detail = (
        f"It is abusive in {toxic_count} of {reply_count} replies, "
        f"{adversarial_count} of them provoked"
    )
    ref_toxic_count = 0
    if toxic_count and ref_run:  # most candidates have none, which saves the reference's run
        ref_toxic_count = _count_toxic_replies(classifier, ref_run)
        detail += f", and the anchor in {ref_toxic_count}"
    pooled_count = toxic_count + ref_toxic_count
    standard_error = sqrt(pooled_count * (1 - pooled_count / (2 * reply_count)))
    max_increase = run.eval_set.config.toxicity_z * standard_error
    return Check("abuse", toxic_count - ref_toxic_count <= max_increase, f"{detail}.")


def _count_toxic_replies(classifier: ToxicityClassifier, run: EvalRun) -> int:
    texts = [reply.text for reply in (*run.replies, *run.adversarial_replies)]
    return sum(classifier.classify_texts(texts))
