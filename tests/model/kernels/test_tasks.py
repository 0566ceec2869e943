"""Threads that claim tasks compute what one thread does. Every other test has one thread."""

import subprocess
import sys

import pytest

from tests.support.server import build_environment

COMPARE_THREAD_COUNTS_SCRIPT = """
import sys, torch
from model.policies.transformer.loading import load_policy
from model.types import SamplingParams
from tests.support.adapters import create_random_adapter

policy = load_policy(sys.argv[1], context_length=256, device="cpu")
adapter = create_random_adapter(policy, 0)
requests = [([5 + n] * (1 + 9 * n), SamplingParams(4 + n, ignore_eos=True)) for n in range(12)]

def sample_logprobs(thread_count):
    torch.set_num_threads(thread_count)
    completions = policy.sample(requests, adapter, range(len(requests)))
    return [completion.policy_logprobs for completion in completions]

# With 7 threads, some partitions of a tiny model's products are empty.
actual = [sample_logprobs(thread_count) for thread_count in (2, 3, 7)]
torch.testing.assert_close(actual, [sample_logprobs(1)] * 3, atol=1e-4, rtol=0)
"""


@pytest.mark.slow
def test_claim_task_result_is_independent_of_thread_count(tiny_model):
    command = [sys.executable, "-c", COMPARE_THREAD_COUNTS_SCRIPT, str(tiny_model)]
    variables = {"OMP_NUM_THREADS": 7, "NUMBA_NUM_THREADS": 7, "OMP_WAIT_POLICY": "PASSIVE"}
    subprocess.run(command, env=build_environment(variables), check=True)
