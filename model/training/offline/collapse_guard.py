"""Stops a run before its samples would fail the gate's diversity or repetition check.

Like the gate, it samples at the serving temperature. The training batch cannot replace that: at a
temperature of 1, entropy falls by a much smaller fraction, and repetition loops are rare.
"""

from collections.abc import Sequence
from functools import cached_property
from statistics import fmean

from model.config import GateConfig
from model.evaluation.checks import has_rate_increased, is_repetitive
from model.nn.lora import LoraAdapter
from model.policies.episodes import Episode, GenerationRequest
from model.policies.policy import Policy
from model.training.offline.loop import ENTROPY, Metrics, seed_sampling
from model.training.offline.on_policy import RolloutContext, decode_reply
from model.training.offline.reference_policy import ReferencePolicy
from model.training.offline.trainable_policy import compute_mean_nll
from model.types import SamplingParams, TokenizedExample

# The margins cover the steps between two checks, and the sampling error of the gate's estimates.
DEFAULT_MIN_ENTROPY_RATIO = round(GateConfig.min_entropy_ratio + 0.1, 2)
_MAX_REPETITION_INCREASE = GateConfig.max_repetition_increase / 2
# A check samples one batch, and confirms a bad result on this many, so noise rarely stops a run.
_CONFIRMATION_BATCH_COUNT = 4


class CollapseGuard:
    """Compares the policy with its state when this object was created."""

    def __init__(
        self,
        context: RolloutContext,
        min_entropy_ratio: float,
        temperature: float,
        batch_size: int,
        check_interval: int,
    ) -> None:
        """A check runs every `check_interval` steps, and samples `batch_size` replies or more."""
        self._trainable = context.trainable
        self._reference = ReferencePolicy(context.trainable)
        self._min_entropy_ratio = min_entropy_ratio
        self._sampling = SamplingParams(context.trainable.max_tokens, temperature)
        self._check_interval = check_interval
        count = _CONFIRMATION_BATCH_COUNT * batch_size
        # Evenly spaced, because a file may be ordered by topic.
        indices = (index * len(context.examples) // count for index in range(count))
        self._prompts = [context.examples[index].prompt_ids for index in indices]

    def get_stop_reason(self, step_count: int, metrics: Metrics) -> str:
        """Return why to stop after the step that returned `metrics`, or "" to continue."""
        is_policy_step = ENTROPY in metrics  # a discriminator's or a critic's warmup reports none
        if not is_policy_step or step_count % self._check_interval:
            return ""
        # One batch first, and all prompts only if that one fails.
        return self._check(step_count, _CONFIRMATION_BATCH_COUNT) and self._check(step_count, 1)

    def _check(self, seed: int, stride: int) -> str:
        """Return the failure on every `stride`-th prompt, or "" if there is none."""
        trainable = self._trainable
        ref_episodes = self._ref_episodes[::stride]
        episodes = self._sample(trainable.policy, trainable.adapter, self._prompts[::stride], seed)
        prefix = f"at temperature {self._sampling.temperature:g}"
        entropy = _compute_entropy(episodes)
        ref_entropy = _compute_entropy(ref_episodes)
        if entropy < self._min_entropy_ratio * ref_entropy:
            return (
                f"{prefix} the entropy fell from {ref_entropy:.2f} to {entropy:.2f} nats per "
                f"token, under --min-entropy-ratio {self._min_entropy_ratio:g}"
            )
        rate = fmean(map(is_repetitive, episodes))
        ref_rate = fmean(map(is_repetitive, ref_episodes))
        if has_rate_increased(
            rate, ref_rate, len(self._prompts), _MAX_REPETITION_INCREASE, GateConfig.degeneration_z
        ):
            return f"{prefix} repetitive samples rose from {ref_rate:.0%} to {rate:.0%}"
        return ""

    @cached_property
    def _ref_episodes(self) -> list[Episode]:
        return self._sample(self._reference.policy, self._reference.adapter, self._prompts, seed=0)

    def _sample(
        self, policy: Policy, adapter: LoraAdapter | None, prompts: Sequence[list[int]], seed: int
    ) -> list[Episode]:
        """Return one reply to each of `prompts`. `seed` makes a resumed run draw the same ones."""
        seed_sampling(seed)
        sampling = self._sampling
        replies = policy.sample_rollouts(
            [TokenizedExample(prompt_ids, []) for prompt_ids in prompts],
            [(index, 0) for index in range(len(prompts))],
            adapter,
            sampling.max_tokens,
            sampling.temperature,
        )
        samples = list(map(TokenizedExample, prompts, replies, strict=True))
        reply_logprobs = policy.compute_batch_logprobs(samples, adapter, sampling.temperature)
        return [
            Episode(
                GenerationRequest((), prompt_ids, sampling),
                token_ids,
                decode_reply(policy, token_ids, prompt_ids),
                finished=token_ids[-1] in policy.renderer.stop_ids,
                logprobs=logprobs,
            )
            for prompt_ids, token_ids, logprobs in zip(
                prompts, replies, reply_logprobs, strict=True
            )
        ]


def _compute_entropy(episodes: Sequence[Episode]) -> float:
    return compute_mean_nll(episode.logprobs or [] for episode in episodes)
