"""Samples tokens from logits, and reports log-probs before and after the logit processors."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from model.types import SamplingParams, Token

_MAX_UNIFORM = 1 - 2**-23  # below 1 in float32
# A cumulative sum over the whole vocabulary would cost more than the softmax.
_CDF_BLOCK_SIZE = 128
# Top-p looks at this many tokens first, because sorting the whole vocabulary is slow.
_TOP_P_CANDIDATE_COUNT = 512


class TokenConstraint(Protocol):
    """Restricts one sequence to a grammar."""

    def compute_mask(self, output_tokens: Sequence[Token]) -> Tensor:
        """Return which tokens may follow `output_tokens`, as booleans, [vocabulary]."""


@dataclass(frozen=True)
class SamplingState:
    """One sequence's input to the sampler for one step."""

    sampling: SamplingParams
    output_tokens: Sequence[Token]
    uniform: float  # from the sequence's own generator, so that a seed is independent of the batch
    prompt_ids: Sequence[int] = ()
    constraint: TokenConstraint | None = None


def sample(logits: Tensor, states: Sequence[SamplingState]) -> list[Token]:
    """Return one token for each row of `logits`, [sequence, vocabulary], and its state.

    Overwrites `logits`, because faulting in the pages of a copy costs more than the softmax.
    """
    temperatures = [state.sampling.scoring_temperature for state in states]
    scaled_logits = logits.float().div_(torch.tensor(temperatures, device=logits.device)[:, None])
    # The other rows need the log-prob of only their sampled token.
    policy_logprobs = {
        row: scaled_logits[row].log_softmax(-1)
        for row, state in enumerate(states)
        if state.sampling.uses_logit_processors or state.sampling.top_logprobs or state.constraint
    }
    sampler_logprobs = {
        row: _apply_logit_processors(scaled_logits[row], states[row]) for row in policy_logprobs
    }
    probs = torch.softmax(scaled_logits, -1, out=scaled_logits)
    for row, logprobs in sampler_logprobs.items():
        probs[row] = logprobs.exp()

    uniforms = torch.tensor([state.uniform for state in states], device=logits.device)[:, None]
    sampled_ids = sample_inverse_cdf(probs, uniforms)
    for row, state in enumerate(states):
        if state.sampling.is_greedy:
            sampled_ids[row] = probs[row].argmax()
    sampled_logprobs = probs.gather(1, sampled_ids).log()[:, 0].tolist()

    tokens = []
    for row, token_id in enumerate(sampled_ids[:, 0].tolist()):
        if row in policy_logprobs:
            token = Token(
                token_id,
                policy_logprobs[row][token_id].item(),
                sampler_logprobs[row][token_id].item(),
                _get_top_logprobs(sampler_logprobs[row], states[row].sampling.top_logprobs),
            )
        else:
            token = Token(token_id, sampled_logprobs[row], sampled_logprobs[row])
        tokens.append(token)
    return tokens


def sample_inverse_cdf(probs: Tensor, uniforms: Tensor) -> Tensor:
    """Return the index at which each row's CDF exceeds its uniform number, [row, 1].

    `probs` is [row, vocabulary] and `uniforms` is [row, 1]. The search finds a block of tokens
    first, and then the token in it. Raises `FloatingPointError` if `probs` is not finite.
    """
    if padding := -probs.shape[1] % _CDF_BLOCK_SIZE:
        probs = pad(probs, (0, padding))
    blocks = probs.unflatten(1, (-1, _CDF_BLOCK_SIZE))
    block_indices, block_uniforms = _search_cdf(blocks.sum(-1), uniforms)
    block_probs = blocks.take_along_dim(block_indices[..., None], 1)[:, 0]
    offsets, _ = _search_cdf(block_probs, block_uniforms)
    return block_indices * _CDF_BLOCK_SIZE + offsets


