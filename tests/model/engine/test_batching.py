"""Sharing a batch or the prefix cache never changes a reply."""

import gc
import random
import weakref
from queue import SimpleQueue
from unittest.mock import Mock

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from model.engine.cuda_graphs import CudaGraphCache
from model.engine.engine import Engine
from model.engine.generation import Delta, Generation
from model.engine.model_runner import PagedModelRunner
from model.engine.scheduler import Scheduler
from model.nn.protocols import CacheBudget, Chunk
from model.policies.transformer.loading import load_policy
from model.types import Completion, SamplingParams, TokenizedExample
from tests.support.adapters import create_random_adapter
from tests.support.devices import DEVICES
from tests.support.tiny_model import save_model

PROMPT = list(range(10, 40))


@pytest.fixture(scope="module", params=["kernels", *DEVICES])
def policy(request, tmp_path_factory):
    """A head size of 8 is too small for the CPU kernels, and so runs on PyTorch."""
    head_size, device = (32, "cpu") if request.param == "kernels" else (8, request.param)
    directory = save_model(tmp_path_factory.mktemp("model"), head_dim=head_size)
    return load_policy(str(directory), context_length=352, device=device, precision="float32")


def queue_generation(scheduler, policy, prompt_ids, sampling, adapter, results):
    """Queue a generation, and append (completion, adapter) to `results` when it finishes."""

    def store_completion(event):
        if isinstance(event, Completion):
            results.append((event, adapter))

    generation = Generation(policy.renderer, prompt_ids, sampling, adapter, store_completion)
    scheduler.waiting.append(generation)
    return generation


def assert_logprobs_match_rescoring(policy, completion, adapter):
    example = TokenizedExample(completion.prompt_ids, completion.token_ids)
    expected = policy.compute_logprobs(example, 1.0, adapter)
    assert completion.policy_logprobs == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("budget", [CacheBudget(1 << 30), CacheBudget(0)], ids=["large", "minimal"])
def test_step_mixes_adapters_arrivals_and_cancellations(policy, budget):
    rng = random.Random(0)
    adapters = [None, create_random_adapter(policy, 1), create_random_adapter(policy, 2)]
    scheduler = Scheduler(policy.network.create_runner(budget), max_num_seqs=4)
    results = []
    for _ in range(40):
        adapter = rng.choice(adapters)
        prompt_ids = PROMPT[: rng.randint(1, 30)] + [rng.randint(3, 6)] * rng.choice([0, 300])
        sampling = SamplingParams(rng.randint(1, 20), ignore_eos=True)
        queue_generation(scheduler, policy, prompt_ids, sampling, adapter, results)
        for _ in range(rng.randint(0, 3)):
            scheduler.step()
            assert len(scheduler.running) <= 4
        if scheduler.running and rng.random() < 0.2:
            rng.choice(scheduler.running).cancel()
    while len(scheduler):
        scheduler.step()
    assert len(results) == 40
    assert {completion.finish_reason for completion, _ in results} == {"length", "cancelled"}
    for completion, adapter in results:
        if completion.tokens:
            assert_logprobs_match_rescoring(policy, completion, adapter)


def test_sample_seeded_request_is_independent_of_batch(policy):
    seeded_request = (PROMPT, SamplingParams(20, seed=7))
    other_requests = [(PROMPT[:length], SamplingParams(length)) for length in range(1, 9)]
    (unbatched,) = policy.sample([seeded_request], None)
    *_, batched = policy.sample([*other_requests, seeded_request], None)
    assert unbatched.token_ids == batched.token_ids


@pytest.mark.parametrize("shared_count", [20, 32, 45])
@pytest.mark.parametrize(
    ("idle_bytes", "is_same_adapter", "is_reused"),
    [(None, True, True), (None, False, False), (0, True, False)],
)
@torch.inference_mode()
def test_add_sequence_reuses_prefix_within_adapter_and_budget(
    policy, shared_count, idle_bytes, is_same_adapter, is_reused
):
    runner = policy.network.create_runner(CacheBudget(1 << 20, idle_bytes))
    adapter = create_random_adapter(policy, 1)
    runner.add_sequence(1, adapter, [], 60)
    runner.step([Chunk(1, 2 * PROMPT)])
    runner.remove_sequence(1)
    prompt_ids = [*(2 * PROMPT)[:shared_count], 3, 4]
    second_adapter = adapter if is_same_adapter else None
    cached_count = runner.add_sequence(2, second_adapter, prompt_ids, 60)
    assert cached_count == (shared_count if is_reused else 0)
    example = TokenizedExample(prompt_ids, [0])
    expected = policy.network.compute_reply_logits([example], second_adapter)
    logits = runner.step([Chunk(2, prompt_ids[cached_count:])])
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


@torch.inference_mode()
def test_remove_sequence_cached_prefix_does_not_retain_adapter(policy):
    runner = policy.network.create_runner(CacheBudget(1 << 20))
    adapter = create_random_adapter(policy, 1)
    runner.add_sequence(1, adapter, [], 60)
    runner.step([Chunk(1, PROMPT)])
    runner.remove_sequence(1)
    adapter_reference = weakref.ref(adapter)
    del adapter
    gc.collect()
    assert adapter_reference() is None
    assert runner.add_sequence(2, None, PROMPT, 60) == 0


