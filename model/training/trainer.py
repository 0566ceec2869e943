"""Optimizer steps on the shared loss, and the adaptive KL coefficient of an online round."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from math import ceil, isfinite

import numpy as np
import torch

from model.config import DEFAULT_TRAINING_CONFIG, TrainingConfig
from model.loss import LossInput, SequenceStats, compute_kl_per_reply
from model.nn.lora import LoraAdapter
from model.policies.greedy_cache import GreedyReplyCache
from model.policies.policy import Policy
from model.training.advantages import AdvantageSample
from model.training.optimizers import Optimizer, WhitenedLoraOptimizer
from model.training.rehearsal import iter_rehearsal_examples


@dataclass(frozen=True)
class InitialState:
    """The parent version of a round. An adapter of None is the base model."""

    adapter: LoraAdapter | None = None
    ref_adapter: LoraAdapter | None = None
    optimizer_state: bytes | None = None
    kl: float = 0.0  # of `adapter` from `ref_adapter`, in nats per reply


@dataclass(frozen=True)
class StepMetrics:
    """Metrics of one optimizer step's minibatch, before the update and without rehearsal."""

    step: int  # counted from 1
    kl: float  # from the reference policy, in nats per reply
    entropy: float  # of the next-token distribution, in nats per token
    clip_fraction: float  # of the tokens, whose importance ratio was clipped
    mean_reward: float | None  # None for an SFT step


class PolicyTrainer[OptimizerType: Optimizer]:
    """A policy with the optimizer of its `adapter`, or of the whole model if that is None."""

    use_kl = False
    ref_adapter: LoraAdapter | None = None

    def __init__(
        self, policy: Policy, adapter: LoraAdapter | None, optimizer: OptimizerType
    ) -> None:
        self.policy = policy
        self.adapter = adapter
        self.optimizer = optimizer

    def train_step(self, inputs: Sequence[LossInput], lr_scale: float = 1.0) -> list[SequenceStats]:
        """Take one optimizer step on `inputs`, and return their statistics from before it."""
        stats = self.policy.accumulate_gradients(
            self.adapter, self.ref_adapter, inputs, use_kl=self.use_kl
        )
        self.optimizer.step(lr_scale)
        return stats


