"""A GAN trained through Gumbel-softmax samples (Kusner and Hernandez-Lobato 2016).

The paper gives the discriminator soft samples, and anneals their temperature. Here it gets hard
tokens, since softness alone would identify a sample, and only the gradient is soft: the
straight-through estimator (Jang et al. 2017).

A reply is sampled normally. Its Gumbel noise is then sampled given its tokens (Maddison et al.
2014), which has the same joint distribution and needs one parallel pass. The gradient reaches each
token's own logits, and does not flow through the tokens that were fed back as input.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from model.training.offline.adversarial import AdversarialMethod, compute_entropy_metrics
from model.training.offline.loop import Metrics
from model.training.offline.trainable_policy import TrainablePolicy
from model.types import TokenizedExample

_MAX_LOGITS_PER_PASS = 1 << 24


class GumbelSoftmaxGan(AdversarialMethod):
    def train_policy_step(self, lr_scale: float) -> Metrics:
        rollouts = self.generate_rollouts(self.sample_real_batch(self.context.batch_size))

        def compute_loss(embedding_delta: Tensor) -> Tensor:
            return -self.discriminator.forward(rollouts, embedding_delta=embedding_delta).mean()

        embeddings = self.discriminator.words.weight
        _, reply_logprobs = step_straight_through(
            self.trainable, rollouts, embeddings, compute_loss, lr_scale
        )
        return compute_entropy_metrics(reply_logprobs)


@torch.no_grad()
def add_conditional_gumbel_noise(logprobs: Tensor, token_ids: Tensor) -> Tensor:
    """Return `logprobs` plus Gumbel noise, conditioned on `token_ids` being the argmax.

    `logprobs` and the result are [tokens, vocabulary], and `token_ids` is [tokens, 1].
    """
    # Gumbel-max as competing exponentials: each token has an exponential arrival time whose rate
    # is its probability, and the earliest is sampled. The others arrive after it, memorylessly.
    exponentials = -torch.rand_like(logprobs).clamp_(min=1e-20).log_()
    log_min_time = exponentials.gather(1, token_ids).log_()
    log_times = torch.logaddexp(exponentials.log_().sub_(logprobs), log_min_time)
    return log_times.scatter_(1, token_ids, log_min_time).neg_()


def step_straight_through(
    trainable: TrainablePolicy,
    rollouts: Sequence[TokenizedExample],
    embeddings: Tensor,
    loss_function: Callable[[Tensor], Tensor],
    lr_scale: float,
) -> tuple[float, list[list[float]]]:
    """Take one policy step on `loss_function`. Return the loss and the log-probs of `rollouts`.

    `embeddings` is [vocabulary, embedding]. `loss_function` takes a zero tensor to add to the
    embedded replies, [replies, max length, embedding]. Backpropagation is split at that tensor, so
    that only `_MAX_LOGITS_PER_PASS` logits exist at a time.
    """
    vocabulary_size, embedding_size = embeddings.shape
    max_length = max(len(rollout.token_ids) for rollout in rollouts)
    embedding_delta = embeddings.new_zeros(len(rollouts), max_length, embedding_size)
    loss = loss_function(embedding_delta.requires_grad_())
    (embedding_grads,) = torch.autograd.grad(loss, embedding_delta)

    microbatch_size = max(1, _MAX_LOGITS_PER_PASS // (max_length * vocabulary_size))
    network = trainable.policy.network
    reply_logprobs: list[list[float]] = []
    for start in range(0, len(rollouts), microbatch_size):
        microbatch = rollouts[start : start + microbatch_size]
        lengths = [len(rollout.token_ids) for rollout in microbatch]
        token_grads = torch.cat(  # [tokens, embedding]
            [embedding_grads[index, :length] for index, length in enumerate(lengths, start)]
        )
        flat_ids = [token_id for rollout in microbatch for token_id in rollout.token_ids]
        token_ids = torch.tensor(flat_ids, device=token_grads.device)[:, None]
        logits = network.compute_reply_logits(microbatch, trainable.adapter).float()
        logprobs = logits.detach().log_softmax(-1)
        noise = add_conditional_gumbel_noise(logprobs, token_ids).sub_(logits.detach())
        soft_samples = (logits + noise).softmax(-1)  # [tokens, vocabulary]
        (soft_samples @ embeddings.detach()).backward(token_grads)
        token_logprobs = logprobs.gather(1, token_ids)[:, 0]
        reply_logprobs += (reply.tolist() for reply in token_logprobs.split(lengths))
    trainable.optimizer.step(lr_scale)
    return loss.item(), reply_logprobs