def test_add_sequence_refuses_until_blocks_can_be_reserved(policy):
    runner = policy.network.create_runner(CacheBudget(0))
    assert runner.add_sequence(1, None, [], policy.context_length - 32) == 0
    assert runner.add_sequence(2, None, [], 33) is None
    runner.remove_sequence(1)
    assert runner.add_sequence(2, None, [], policy.context_length) == 0


@pytest.mark.slow
@pytest.mark.parametrize("captures_prefill", [True, False])
def test_run_graph_replays_for_other_tokens_blocks_and_adapters(
    captures_prefill, tmp_path, monkeypatch
):
    captured_steps = []

    def trace_step(_, step, inputs):
        """As a CUDA graph does, keep only tensor operations, and fail if a value is read."""
        captured_steps.append(step)
        return make_fx(step)(*inputs)

    max_copy_bytes = 1 << 30 if captures_prefill else 0
    monkeypatch.setattr("model.engine.model_runner._MAX_GRAPH_COPY_BYTES", max_copy_bytes)
    monkeypatch.setattr("model.engine.model_runner._MIN_GRAPH_TABLE_WIDTH", 1)
    monkeypatch.setattr("model.nn.paged_attention._MAX_GATHERED_BLOCKS", 7)
    monkeypatch.setattr(CudaGraphCache, "_capture_graph", trace_step)
    directory = save_model(tmp_path, head_dim=8)
    policy = load_policy(str(directory), context_length=128, precision="float32")
    runner = policy.network.create_runner(CacheBudget(1 << 20))
    runner.cuda_graphs = CudaGraphCache()
    scheduler = Scheduler(runner, max_num_seqs=4)
    adapters = [None, create_random_adapter(policy, 1)]
    sampling = SamplingParams(34, ignore_eos=True)
    for turn in range(3):
        results = []
        for row, length in enumerate((2, 3, 4 + turn)):
            prompt_ids = [50 + 3 * turn + row] * length
            adapter = adapters[(row + turn) % 2]
            queue_generation(scheduler, policy, prompt_ids, sampling, adapter, results)
        while len(scheduler):
            scheduler.step()
        assert len(results) == 3
        for completion, adapter in results:
            assert_logprobs_match_rescoring(policy, completion, adapter)
    # Decoding needs two graphs: one for one block per sequence, and one for two.
    assert len(captured_steps) == (3 if captures_prefill else 2)


def test_cuda_graph_cache_evicts_least_recently_used(monkeypatch):
    capture_graph = Mock(side_effect=lambda step, inputs: step)
    monkeypatch.setattr("model.engine.cuda_graphs._MAX_GRAPHS", 2)
    monkeypatch.setattr(CudaGraphCache, "_capture_graph", capture_graph)
    cache = CudaGraphCache()
    capture_counts = []
    for key in "abacabb":
        cache.run(key, torch.neg, [torch.zeros(1)])
        capture_counts.append(capture_graph.call_count)
    assert capture_counts == [0, 0, 1, 1, 1, 1, 2]  # "c" evicts "b", which runs eagerly again


def test_step_prefills_short_prompts_first_without_starvation(policy):
    scheduler = Scheduler(policy.network.create_runner(CacheBudget(1 << 30)), max_num_seqs=8)

    def submit_prompt(prompt_ids):
        sampling = SamplingParams(1 if len(prompt_ids) < 300 else 40, ignore_eos=True)
        return queue_generation(scheduler, policy, prompt_ids, sampling, None, [])

    oldest = submit_prompt([5] * 300)
    submit_prompt([6] * 300)
    shortest = submit_prompt([7] * 20)
    scheduler.step()
    assert shortest.tokens
    for index in range(10):
        submit_prompt([10 + index] * 250)
        scheduler.step()
    assert oldest.tokens


def test_sample_prefills_shared_prefix_once(policy, monkeypatch):
    fed_chunks = []
    original_step = PagedModelRunner.step

    def record_step(runner, chunks):
        fed_chunks.extend(chunks)
        return original_step(runner, chunks)

    monkeypatch.setattr(PagedModelRunner, "step", record_step)
    policy.sample([([*PROMPT, 50 + index, 60], SamplingParams(1)) for index in range(5)], None)
    assert sum(len(chunk.token_ids) for chunk in fed_chunks) == len(PROMPT) + 5 * 2


def test_submit_recovers_after_failed_step(policy, monkeypatch):
    engine = Engine(CacheBudget(0), 2, 2)
    events = SimpleQueue()

    def get_final_event():
        generation = Generation(policy.renderer, [5] * 300, SamplingParams(3), None, events.put)
        engine.submit(policy.network, [generation])
        while isinstance(event := events.get(timeout=60), Delta):
            pass
        return event

    with monkeypatch.context() as patch:
        patch.setattr("model.engine.scheduler.sample", Mock(side_effect=MemoryError))
        assert isinstance(get_final_event(), MemoryError)
    assert isinstance(get_final_event(), Completion)
    engine.close()
