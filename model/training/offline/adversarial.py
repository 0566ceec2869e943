"""Alternating discriminator and policy steps, with teacher forcing (Li et al. 2017).

The papers alternate in long phases over a stored set of samples. Here each discriminator step uses
fresh samples, so the discriminator cannot memorize them.

After maximum likelihood, a small discriminator finds few differences, so its signal is mostly
noise. Shuffled negatives, which the papers lack, make it sensitive to word order. With them, the
policy converges to a narrower distribution than the data's. It can also exploit them: melodies
differ from shuffled ones by repeated notes, so it learns to repeat one note. Such a run therefore
keeps the weights whose samples have the highest BLEU against the validation replies.
"""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from model.loss import LossInput
from model.rewards.discriminator import Discriminator
from model.training.offline.config import AdversarialConfig
from model.training.offline.loop import ENTROPY, Metrics, seed_sampling
from model.training.offline.on_policy import OnPolicyMethod, RolloutContext, get_lr_scale
from model.training.offline.sequence_rewards import make_bleu_reward
from model.training.offline.trainable_policy import compute_mean_nll, make_weighted_examples
from model.training.optimizers import ClippedAdamW
from model.types import Floats, TokenizedExample

_SECOND_LOWEST_NLL = "second lowest NLL"
# Of `min_entropy`. Mode collapse can begin with a few very likely replies, at a normal mean NLL.
_MIN_SAMPLE_NLL_RATIO = 1 / 8
_VALIDATION_BATCH_COUNT = 8
_VALIDATION_BLEU_ORDER = 4


def compute_entropy_metrics(reply_logprobs: Sequence[Sequence[float]]) -> Metrics:
    """Return the metrics that detect mode collapse, from the log-probs of sampled replies."""
    reply_nlls = sorted(compute_mean_nll([logprobs]) for logprobs in reply_logprobs)
    # Not the lowest, because a healthy model also samples a repetition loop occasionally.
    return {ENTROPY: compute_mean_nll(reply_logprobs), _SECOND_LOWEST_NLL: reply_nlls[1]}


def compute_discriminator_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    """Return the binary cross-entropy. At its minimum, a logit is log(P_data(x) / P_policy(x))."""
    total_loss = softplus(-real_logits).sum() + softplus(fake_logits).sum()
    return total_loss / (len(real_logits) + len(fake_logits))


def compute_accuracy(real_logits: Tensor, fake_logits: Tensor) -> float:
    return float(torch.cat([real_logits > 0, fake_logits <= 0]).float().mean())


class DiscriminatorTraining(OnPolicyMethod):
    """Trains only the discriminator."""

    scores_every_prefix = False

    def __init__(self, context: RolloutContext, config: AdversarialConfig) -> None:
        super().__init__(context)
        self.config = config
        self.discriminator = Discriminator.for_policy(self.trainable.policy, config.encoder_type)
        self._optimizer = ClippedAdamW(
            self.discriminator.trainable_parameters, config.discriminator_learning_rate
        )

    @property
    def optimizers(self) -> list[ClippedAdamW]:
        return [*super().optimizers, self._optimizer]

    def step(self, step_index: int, progress: float) -> Metrics:
        real_examples = self.sample_real_batch(self.context.batch_size)
        shuffled_count = int(self.config.shuffled_negative_ratio * len(real_examples))
        fake_examples = list(map(self._shuffle_tokens, real_examples[:shuffled_count]))
        fake_examples += self.generate_rollouts(real_examples[shuffled_count:])
        return self.train_discriminator_step(real_examples, fake_examples, get_lr_scale(progress))

    def train_discriminator_step(
        self,
        real_examples: Sequence[TokenizedExample],
        fake_examples: Sequence[TokenizedExample],
        lr_scale: float = 1,
    ) -> Metrics:
        """Take one discriminator step, and return its loss and accuracy from before the step."""
        logits = self.discriminator([*real_examples, *fake_examples], self.scores_every_prefix)
        real_count = len(real_examples)
        if self.scores_every_prefix:
            real_count = sum(len(example.token_ids) + 1 for example in real_examples)
        real_logits = logits[:real_count]
        fake_logits = logits[real_count:]
        loss = compute_discriminator_loss(real_logits, fake_logits)
        return {
            "loss": self._optimizer.minimize(loss, lr_scale),
            "accuracy": compute_accuracy(real_logits, fake_logits),
        }

    def _shuffle_tokens(self, example: TokenizedExample) -> TokenizedExample:
        """Return `example` with its reply's tokens shuffled, except for the last one."""
        *token_ids, last_id = example.token_ids
        self.rng.shuffle(token_ids)
        return TokenizedExample(example.prompt_ids, [*token_ids, last_id])


