"""Compares the forward and backward passes with transformers, and the adapters with PEFT."""

from unittest.mock import Mock

import pytest
import torch
from torch.nn.functional import cross_entropy, kl_div

from model.kernels import decoder
from model.nn.llama import LlamaModel
from model.nn.protocols import CacheBudget, Chunk
from model.nn.transformers_model import TransformersModel
from model.policies.transformer.loading import load_policy
from model.types import Message, SamplingParams, TokenizedExample
from tests.support.adapters import create_random_adapter
from tests.support.devices import DEVICES
from tests.support.reference import compute_reference_logprobs, load_reference_model
from tests.support.tiny_model import save_model

pytestmark = pytest.mark.slow

PRETRAINED_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 10000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
GRANITE_MULTIPLIERS = {
    "attention_multiplier": 0.4,
    "embedding_multiplier": 3,
    "logits_scaling": 2,
    "residual_multiplier": 0.3,
    "rms_norm_eps": 0.01,  # large enough to matter
}
DENSE_GRANITE_4 = GRANITE_MULTIPLIERS | {
    "layer_types": ["attention"] * 2,
    "mamba_n_heads": 4,
    "num_local_experts": 0,
    "position_embedding_type": "rope",
    "shared_intermediate_size": 96,
}
# test id -> (expected class, model type, config overrides)
MODELS = {
    "llama": (LlamaModel, "llama", {}),
    "llama-tied-with-biases": (
        LlamaModel,
        "llama",
        {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    ),
    "llama3": (LlamaModel, "llama", {"rope_parameters": LLAMA3_ROPE}),
    "qwen2": (LlamaModel, "qwen2", {}),
    "qwen3": (LlamaModel, "qwen3", {"head_dim": 96}),
    "qwen3-without-kernels": (LlamaModel, "qwen3", {"head_dim": 16}),
    "llama-without-gqa": (LlamaModel, "llama", {"num_key_value_heads": 4}),
    "mistral": (LlamaModel, "mistral", {}),
    "mistral-sliding-window": (TransformersModel, "mistral", {"sliding_window": 8}),
    "granite3": (LlamaModel, "granite", GRANITE_MULTIPLIERS),
    "granite4": (LlamaModel, "granitemoehybrid", DENSE_GRANITE_4),
    "gpt2": (TransformersModel, "gpt2", {}),
    "gemma2": (TransformersModel, "gemma2", {"head_dim": 8, "sliding_window": 8}),
}


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="module", params=MODELS)
def policy(request, device, tmp_path_factory):
    expected_class, model_type, config = MODELS[request.param]
    directory = save_model(tmp_path_factory.mktemp(model_type), model_type, **config)
    policy = load_policy(str(directory), context_length=512, device=device, precision="float32")
    assert isinstance(policy.network, expected_class)
    return policy


def get_example(completion):
    return TokenizedExample(completion.prompt_ids, completion.token_ids)


@torch.inference_mode()
def decode_reply_logits(network, example):
    """Return the logits of the reply tokens, decoded one per step as in serving."""
    runner = network.create_runner(CacheBudget(0, 0))
    runner.add_sequence(0, None, [], len(example.input_ids))
    steps = [example.prompt_ids, *([token_id] for token_id in example.token_ids[:-1])]
    return torch.cat([runner.step([Chunk(0, token_ids)]) for token_ids in steps])


@pytest.mark.parametrize("has_adapter", [False, True], ids=["base", "adapter"])
def test_sample_and_reply_logits_match_reference(policy, has_adapter, tmp_path):
    adapter = create_random_adapter(policy, 1) if has_adapter else None
    reference = load_reference_model(policy.base.name, adapter, tmp_path)
    # The long prompt is prefilled over two steps, while the other sequences decode.
    prompts = [[5], [5, 6, 7, 8], [5, 6, 7, 9, 10], list(range(10, 310))]
    requests = [
        (prompt_ids, SamplingParams(6 + 3 * index, ignore_eos=True))
        for index, prompt_ids in enumerate(prompts)
    ]
    completions = policy.sample(requests, adapter)
    examples = list(map(get_example, completions))
    expected = [*compute_reference_logprobs(reference, example) for example in examples]
    sampled_logprobs = [*completion.policy_logprobs for completion in completions]
    assert sampled_logprobs == pytest.approx(expected, abs=1e-4)
    targets = [*example.token_ids for example in examples]
    logprobs = policy.network.compute_reply_logits(examples, adapter).log_softmax(-1)
    assert logprobs[range(len(targets)), targets].tolist() == pytest.approx(expected, abs=1e-4)
    batch_logprobs = policy.compute_batch_logprobs(examples * 3, adapter)  # needs several passes
    assert [*values for values in batch_logprobs] == pytest.approx(expected * 3, abs=1e-4)


