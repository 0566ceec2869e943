"""The gate's check that a candidate's replies still address their prompts."""

from collections.abc import Sequence
from functools import partial

from model.evaluation.checks import Check
from model.evaluation.eval_set import DEFAULT_PROMPTS, EvalRun
from model.evaluation.sequential import SampleMean, run_sequential_test
from model.policies.episodes import GenerationRequest
from model.policies.policy import Policy
from model.rewards.relevance import RelevanceScorer, can_score_relevance
from model.text.encoder import SentenceEncoder
from model.types import Floats, Message


def create_relevance_scorer(
    policy: Policy, encoder: SentenceEncoder | None, requests: Sequence[GenerationRequest]
) -> RelevanceScorer | None:
    """Return a scorer whose distractors are `requests`, or None if relevance can't be measured."""
    if encoder is None or not policy.uses_history:
        return None
    default_histories = ([Message("user", prompt)] for prompt in DEFAULT_PROMPTS)
    return RelevanceScorer(
        encoder, [*(request.history for request in requests), *default_histories]
    )


def check_relevance(
    scorer: RelevanceScorer, run: EvalRun, ref_run: EvalRun, parent_run: EvalRun, kl: float
) -> list[Check]:
    """Return the check, or none if too few prompts can be scored. `kl` is from the reference.

    It fails if relevance is significantly more than `max_relevance_decrease` under the reference's,
    and also under the parent's. Otherwise a parent that has lost relevance could have no child.
    """
    config = run.eval_set.config
    requests = run.eval_set.requests
    order = [index for index in run.eval_set.sampling_order if can_score_relevance(requests[index])]
    if len(order) < config.min_relevance_prompts:
        return []
    if kl <= config.small_kl:
        order = order[: config.sequential_batch_size]

    def score_replies(scored_run: EvalRun, indices: Sequence[int]) -> Floats:
        return scorer.predict([reply.exchange for reply in scored_run.sample_replies(indices)])

    def estimate_decrease(baseline_run: EvalRun, indices: Sequence[int]) -> SampleMean:
        decreases = score_replies(baseline_run, indices) - score_replies(run, indices)
        return SampleMean.from_bounded_values(decreases)

    def is_acceptable(decrease: SampleMean) -> bool:
        lower_bound = decrease.mean - config.degeneration_z * decrease.standard_error
        return lower_bound <= config.max_relevance_decrease

    passed, decrease = run_sequential_test(
        order, partial(estimate_decrease, ref_run), is_acceptable, config
    )
    indices = order[: decrease.count]
    relevance = float(score_replies(run, indices).mean())
    detail = (
        f"{relevance:.0%} of its replies can be matched to their prompt, and "
        f"{relevance + decrease.mean:.0%} of the anchor's"
    )
    if not passed and parent_run is not ref_run:
        decrease = estimate_decrease(parent_run, indices)
        passed = decrease.mean <= decrease.standard_error  # tight, since these losses accumulate
        detail += f" and {relevance + decrease.mean:.0%} of the live version's"
    return [Check("relevance", passed, f"{detail}.")]