class AdversarialMethod(DiscriminatorTraining):
    """After the discriminator's warmup, alternates its steps with policy steps."""

    _validation_loss: float | None = None  # cached until the next policy step

    def step(self, step_index: int, progress: float) -> Metrics:
        warmup_ratio = self.config.discriminator_warmup_ratio
        if progress < warmup_ratio:
            return super().step(step_index, progress / warmup_ratio)
        # `discriminator_steps` may be fractional: 0.1 is one step in every ten.
        step_ratio = self.config.discriminator_steps
        step_count = int((step_index + 1) * step_ratio) - int(step_index * step_ratio)
        metrics: Metrics = {}
        for _ in range(step_count):
            metrics = super().step(step_index, progress=0)  # at the full learning rate
        policy_progress = (progress - warmup_ratio) / (1 - warmup_ratio)
        metrics |= self.train_policy_step(get_lr_scale(policy_progress))
        self._validation_loss = None
        self._stop_on_collapse(metrics)
        return metrics

    def compute_validation_loss(self) -> float | None:
        """Return 1 minus the mean BLEU of samples, if there are shuffled negatives."""
        examples = self.context.validation_examples
        if self._validation_loss is None and examples and self.config.shuffled_negative_ratio:
            seed_sampling(0)  # so that evaluations differ only by the weights
            sample_count = _VALIDATION_BATCH_COUNT * self.context.batch_size
            samples = self.generate_rollouts(list(islice(cycle(examples), sample_count)))
            scores = make_bleu_reward(examples, _VALIDATION_BLEU_ORDER)(samples)
            self._validation_loss = 1 - float(scores.mean())
        return self._validation_loss

    @abstractmethod
    def train_policy_step(self, lr_scale: float) -> Metrics:
        """Take one policy step. Return metrics that include those of `compute_entropy_metrics`."""

    def _stop_on_collapse(self, metrics: Metrics) -> None:
        min_entropy = self.config.min_entropy
        min_sample_nll = _MIN_SAMPLE_NLL_RATIO * min_entropy
        if metrics[ENTROPY] < min_entropy:
            self.stop_reason = f"the entropy fell under {min_entropy:g} nats per token"
        elif metrics[_SECOND_LOWEST_NLL] < min_sample_nll:
            self.stop_reason = f"two samples' NLL fell under {min_sample_nll:g} nats per token"


class WeightedAdversarialMethod(AdversarialMethod):
    """An adversarial method whose policy step is the shared loss, with `compute_weights` as w."""

    @abstractmethod
    def compute_weights(self, rollouts: Sequence[TokenizedExample]) -> Sequence[Floats] | Floats:
        """Return the weights of each of `rollouts`: a scalar, or [tokens]."""

    def train_policy_step(self, lr_scale: float) -> Metrics:
        rollouts = self.generate_rollouts(self.sample_real_groups())
        inputs = make_weighted_examples(rollouts, self.compute_weights(rollouts))
        if self.config.teacher_forcing != "none":
            inputs += self._sample_teacher_forcing_inputs(len(rollouts))
        stats = self.trainable.train_step(inputs, lr_scale)
        return compute_entropy_metrics([sequence.logprobs for sequence in stats[: len(rollouts)]])

    def _sample_teacher_forcing_inputs(self, rollout_count: int) -> list[LossInput]:
        real_count = max(1, round(self.config.teacher_forcing_ratio * rollout_count))
        real_examples = self.sample_real_batch(real_count)
        weights: Floats = np.ones(real_count)
        if self.config.teacher_forcing == "score":
            weights = self.discriminator.predict_probabilities(real_examples)
        return make_weighted_examples(real_examples, weights)