def test_compute_reply_logits_gradients_match_reference(policy, tmp_path):
    adapter = create_random_adapter(policy, 1)
    reference = load_reference_model(policy.base.name, adapter, tmp_path)
    reference_parameters = {
        name: parameter.requires_grad_()
        for name, parameter in reference.named_parameters()
        if "lora_" in name
    }
    trainable = adapter.copy(policy.network.device, trainable=True)
    # All share a prefix, the second is contained in the first, and the third spans several blocks.
    examples = [
        TokenizedExample([5, 6, 7], [8, 9]),
        TokenizedExample([5, 6], [7]),
        TokenizedExample([5, 6, *range(20, 90)], [4, 3, 8]),
    ]
    targets = torch.tensor([*example.token_ids for example in examples])
    logits = policy.network.compute_reply_logits(examples, trainable)
    cross_entropy(logits.cpu(), targets).backward()
    reference_logits = [
        reference(torch.tensor([example.input_ids])).logits[0, -len(example.token_ids) :]
        for example in examples
    ]
    cross_entropy(torch.cat(reference_logits), targets).backward()
    for name, tensor in trainable.state_dict().items():
        expected = reference_parameters[name.replace(".weight", ".default.weight")].grad
        torch.testing.assert_close(tensor.grad.cpu(), expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("precision", ["auto", "bfloat16", "int8"])
def test_sample_reduced_precision_is_close_to_float32(precision, device, tmp_path):
    directory = save_model(tmp_path / "model", attention_bias=True)
    policy = load_policy(str(directory), context_length=512, device=device, precision=precision)
    adapter = create_random_adapter(policy, 1)
    reference = load_reference_model(directory, adapter, tmp_path)
    requests = [([5, 6 + i], SamplingParams(2 + 3 * i, ignore_eos=True)) for i in range(7)]
    for completion in policy.sample(requests, adapter):
        expected = compute_reference_logprobs(reference, get_example(completion))
        assert completion.policy_logprobs == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_compute_reply_logits_reduced_precision_gradients_are_close(precision, tiny_model):
    def compute_gradient(precision):
        policy = load_policy(
            str(tiny_model),
            context_length=256,
            device="cpu",
            precision=precision,
            for_training=True,
        )
        adapter = create_random_adapter(policy, 1).copy(policy.device, trainable=True)
        example = TokenizedExample([5, 6, *range(20, 60)], [4, 3, 8])
        logits = policy.network.compute_reply_logits([example], adapter)
        cross_entropy(logits.float(), torch.tensor(example.token_ids)).backward()
        return torch.cat([tensor.grad.flatten() for tensor in adapter.state_dict().values()])

    expected = compute_gradient("float32")
    assert (compute_gradient(precision) - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize("has_adapter", [False, True], ids=["base", "adapter"])
@pytest.mark.parametrize("name", ["llama-tied-with-biases", "qwen3"])
def test_step_compiled_layers_match_single_operations(name, has_adapter, tmp_path, monkeypatch):
    _, model_type, config = MODELS[name]
    directory = save_model(tmp_path, model_type, **config)
    policy = load_policy(str(directory), context_length=256, device="cpu")
    if policy.network.kv_shape.dtype != torch.float16:
        pytest.skip("this CPU keeps dense weights")
    adapter = create_random_adapter(policy, 1) if has_adapter else None

    @torch.inference_mode()
    def compute_logits():
        runner = policy.network.create_runner(CacheBudget(1 << 24, 0))
        for sequence_id in range(2):
            runner.add_sequence(sequence_id, adapter, [], 64)
        runner.step([Chunk(0, [5, 6, 7])])
        return runner.step([Chunk(0, [8]), Chunk(1, list(range(10, 50)))])

    forward_layers = Mock(wraps=decoder.forward_layers)
    monkeypatch.setattr(decoder, "forward_layers", forward_layers)
    logits = compute_logits()
    monkeypatch.setattr(policy.network, "_can_run_compiled", lambda _: False)
    torch.testing.assert_close(logits, compute_logits(), atol=2e-3, rtol=0)
    assert forward_layers.call_count == 2


def test_step_pretrained_model_has_low_kl_from_float32():
    policy = load_policy(PRETRAINED_MODEL, context_length=512, device="cpu")
    prompt = policy.renderer.render_prompt([Message("user", "Tell me about the sea.")], 256)
    (completion,) = policy.sample([(prompt.ids, SamplingParams(64, seed=1, ignore_eos=True))], None)
    example = get_example(completion)
    reference = load_reference_model(PRETRAINED_MODEL, None, None)
    with torch.no_grad():
        expected = reference(torch.tensor([example.input_ids])).logits[0, -64:].log_softmax(-1)
    logprobs = decode_reply_logits(policy.network, example).float().log_softmax(-1)
    assert kl_div(expected, logprobs, reduction="batchmean", log_target=True) < 0.005


def test_sample_pretrained_model_answers_and_matches_reference(tmp_path):
    policy = load_policy(PRETRAINED_MODEL, context_length=512, device="cpu", precision="float32")
    messages = [Message("user", "What is the capital of France? Answer in one sentence.")]
    prompt = policy.renderer.render_prompt(messages, 256)
    (completion,) = policy.sample([(prompt.ids, SamplingParams(24, temperature=0))], None)
    assert "Paris" in completion.text
    assert completion.finish_reason == "stop"
    assert completion.token_ids[-1] == policy.renderer.end_of_turn_id

    adapter = create_random_adapter(policy, 1, scale=0.02)
    example = get_example(completion)
    expected = compute_reference_logprobs(
        load_reference_model(PRETRAINED_MODEL, adapter, tmp_path), example
    )
    assert policy.compute_logprobs(example, 1.0, adapter) == pytest.approx(expected, abs=1e-3)
    assert completion.policy_logprobs != pytest.approx(expected, abs=1e-2)
