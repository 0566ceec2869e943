"""The stages of a generator's round, with the work that each is expected to take."""

from collections.abc import Sequence
from enum import StrEnum
from statistics import fmean

from model.evaluation.eval_set import KNOWLEDGE_QUESTIONS
from model.loss import TRAINING_PASS_COUNT
from model.policies.episodes import Episode
from model.training.online.config import RoundConfig
from model.training.online.data import RoundDataset

_QUESTION_TOKENS = 50  # of a built-in question, with the system prompt and the answer
# Typical fractions of `GateConfig.prompt_count` at which the sequential tests stop.
_KL_SAMPLE_FRACTION = 2 / 3
_REFERENCE_SAMPLE_FRACTION = 1


class Stage(StrEnum):
    """The values are shown to the operator."""

    DEMONSTRATIONS = "Learning from demonstrations"
    IMPLICIT_FEEDBACK = "Learning from unspoken feedback"
    ANSWERS = "Learning to answer from passages"
    RATINGS = "Learning from the ratings"
    ROLLOUTS = "Practising on fresh replies"
    KL = "Measuring the drift"
    CHECKS = "Checking the candidate"


def estimate_stage_tokens(
    dataset: RoundDataset,
    answers: Sequence[Episode],
    rated_sample_count: int,
    rollout_token_budget: int,
    config: RoundConfig,
) -> dict[str, float]:
    """Return each stage's work, in forward passes over one token."""
    training = config.training
    rehearsal_tokens = training.rehearsal.examples_per_step * _QUESTION_TOKENS

    def estimate_training_tokens(sample_count: float, sample_length: float) -> float:
        tokens_per_sample = sample_length + rehearsal_tokens / training.minibatch_size
        return TRAINING_PASS_COUNT * sample_count * tokens_per_sample

    negatives = [negative.episode for negative in dataset.implicit_negatives]
    rated = [rating.episode for rating in dataset.rated]
    rated_length = _compute_mean_length(rated)
    rollout_count = rollout_token_budget / rated_length
    rollouts = training.policy_gradient
    trained_count = rollout_count * rollouts.trained_rollout_fraction
    eval_length = _compute_mean_length(
        [*rated, *negatives, *dataset.demonstrations], config.gate.max_reply_tokens
    )
    eval_tokens = config.gate.prompt_count * eval_length
    kl_tokens = _KL_SAMPLE_FRACTION * eval_tokens
    # Candidate replies that the KL estimate did not need, the reference's, and the questions.
    check_tokens = eval_tokens - kl_tokens + _REFERENCE_SAMPLE_FRACTION * eval_tokens
    check_tokens += 2 * len(KNOWLEDGE_QUESTIONS) * _QUESTION_TOKENS
    return {
        Stage.DEMONSTRATIONS: estimate_training_tokens(
            len(dataset.demonstrations), _compute_mean_length(dataset.demonstrations)
        ),
        Stage.IMPLICIT_FEEDBACK: estimate_training_tokens(
            len(negatives), _compute_mean_length(negatives)
        ),
        Stage.ANSWERS: estimate_training_tokens(len(answers), _compute_mean_length(answers)),
        Stage.RATINGS: estimate_training_tokens(rated_sample_count, rated_length),
        Stage.ROLLOUTS: rollout_token_budget
        + estimate_training_tokens(trained_count, rated_length),
        Stage.KL: 3 * kl_tokens,  # sampled, and then scored by the candidate and the reference
        Stage.CHECKS: check_tokens,
    }


def _compute_mean_length(episodes: Sequence[Episode], max_reply_tokens: int | None = None) -> float:
    lengths = [
        len(episode.request.prompt_ids) + len(episode.token_ids[:max_reply_tokens])
        for episode in episodes
    ]
    return fmean(lengths or [_QUESTION_TOKENS])
