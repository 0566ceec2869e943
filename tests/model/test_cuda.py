"""Tests that need a GPU. Tests that are parametrized by `DEVICES` also use one if present."""

import json
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest
import torch

from model.engine.engine import Engine
from model.engine.generation import Delta, Generation
from model.engine.json_constraint import JsonConstraint
from model.engine.sampler import SamplingState, sample
from model.loss import LossInput
from model.nn.protocols import CacheBudget
from model.policies.seq2seq.architecture import Architecture
from model.policies.seq2seq.network import Seq2Seq
from model.policies.seq2seq.vocabulary import END, START
from model.policies.transformer.loading import load_policy
from model.types import Completion, SamplingParams, Token, TokenizedExample
from tests.support.adapters import create_random_adapter
from tests.support.reference import compute_reference_logprobs, load_reference_model
from tests.support.tiny_model import save_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("float32", 2e-4), ("auto", 0.08), ("int8", 0.1)]
)
def test_cuda_graphs_match_reference_during_adapter_loads(
    precision, tolerance, tmp_path, monkeypatch
):
    # The longest prompts are then prefilled eagerly, as they are with a full-size model.
    monkeypatch.setattr("model.engine.model_runner._MAX_GRAPH_COPY_BYTES", 1 << 28)
    directory = save_model(tmp_path / "model")
    policy = load_policy(str(directory), context_length=4096, device="cuda", precision=precision)
    adapter_files = [create_random_adapter(policy, seed).to_bytes() for seed in range(6)]
    replays = []
    original_replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(
        torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(original_replay(graph))
    )
    engine = Engine(CacheBudget(1 << 26), max_num_seqs=8, queue_size=0)

    def run_conversation(prompt_length, adapter_file):
        """Return the completions of two turns. The second reuses the first's cached prefix."""
        adapter = adapter_file and policy.load_adapter(adapter_file)
        events = SimpleQueue()
        completions = []
        prompt_ids = [3 + index * index % 300 for index in range(prompt_length)]
        for _ in range(2):
            sampling = SamplingParams(24, ignore_eos=True)
            generation = Generation(policy.renderer, prompt_ids, sampling, adapter, events.put)
            engine.submit(policy.network, [generation])
            while isinstance(event := events.get(timeout=60), Delta):
                pass
            assert isinstance(event, Completion)
            completions.append(event)
            prompt_ids = [*prompt_ids, *event.token_ids, 5, 6]
        return completions

    prompt_lengths = [3, 230, 40, 3500, 1, 700, 64, 1100, 20]
    versions = [None, *adapter_files, None, adapter_files[0]]
    # The first two run unbatched, and the others in mixed batches.
    conversations = [run_conversation(prompt_lengths[index], versions[index]) for index in (0, 1)]
    with ThreadPoolExecutor(3) as executor:
        conversations += executor.map(run_conversation, prompt_lengths[2:], versions[2:])
    engine.close()
    assert len(replays) > 24
    for completions, adapter_file in zip(conversations, versions, strict=True):
        adapter = adapter_file and policy.load_adapter(adapter_file)
        reference = load_reference_model(directory, adapter, tmp_path)
        for completion in completions:
            example = TokenizedExample(completion.prompt_ids, completion.token_ids)
            logged = completion.policy_logprobs
            assert logged == pytest.approx(
                compute_reference_logprobs(reference, example), abs=tolerance
            )
            rescored = policy.compute_logprobs(example, 1.0, adapter)
            assert logged == pytest.approx(rescored, abs=tolerance)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"temperature": 0},
        {"top_k": 5, "top_p": 0.8},
        {"top_p": 0.99},
        {"min_p": 0.1},
        {"repetition_penalty": 1.5},
        {"presence_penalty": 1, "frequency_penalty": 0.5, "logit_bias": {7: 3}},
    ],
)
def test_sample_matches_cpu(params):
    logits = 3 * torch.randn(8, 1000, generator=torch.Generator().manual_seed(0))
    sampling = SamplingParams(4, **params)
    # The penalties apply to the most probable tokens, so that they change the distribution.
    states = [
        SamplingState(sampling, [Token(first_id, 0, 0)] * 2, (row + 0.5) / 8, [second_id])
        for row, (first_id, second_id) in enumerate(logits.topk(2).indices.tolist())
    ]
    for token, expected in zip(sample(logits.cuda(), states), sample(logits, states), strict=True):
        assert token.id == expected.id
        assert token.policy_logprob == pytest.approx(expected.policy_logprob, abs=1e-4)
        assert token.sampler_logprob == pytest.approx(expected.sampler_logprob, abs=1e-4)


def test_sample_follows_json_constraint(tiny_model):
    renderer = load_policy(str(tiny_model), context_length=64, device="cpu").renderer
    vocabulary_size = renderer.tokenizer.get_vocab_size()
    values = [{"city": "Oslo"}, {"city": "Lima"}]
    constraint = JsonConstraint.compile({"enum": values}, renderer, vocabulary_size)
    tokens = []
    state = SamplingState(SamplingParams(32), tokens, 0.5, constraint=constraint)
    for logits in torch.randn(32, 1, vocabulary_size, device="cuda"):
        (token,) = sample(logits.clone(), [state])
        if token.id in renderer.stop_ids:
            break
        tokens.append(token)
    assert json.loads(renderer.tokenizer.decode([token.id for token in tokens])) in values


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05), ("int8", 0.05)]
)
def test_accumulate_gradients_matches_cpu(tiny_model, precision, tolerance):
    inputs = [
        LossInput(TokenizedExample([5, 6, 7], [8, 9, 10]), torch.ones_like, kl_coef=0.5),
        LossInput(TokenizedExample(list(range(10, 40)), [11]), torch.ones_like, temperature=0.7),
    ]

    def compute_gradient(device, precision):
        policy = load_policy(
            str(tiny_model),
            context_length=64,
            device=device,
            precision=precision,
            for_training=True,
        )
        adapter = create_random_adapter(policy, 0).copy(policy.network.device, trainable=True)
        policy.accumulate_gradients(adapter, None, inputs)
        factors = [factor for pair in adapter.factors.values() for factor in pair]
        return torch.cat([factor.grad.flatten() for factor in factors]).cpu()

    expected = compute_gradient("cpu", "float32")
    error = compute_gradient("cuda", precision) - expected
    assert error.norm() / expected.norm() < tolerance


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_seq2seq_gradients_match_cpu_in_eval_mode(cell):
    torch.manual_seed(0)
    network = Seq2Seq(Architecture(cell, hierarchical=True, embedding=16, hidden=16), 20)
    examples = [
        TokenizedExample([5, 6, END, 7, END, START], [8, 9, END]),
        TokenizedExample([4, END, START], [END]),
    ]

    def compute_gradient(device):
        logits = network.to(device).compute_reply_logits(examples, None)
        loss = torch.nn.functional.cross_entropy(logits.cpu(), torch.tensor([8, 9, END, END]))
        gradients = torch.autograd.grad(loss, list(network.parameters()))
        return torch.cat([gradient.flatten() for gradient in gradients]).cpu()

    torch.testing.assert_close(compute_gradient("cuda"), compute_gradient("cpu"), atol=2e-3, rtol=0)
