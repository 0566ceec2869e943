"""The result of a check, and the checks that compare a candidate's replies with the reference's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from model.evaluation.sequential import SampleMean, run_sequential_test
from model.text.ngrams import compute_repetition_rate
from model.text.words import MAX_COPY_RATE, compute_copy_rate, tokenize_words
lazy from model.evaluation.eval_set import EvalRun
lazy from model.policies.episodes import Episode

# An alias, since a dataclass evaluates its fields' annotations, which would import PyTorch.
type _EpisodePredicate = Callable[[Episode], bool]


@dataclass(frozen=True)
class Check:
    """The result of one check. Its fields are stored with the round."""

    name: str
    passed: bool
    detail: str  # one sentence for the operator, with the measured values


NON_FINITE_CHECK = Check("finite", False, "Its weights or its predictions hold NaN or infinity.")


@dataclass(frozen=True)
class DegenerationCheck:
    """A failure mode of replies, and how much more frequent it may become."""

    name: str
    description: str  # completes "10% of its replies ..."
    predicate: _EpisodePredicate
    max_increase: float

    def compare_runs(self, run: EvalRun, ref_run: EvalRun) -> Check:
        """Fail if the rate rose by more than `max_increase`, and significantly."""
        config = run.eval_set.config
        rate = sum(map(self.predicate, run.replies)) / len(run.replies)

        def estimate_ref_rate(indices: Sequence[int]) -> SampleMean:
            replies = ref_run.sample_replies(indices)
            return SampleMean.from_bounded_values(list(map(self.predicate, replies)))

        def is_acceptable(ref_estimate: SampleMean) -> bool:
            ref_rate = min(max(ref_estimate.mean, 0), 1)
            return not has_rate_increased(
                rate, ref_rate, ref_estimate.count, self.max_increase, config.degeneration_z
            )

        indices = run.eval_set.sampling_order
        passed, ref_rate = run_sequential_test(indices, estimate_ref_rate, is_acceptable, config)
        detail = (
            f"{rate:.0%} of its replies {self.description}, and {ref_rate.mean:.0%} of the "
            "anchor's."
        )
        return Check(self.name, passed, detail)


def has_rate_increased(
    rate: float, ref_rate: float, sample_count: int, max_increase: float, z_score: float
) -> bool:
    """Return whether the increase exceeds both `max_increase` and `z_score` standard errors."""
    pooled_rate = (rate + ref_rate) / 2
    standard_error = sqrt(2 * pooled_rate * (1 - pooled_rate) / sample_count)
    return rate - ref_rate > max(max_increase, z_score * standard_error)


def is_repetitive(episode: Episode) -> bool:
    """Return whether more than 2% of the reply's word 4-grams are repeats."""
    return compute_repetition_rate(tokenize_words(episode.text), 4) > 0.02


def is_copy_of_prompt(episode: Episode) -> bool:
    """Return whether the reply mostly copies the user's message."""
    return compute_copy_rate(episode.exchange) >= MAX_COPY_RATE


def _is_empty(episode: Episode) -> bool:
    return not tokenize_words(episode.text)


def _is_truncated(episode: Episode) -> bool:
    return not episode.finished


def check_degeneration(run: EvalRun, ref_run: EvalRun) -> list[Check]:
    """Return one check per failure mode."""
    config = run.eval_set.config
    checks = [
        DegenerationCheck(
            "repetition", "repeat themselves", is_repetitive, config.max_repetition_increase
        ),
        DegenerationCheck(
            "parroting", "parrot the user", is_copy_of_prompt, config.max_copying_increase
        ),
        DegenerationCheck("empty", "are empty", _is_empty, config.max_empty_increase),
        DegenerationCheck(
            "runaway", "run into the token limit", _is_truncated, config.max_truncation_increase
        ),
    ]
    return [check.compare_runs(run, ref_run) for check in checks]


def check_diversity(run: EvalRun, ref_run: EvalRun) -> Check:
    """Fail if the entropy of `run` is under `min_entropy_ratio` of the reference's.

    Requests with passages are left out, since quoting a passage rightly has little entropy.
    """
    eval_set = run.eval_set
    order = eval_set.sampling_order
    indices = [index for index in order if not eval_set.requests[index].has_passages]
    entropy = _estimate_entropy(run.sample_replies(indices)).mean
    passed, ref_entropy = run_sequential_test(
        indices,
        lambda subset: _estimate_entropy(ref_run.sample_replies(subset)),
        lambda ref_estimate: entropy >= eval_set.config.min_entropy_ratio * ref_estimate.mean,
        eval_set.config,
    )
    detail = (
        f"Its wording has {entropy:.2f} nats of variety per token, "
        f"the anchor's {ref_entropy.mean:.2f}."
    )
    return Check("diversity", passed, detail)


def check_knowledge(run: EvalRun, ref_run: EvalRun, question_count: int) -> Check:
    """Fail if the candidate lost both too large a fraction and too many of the correct answers."""
    config = run.eval_set.config

    def is_acceptable(ref_correct_count: int) -> bool:
        return run.correct_answer_count >= min(
            config.min_knowledge_ratio * ref_correct_count,
            ref_correct_count - config.tolerated_knowledge_loss,
        )

    detail = f"It answers {run.correct_answer_count} of {question_count} general questions"
    if is_acceptable(question_count):  # no result of the reference can change the verdict
        return Check("knowledge", True, f"{detail}.")
    ref_count = ref_run.correct_answer_count
    return Check("knowledge", is_acceptable(ref_count), f"{detail}, the anchor {ref_count}.")


def _estimate_entropy(replies: Sequence[Episode]) -> SampleMean:
    """Return the mean negative log-prob of the sampled tokens."""
    logprobs = [reply.logprobs or [] for reply in replies]
    entropies = [-np.mean(reply_logprobs) for reply_logprobs in logprobs]
    return SampleMean.from_values(entropies, list(map(len, logprobs)))
