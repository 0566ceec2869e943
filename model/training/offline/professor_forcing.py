"""Professor Forcing (Lamb et al. 2016): likelihood, plus an adversarial loss on hidden states.

That loss makes the states of free running indistinguishable from those under teacher forcing. The
paper's discriminator is a bidirectional GRU over the gates' inputs; this one is a unidirectional
LSTM over the decoder's outputs. As in the paper, no gradient flows through the sampled tokens.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from model.policies.seq2seq.network import Seq2Seq
from model.training.offline.adversarial import compute_accuracy, compute_discriminator_loss
from model.training.offline.loop import Metrics
from model.training.offline.on_policy import IncompatibleMethodError, OnPolicyMethod, RolloutContext
from model.training.offline.trainable_policy import compute_mean_nll, make_weighted_example
from model.training.optimizers import ClippedAdamW
from model.types import TokenizedExample

_DISCRIMINATOR_HIDDEN_SIZE = 64
_DISCRIMINATOR_LEARNING_RATE = 2e-3
# The paper's thresholds on the discriminator's accuracy.
_MIN_ACCURACY = 0.75  # up to it, the adversarial gradient is noise and is not used
_MAX_ACCURACY = 0.99  # above it, the discriminator is not trained


class HiddenStateDiscriminator(nn.Module):
    def __init__(self, feature_size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(feature_size, _DISCRIMINATOR_HIDDEN_SIZE, batch_first=True)
        self.head = nn.Linear(_DISCRIMINATOR_HIDDEN_SIZE, 1)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """Return each reply's mean logit. `states` is [replies, tokens, features]."""
        outputs, _ = self.lstm(states)
        token_logits: Tensor = self.head(outputs)[..., 0]  # [replies, tokens], as is `mask`
        return (token_logits * mask).sum(1) / mask.sum(1)


class ProfessorForcing(OnPolicyMethod):
    def __init__(self, context: RolloutContext) -> None:
        super().__init__(context)
        network = self.trainable.policy.network
        if not isinstance(network, Seq2Seq):
            raise IncompatibleMethodError(
                "Professor Forcing needs a seq2seq version, because it trains recurrent states"
            )
        self._network = network
        self.discriminator = HiddenStateDiscriminator(network.feature_size).to(network.device)
        self._optimizer = ClippedAdamW(
            self.discriminator.parameters(), _DISCRIMINATOR_LEARNING_RATE
        )

    @property
    def optimizers(self) -> list[ClippedAdamW]:
        return [*super().optimizers, self._optimizer]

    def step(self, step_index: int, progress: float) -> Metrics:
        real_examples = self.sample_real_batch(self.context.batch_size)
        real_logits = self.compute_discriminator_logits(real_examples)
        fake_logits = self.compute_discriminator_logits(self.generate_rollouts(real_examples))
        accuracy = compute_accuracy(real_logits, fake_logits)
        if accuracy > _MIN_ACCURACY:
            # Only accumulated here: `train_step` applies it with the likelihood's gradient.
            adversarial_loss = softplus(-fake_logits).sum()
            parameters = self.trainable.optimizer.parameters
            torch.autograd.backward(adversarial_loss, retain_graph=True, inputs=parameters)
        if accuracy <= _MAX_ACCURACY:
            self._optimizer.minimize(compute_discriminator_loss(real_logits, fake_logits))
        inputs = [make_weighted_example(example, 1.0) for example in real_examples]
        with self.trainable.policy.enable_train_mode():
            stats = self.trainable.train_step(inputs)
        loss = compute_mean_nll(sequence.logprobs for sequence in stats)
        return {"loss": loss, "accuracy": accuracy}

    def compute_discriminator_logits(self, examples: Sequence[TokenizedExample]) -> Tensor:
        """Return the log-odds that the states of each of `examples` are teacher-forced."""
        logits: Tensor = self.discriminator(*self._network.compute_reply_features(examples))
        return logits
