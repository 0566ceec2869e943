"""Quality and diversity metrics for a model of unconditional sequences."""

from collections.abc import Sequence

import torch

from benchmarks.offline.commands import Result
from model.policies.policy import Policy
from model.policies.seq2seq.vocabulary import END, START
from model.text.ngrams import compute_distinct_n, compute_self_bleu
from model.training.offline.on_policy import decode_reply
from model.training.offline.trainable_policy import compute_mean_nll
from model.types import TokenizedExample

Texts = list[list[str]]

_MAX_SAMPLE_TOKENS = 64
_DIVERSITY_SAMPLE_COUNT = 1000  # fixed, since self-BLEU and distinct-n depend on it


def generate_samples(policy: Policy, count: int, temperature: float) -> Texts:
    torch.manual_seed(0)
    examples = [TokenizedExample([START], [])]
    replies = policy.sample_rollouts(
        examples, [(0, 0)] * count, None, _MAX_SAMPLE_TOKENS, temperature
    )
    return [decode_reply(policy, token_ids).split() for token_ids in replies]


def compute_held_out_nll(
    policy: Policy, sequences: Sequence[Sequence[object]], temperature: float
) -> float:
    """Return the NLL in nats per token, without the end token, which the oracle doesn't have."""
    replies = [policy.renderer.encode_reply(" ".join(map(str, tokens))) for tokens in sequences]
    examples = [
        TokenizedExample([START], [token_id for token_id in token_ids if token_id != END])
        for token_ids in replies
    ]
    return compute_mean_nll(policy.compute_batch_logprobs(examples, None, temperature))


def compute_diversity(samples: Texts, bleu_order: int) -> Result:
    return {
        "self_bleu": compute_self_bleu(samples[:_DIVERSITY_SAMPLE_COUNT], bleu_order),
        "distinct_2": compute_distinct_n(samples[:_DIVERSITY_SAMPLE_COUNT], 2),
        "distinct_samples": len(set(map(tuple, samples))) / len(samples),
    }
