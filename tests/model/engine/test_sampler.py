import math
from collections import Counter

import pytest
import torch
from transformers import RepetitionPenaltyLogitsProcessor

from model.engine.sampler import SamplingState, sample
from model.types import SamplingParams, Token

PROBS = [0.05, 0.5, 0.15, 0.3]
LOGITS = torch.tensor([PROBS]).log()
SAMPLE_COUNT = 1000


def normalize_weights(weights):
    return [weight / sum(weights) for weight in weights]


def sample_one_token(logits, uniform, **params):
    (token,) = sample(logits.clone(), [SamplingState(SamplingParams(1, **params), [], uniform)])
    return token


@pytest.mark.parametrize(
    ("params", "weights"),
    [
        ({}, PROBS),
        ({"temperature": 0.5}, [prob**2 for prob in PROBS]),
        ({"top_k": 2}, [0, 0.5, 0, 0.3]),
        ({"top_k": 99}, PROBS),
        ({"min_p": 0.2}, [0, 0.5, 0.15, 0.3]),
        ({"min_p": 0.2, "temperature": 0.5}, [0, 0.25, 0, 0.09]),
        ({"top_p": 0.9}, [0, 0.5, 0.15, 0.3]),
        ({"top_p": 0}, [0, 1, 0, 0]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0]),
        ({"logit_bias": {0: math.log(10)}}, [0.5, 0.5, 0.15, 0.3]),
        ({"presence_penalty": math.log(2)}, [0.05, 0.25, 0.15, 0.3]),
        ({"frequency_penalty": math.log(2)}, [0.05, 0.125, 0.15, 0.3]),
    ],
)
def test_sample_frequencies_match_logprobs(params, weights):
    sampling = SamplingParams(1, **params)
    output_tokens = [Token(1, 0, 0)] * 2
    uniforms = [(index + 0.5) / SAMPLE_COUNT for index in range(SAMPLE_COUNT)]
    states = [SamplingState(sampling, output_tokens, uniform) for uniform in uniforms]
    tokens = sample(LOGITS.repeat(SAMPLE_COUNT, 1), states)
    counts = Counter(token.id for token in tokens)
    frequencies = [counts[token_id] / SAMPLE_COUNT for token_id in range(4)]
    sampler_probs = normalize_weights(weights)
    assert frequencies == pytest.approx(sampler_probs, abs=2 / SAMPLE_COUNT)
    policy_probs = normalize_weights([prob ** (1 / sampling.temperature) for prob in PROBS])
    for token in set(tokens):
        assert math.exp(token.sampler_logprob) == pytest.approx(sampler_probs[token.id], 1e-5)
        assert math.exp(token.policy_logprob) == pytest.approx(policy_probs[token.id], 1e-5)


def test_sample_greedy_reports_unscaled_logprob():
    token = sample_one_token(LOGITS, 0.99, temperature=0, top_k=1)
    assert (token.id, math.exp(token.sampler_logprob)) == (1, pytest.approx(0.5))


@pytest.mark.parametrize("uniform", [0.0, 1 - 1e-12])
def test_sample_extreme_uniform_never_selects_masked_token(uniform):
    assert sample_one_token(LOGITS, uniform, top_k=1).id == 1


def test_sample_top_p_keeps_large_nucleus():
    token = sample_one_token(torch.zeros(1, 4000), 0.5, top_p=0.5)
    assert math.exp(-token.sampler_logprob) == pytest.approx(2000, abs=2)


def test_sample_raises_on_nan_logits():
    with pytest.raises(FloatingPointError):
        sample_one_token(LOGITS * math.nan, 0.5)


def test_sample_repetition_penalty_matches_transformers():
    logits = torch.tensor([[2.0, -1.0, 0.5, 1.0]])
    sampling = SamplingParams(2, 0.5, repetition_penalty=1.5, top_logprobs=4)
    (token,) = sample(
        logits.clone(), [SamplingState(sampling, [Token(1, 0, 0)], 0.5, prompt_ids=[0, 0])]
    )
    penalized = RepetitionPenaltyLogitsProcessor(1.5)(torch.tensor([[0, 0, 1]]), logits)
    expected_logprobs = (penalized[0] / 0.5).log_softmax(-1).tolist()
    assert dict(token.top_logprobs) == pytest.approx(dict(enumerate(expected_logprobs)))
    assert token.policy_logprob == pytest.approx((logits[0] / 0.5).log_softmax(-1)[token.id].item())
