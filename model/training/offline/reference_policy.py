"""The frozen starting policy, and the KL penalty that keeps the trained one near it."""

from collections.abc import Sequence
from dataclasses import replace

from model.loss import LossInput, add_sampled_kl_penalty
from model.training.offline.trainable_policy import TrainablePolicy


class ReferencePolicy:
    """A frozen copy of the policy before training."""

    def __init__(self, trainable: TrainablePolicy) -> None:
        self.policy = trainable.policy.copy_trainable_parameters()
        self.adapter = trainable.adapter and trainable.adapter.copy(self.policy.network.device)

    def add_kl_penalty(
        self, inputs: Sequence[LossInput], kl_coef: float, temperature: float = 1.0
    ) -> list[LossInput]:
        """Return `inputs`, which were sampled at `temperature`, with a sampled KL penalty.

        The loss's exact KL term needs the reference to be an adapter, which a seq2seq one is not.
        """
        examples = [loss_input.example for loss_input in inputs]
        ref_logprobs = self.policy.compute_batch_logprobs(examples, self.adapter, temperature)
        return [
            add_sampled_kl_penalty(replace(loss_input, temperature=temperature), logprobs, kl_coef)
            for loss_input, logprobs in zip(inputs, ref_logprobs, strict=True)
        ]