class LoraTrainer(PolicyTrainer[WhitenedLoraOptimizer]):
    """Trains an adapter near `target_kl`, with rehearsal at every step and weight averaging."""

    use_kl = True

    def __init__(
        self,
        policy: Policy,
        initial_state: InitialState,
        system_prompt: str,
        target_kl: float,
        backoff_factor: float = 1.0,
        *,
        config: TrainingConfig = DEFAULT_TRAINING_CONFIG,
        rng: np.random.Generator | None = None,
        ref_cache: GreedyReplyCache | None = None,
    ) -> None:
        """`backoff_factor` divides the learning rate and multiplies rehearsal's KL coefficient."""
        self.ema_adapter = initial_state.adapter or policy.initialize_adapter(config.lora_rank)
        adapter = self.ema_adapter.copy(policy.network.device, trainable=True)
        optimizer = WhitenedLoraOptimizer(adapter, initial_state.optimizer_state, config.optimizer)
        super().__init__(policy, adapter, optimizer)
        self._initial_state = initial_state
        self.config = config
        self.rng = rng or np.random.default_rng()
        self.kl = initial_state.kl  # the running estimate
        self.target_kl = target_kl
        self.step_count = 0
        self.reply_count = 0
        self.step_metrics: list[StepMetrics] = []
        self._rehearsal_examples = iter_rehearsal_examples(
            policy,
            initial_state.ref_adapter,
            system_prompt,
            ref_cache or GreedyReplyCache(),
            config.rehearsal,
            self.rng,
        )
        self._backoff_factor = backoff_factor
        # A parent near the target is itself an average, and counts as this many steps.
        self._initial_ema_steps = 1 + min(self.kl / target_kl, 1) ** 2 / config.min_ema_rate

    @property
    def kl_coef(self) -> float:
        """The KL coefficient: a power of `kl / target_kl`, so it has no integral windup."""
        config = self.config.kl
        ratio = self.kl / self.target_kl
        exponent = config.exponent_above_target if ratio > 1 else config.exponent_below_target
        kl_coef = config.coef_at_target * ratio**exponent
        return float(np.clip(kl_coef, config.min_coef, config.max_coef))

    def train_epoch(self, samples: Sequence[AdvantageSample], lr_scale: float) -> None:
        """Train once on `samples`. Minibatches are strided, so each gets some of the first ones."""
        minibatch_size = self.config.minibatch_size
        max_ratio = self.config.advantages.max_importance_ratio
        minibatch_count = ceil(len(samples) / minibatch_size)
        for offset in range(minibatch_count):
            minibatch = samples[offset::minibatch_count]
            weights = [sample.weight for sample in minibatch]
            inputs = [sample.to_loss_input(self.kl_coef, max_ratio) for sample in minibatch]
            # The optimizer normalizes every gradient, so a low total weight must shorten the step.
            weight_scale = min(1, sum(weights) / minibatch_size)
            stats = self._update_adapter(inputs, lr_scale * weight_scale)
            kl = compute_kl_per_reply(stats, weights)
            mean_reward = np.average([sample.reward for sample in minibatch], weights=weights)
            clip_fraction = _compute_clip_fraction(minibatch, stats, max_ratio)
            self._record_step(stats, kl, clip_fraction, float(mean_reward))
            self.update_kl_estimate(kl, len(minibatch))

    def train_step(self, inputs: Sequence[LossInput], lr_scale: float = 1.0) -> list[SequenceStats]:
        """Take one SFT step on `inputs`, and return their statistics from before it."""
        stats = self._update_adapter(inputs, lr_scale)
        self._record_step(stats, compute_kl_per_reply(stats), clip_fraction=0.0, mean_reward=None)
        return stats

    def update_kl_estimate(self, kl: float, reply_count: int) -> None:
        """Move the running estimate toward `kl`, which was measured on `reply_count` replies."""
        self.kl += self.config.kl.estimate_update_rate * (kl - self.kl)
        self.reply_count += reply_count

    def _update_adapter(self, inputs: Sequence[LossInput], lr_scale: float) -> list[SequenceStats]:
        initial_state = self._initial_state
        if not self.step_count and initial_state.adapter is initial_state.ref_adapter:
            # The policy is still its reference, so the KL penalty has no gradient.
            self.ref_adapter = self.adapter
            all_inputs = inputs
        else:
            self.ref_adapter = initial_state.ref_adapter
            all_inputs = [*inputs, *self._sample_rehearsal_inputs()]
        stats = super().train_step(all_inputs, lr_scale / self._backoff_factor)
        self.step_count += 1
        # Near the target the steps are mostly noise, which a long average cancels.
        ema_rate = max(
            1 - self.kl / self.target_kl,
            1 / (self.step_count + self._initial_ema_steps),
            self.config.min_ema_rate,
        )
        self.ema_adapter = self.ema_adapter.lerp(self.adapter, ema_rate)
        return stats[: len(inputs)]

    def _sample_rehearsal_inputs(self) -> list[LossInput]:
        config = self.config.rehearsal
        examples = islice(self._rehearsal_examples, config.examples_per_step)
        kl_coef = config.kl_coef * self._backoff_factor
        return [LossInput(example, kl_coef=kl_coef) for example in examples]

    def _record_step(
        self,
        stats: Sequence[SequenceStats],
        kl: float,
        clip_fraction: float,
        mean_reward: float | None,
    ) -> None:
        token_count = sum(len(sequence.logprobs) for sequence in stats)
        entropy = sum(sequence.entropy for sequence in stats) / token_count
        # JSON cannot hold NaN. The gate reports a diverged round in its `finite` check.
        if all(map(isfinite, (kl, entropy, mean_reward or 0))):
            metrics = StepMetrics(self.step_count, float(kl), entropy, clip_fraction, mean_reward)
            self.step_metrics.append(metrics)


def _compute_clip_fraction(
    samples: Sequence[AdvantageSample], stats: Sequence[SequenceStats], max_ratio: float
) -> float:
    ratios = [
        sample.compute_importance_ratios(torch.tensor(sequence.logprobs))
        for sample, sequence in zip(samples, stats, strict=True)
    ]
    return (torch.cat(ratios) > max_ratio).float().mean().item()
