"""Beam search, and reranking by mutual information (Li et al. 2016, MMI-bidi).

Unlike the paper, it ranks by mean log-prob, and so has no length bonus to tune.
"""

from collections.abc import Sequence
from statistics import fmean

import torch

from model.nn.lora import LoraAdapter
from model.nn.protocols import MIN_VALID_LOGPROB
from model.nn.scoring import compute_token_logprobs
from model.policies.seq2seq.network import Seq2Seq
from model.policies.seq2seq.vocabulary import END, MAX_TURN_TOKENS, START, UNKNOWN, split_turns
from model.types import TokenizedExample

Hypothesis = tuple[list[int], float]  # a reply's token ids, and its total log-prob


@torch.no_grad()
def beam_search(
    network: Seq2Seq,
    prompt_ids: list[int],
    adapter: LoraAdapter | None,
    beam_width: int,
    max_tokens: int,
) -> list[Hypothesis]:
    """Return up to `beam_width` hypotheses. Each finished one narrows the beam by one."""
    state = network.encode_prompts([prompt_ids])
    scores = torch.zeros(1, device=network.device)  # [beam]
    sequences = torch.full((1, 1), START, device=network.device)  # [beam, token]
    hypotheses: list[Hypothesis] = []
    while len(sequences):
        logits, state = network.step(state, sequences[:, -1], adapter)
        vocabulary_size = logits.shape[1]
        candidate_scores = (scores[:, None] + logits.log_softmax(-1)).flatten()
        valid_count = int((candidate_scores > MIN_VALID_LOGPROB).sum())
        scores, candidates = candidate_scores.topk(min(beam_width - len(hypotheses), valid_count))
        parents = candidates // vocabulary_size
        token_ids = candidates % vocabulary_size
        sequences = torch.cat([sequences[parents], token_ids[:, None]], 1)
        finished = (token_ids == END) | (sequences.shape[1] > max_tokens)
        hypotheses += zip(sequences[finished, 1:].tolist(), scores[finished].tolist(), strict=True)
        sequences = sequences[~finished]
        scores = scores[~finished]
        state = state[parents[~finished]]
    return hypotheses


def reverse_example(example: TokenizedExample) -> TokenizedExample:
    """Return the backward model's example: the reply as prompt, and the last turn as target."""
    reply_ids = [token_id for token_id in example.token_ids if token_id != END]
    last_turn = split_turns(example.prompt_ids)[-1]
    message_ids = [token_id for token_id in last_turn if token_id != UNKNOWN]
    return TokenizedExample([*reply_ids[1 - MAX_TURN_TOKENS :], END, START], message_ids)


def compute_mean_logprobs(network: Seq2Seq, examples: Sequence[TokenizedExample]) -> list[float]:
    """Return the mean log-prob of each example's reply tokens."""
    return list(map(fmean, compute_token_logprobs(network, examples, None)))


def select_best_reply(
    prompt_ids: list[int],
    hypotheses: Sequence[Hypothesis],
    backward_model: Seq2Seq | None,
    backward_weight: float,
) -> list[int]:
    """Return the reply with the highest mean log-prob, interpolated with `backward_model`'s.

    The backward term, log P(message | reply), is low for a dull reply that suits any message.
    """
    replies = [reply for reply, _ in hypotheses]
    scores = torch.tensor([logprob / len(reply) for reply, logprob in hypotheses])
    if backward_model and backward_weight:
        examples = [reverse_example(TokenizedExample(prompt_ids, reply)) for reply in replies]
        backward_scores = torch.tensor(compute_mean_logprobs(backward_model, examples))
        scores = scores.lerp(backward_scores, backward_weight)
    return replies[int(scores.argmax())]
