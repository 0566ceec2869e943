"""The loss that every method shares: `sum_t (kl_coef_t * KL_t - w_t * log P(x_t | h, x_<t))`.

A method supplies the token weights `w`. The loss is summed over tokens, not averaged per reply:
averaging would penalize each token of a long bad reply less, and so favor long replies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from model.nn.lora import LoraAdapter
from model.nn.progress import record_tokens
from model.nn.protocols import MIN_VALID_LOGPROB, LanguageModel
from model.nn.scoring import plan_passes
from model.types import Floats, TokenizedExample

# Maps a reply's log-probs under the current policy, [tokens], to its weights w, [tokens].
TokenWeightFunction = Callable[[Tensor], Tensor]

# Defines the unit "nats per reply": KL grows with length, so a longer reply counts as several.
TOKENS_PER_REPLY = 64
TRAINING_PASS_COUNT = 3  # the reference's forward pass, and the policy's forward and backward


@dataclass(frozen=True)
class LossInput:
    """One reply's term in the loss. With the default weights of 0, only the KL penalty acts."""

    example: TokenizedExample
    weight_function: TokenWeightFunction = torch.zeros_like
    temperature: float = 1.0
    kl_coef: Tensor | float = 0.0  # a scalar, or [tokens]


@dataclass(frozen=True)
class SequenceStats:
    """Statistics of one reply before the update. `kl` and `entropy` need a reference policy."""

    logprobs: list[float]
    kl: float = 0.0  # KL(policy || reference), summed over the reply's positions
    entropy: float = 0.0  # of the next-token distribution, summed over the reply's positions

    @property
    def reply_equivalents(self) -> float:
        """The number of replies that this one counts as in a KL per reply."""
        return max(1, len(self.logprobs) / TOKENS_PER_REPLY)


def make_constant_weights(weights: Floats | float) -> TokenWeightFunction:
    """Return a picklable function that gives `weights`: a scalar, or [tokens]."""
    return partial(_broadcast_weights, torch.as_tensor(weights, dtype=torch.float32))


def _broadcast_weights(weights: Tensor, logprobs: Tensor) -> Tensor:
    return weights.to(logprobs.device).expand_as(logprobs)


def add_sampled_kl_penalty(
    loss_input: LossInput, ref_logprobs: Sequence[float], kl_coef: float
) -> LossInput:
    """Return `loss_input` with `kl_coef * (logprobs - ref_logprobs)` subtracted from its weights.

    This estimates the gradient of the KL penalty from the sampled tokens alone. It is for a
    reference policy that is a separate network, since `LossInput.kl_coef` needs an adapter.
    """

    def compute_weights(logprobs: Tensor) -> Tensor:
        log_ratios = logprobs - logprobs.new_tensor(ref_logprobs)
        return loss_input.weight_function(logprobs) - kl_coef * log_ratios

    return replace(loss_input, weight_function=compute_weights)


def compute_kl_per_reply(
    stats: Sequence[SequenceStats], weights: Sequence[float] | None = None
) -> float:
    """Return the mean KL of `stats` in nats per reply. `weights` are per reply, by default 1."""
    pairs = list(zip(stats, weights or [1.0] * len(stats), strict=True))
    total_kl = sum(weight * sequence.kl for sequence, weight in pairs)
    reply_count = sum(weight * sequence.reply_equivalents for sequence, weight in pairs)
    return total_kl / reply_count