def _search_cdf(weights: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's sampled bin, and the relative position in that bin, both [row, 1]."""
    cdf = weights.cumsum(-1)
    if not cdf[:, -1].isfinite().all():
        raise FloatingPointError("the model's logits are not finite")
    targets = uniforms.clamp(0, _MAX_UNIFORM) * cdf[:, -1:]
    indices = torch.searchsorted(cdf, targets, right=True)
    return indices, 1 - (cdf.gather(1, indices) - targets) / weights.gather(1, indices)


def _apply_logit_processors(logits: Tensor, state: SamplingState) -> Tensor:
    """Return the log-probs, [vocabulary], to sample from. `logits` is divided by the temperature.

    The order is that of transformers: the penalties, the constraint, top-k, top-p and min-p.
    """
    sampling = state.sampling
    logits = _apply_penalties(logits, state)
    if state.constraint:
        is_allowed = state.constraint.compute_mask(state.output_tokens)[: len(logits)]
        logits = logits.masked_fill(~is_allowed.to(logits.device), -torch.inf)
    logprobs = logits.log_softmax(-1)
    if sampling.uses_top_k_top_p:
        logprobs = _apply_top_k_top_p(logprobs, sampling)
    if sampling.min_p:
        is_improbable = logprobs < logprobs.max() + math.log(sampling.min_p)
        logprobs = logprobs.masked_fill(is_improbable, -torch.inf).log_softmax(-1)
    return logprobs


def _apply_penalties(logits: Tensor, state: SamplingState) -> Tensor:
    """Return `logits`, [vocabulary], after the three penalties and the logit bias."""
    sampling = state.sampling
    if sampling.repetition_penalty != 1:
        seen_ids = {*state.prompt_ids, *(token.id for token in state.output_tokens)}
        token_ids = torch.tensor(list(seen_ids), dtype=torch.long, device=logits.device)
        seen_logits = logits[token_ids]
        factor = sampling.repetition_penalty
        penalized_logits = torch.where(seen_logits < 0, seen_logits * factor, seen_logits / factor)
        logits = logits.index_copy(0, token_ids, penalized_logits)
    biases = dict(sampling.logit_bias)
    if sampling.frequency_penalty or sampling.presence_penalty:
        for token_id, count in Counter(token.id for token in state.output_tokens).items():
            penalty = sampling.presence_penalty + count * sampling.frequency_penalty
            biases[token_id] = biases.get(token_id, 0.0) - penalty
    if biases:
        token_ids = torch.tensor(list(biases), device=logits.device)
        scaled_biases = logits.new_tensor(list(biases.values())) / sampling.scoring_temperature
        logits = logits.index_add(0, token_ids, scaled_biases)
    return logits


def _apply_top_k_top_p(logprobs: Tensor, sampling: SamplingParams) -> Tensor:
    """Return `logprobs`, [vocabulary], renormalized after top-k and then top-p."""
    vocabulary_size = len(logprobs)
    candidate_count = min(sampling.top_k or _TOP_P_CANDIDATE_COUNT, vocabulary_size)
    top_logprobs, top_ids = logprobs.topk(candidate_count)
    if sampling.top_k:
        top_logprobs = top_logprobs.log_softmax(-1)
    elif top_logprobs.exp().sum() < sampling.top_p:
        top_logprobs, top_ids = logprobs.topk(vocabulary_size)
    if sampling.top_p < 1:
        nucleus_size = 1 + int((top_logprobs.exp().cumsum(-1) < sampling.top_p).sum())
        top_logprobs = top_logprobs[:nucleus_size]
        top_ids = top_ids[:nucleus_size]
    return torch.full_like(logprobs, -torch.inf).scatter(0, top_ids, top_logprobs.log_softmax(-1))


def _get_top_logprobs(logprobs: Tensor, count: int) -> tuple[tuple[int, float], ...]:
    """Return (token id, log-prob) for up to `count` of the most probable unmasked tokens."""
    if not count:
        return ()
    top_logprobs, top_ids = logprobs.topk(count)
    is_finite = top_logprobs.isfinite()
    return tuple(zip(top_ids[is_finite].tolist(), top_logprobs[is_finite].tolist(), strict=True))