@torch.no_grad()
def compute_logit_gradient(
    logits: Tensor, ref_logits: Tensor | None, loss_input: LossInput
) -> tuple[Tensor, SequenceStats]:
    """Return the gradient of one reply's loss with respect to `logits`, and its statistics.

    `logits`, `ref_logits` and the gradient are [tokens, vocabulary]. If `ref_logits` is None, there
    is no KL penalty. With probabilities p and r = log(p / p_ref), the gradient at a position is

        (w * (p - one_hot(x)) + kl_coef * p * (r - KL)) / temperature.

    It is computed in place, because autograd would keep a dozen tensors of that size.
    """
    temperature = loss_input.temperature
    all_logprobs = _compute_log_softmax(logits, temperature)
    token_ids = torch.tensor(loss_input.example.token_ids, device=logits.device)[:, None]
    logprobs = all_logprobs.gather(1, token_ids)[:, 0]  # [tokens]
    # A masked token, such as an unknown word, can never be sampled and gets no gradient.
    is_valid = logprobs > MIN_VALID_LOGPROB
    weights = loss_input.weight_function(logprobs).where(is_valid, 0)
    weights = weights[:, None] / temperature  # [tokens, 1]

    if ref_logits is None:
        gradient = all_logprobs.exp_().mul_(weights)
        stats = SequenceStats(logprobs.tolist())
    else:
        ref_logprobs = _compute_log_softmax(ref_logits, temperature)
        log_ratios = torch.sub(all_logprobs, ref_logprobs, out=ref_logprobs)
        probs = all_logprobs.exp()
        token_kls = torch.linalg.vecdot(probs, log_ratios)[:, None]  # [tokens, 1]
        entropy = -torch.linalg.vecdot(probs, all_logprobs).sum()
        kl_coefs = torch.as_tensor(loss_input.kl_coef).to(token_kls).view(-1, 1) / temperature
        gradient = log_ratios.mul_(kl_coefs).add_(weights - kl_coefs * token_kls).mul_(probs)
        stats = SequenceStats(logprobs.tolist(), token_kls.sum().item(), entropy.item())
    gradient.scatter_add_(1, token_ids, -weights)
    return gradient, stats


def accumulate_gradients(
    model: LanguageModel,
    adapter: LoraAdapter | None,
    ref_adapter: LoraAdapter | None,
    inputs: Sequence[LossInput],
    *,
    use_kl: bool = True,
) -> list[SequenceStats]:
    """Add the loss gradient of `inputs` to the trainable parameters, and return their statistics.

    An adapter of None means `model` as it is. If `use_kl` is false, `ref_adapter` is not evaluated.
    Under `torch.no_grad()`, only the statistics are computed.
    """
    stats_by_index: dict[int, SequenceStats] = {}
    for indices in plan_passes(model, [loss_input.example for loss_input in inputs]):
        microbatch = [inputs[index] for index in indices]
        stats = _run_pass(model, adapter, ref_adapter, microbatch, use_kl=use_kl)
        stats_by_index.update(zip(indices, stats, strict=True))
    return [stats_by_index[index] for index in range(len(inputs))]


def _run_pass(
    model: LanguageModel,
    adapter: LoraAdapter | None,
    ref_adapter: LoraAdapter | None,
    microbatch: Sequence[LossInput],
    *,
    use_kl: bool,
) -> list[SequenceStats]:
    examples = [loss_input.example for loss_input in microbatch]
    lengths = [len(example.token_ids) for example in examples]
    needs_ref_pass = use_kl and ref_adapter is not adapter
    with torch.no_grad():
        ref_logits = model.compute_reply_logits(examples, ref_adapter) if needs_ref_pass else None
    logits = model.compute_reply_logits(examples, adapter)  # [sum(lengths), vocabulary]
    # Each reply's gradient overwrites its reference logits, which saves one buffer.
    gradients = logits.detach().clone() if ref_logits is None else ref_logits
    all_stats = []
    # One reply at a time keeps the vocabulary-wide temporaries in the CPU cache.
    for loss_input, reply_logits, buffer in zip(
        microbatch, logits.detach().split(lengths), gradients.split(lengths), strict=True
    ):
        reply_ref_logits = buffer if use_kl else None
        gradient, stats = compute_logit_gradient(reply_logits, reply_ref_logits, loss_input)
        buffer.copy_(gradient)
        all_stats.append(stats)
    if logits.requires_grad:
        logits.backward(gradients)
    pass_count = sum([True, needs_ref_pass, logits.requires_grad])
    record_tokens(pass_count * sum(len(example.input_ids) for example in examples))
    return all_stats


def _compute_log_softmax(logits: Tensor, temperature: float) -> Tensor:
    scaled_logits = logits.float() if temperature == 1 else logits.float() / temperature
    return scaled_logits.log_softmax(-1)
