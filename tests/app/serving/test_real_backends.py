"""The OpenAI-compatible backend on Ollama and llama-server, with a tiny model."""

import json
import shutil

import pytest
import torch

from model.policies.transformer.checkpoint import load_checkpoint
from model.policies.transformer.gguf_export.modelfile import ServingDefaults
from model.policies.transformer.gguf_export.writer import MODEL_FILE, save_gguf
from model.policies.transformer.loading import load_remote_policy
from tests.support.real_backends import run_real_backend
from tests.support.service import parse_events

pytestmark = pytest.mark.slow

CONTEXT_LENGTH = 512
SCHEMA = {
    "type": "object",
    "properties": {"answer": {"enum": ["yes", "no"]}},
    "required": ["answer"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def gguf_path(tiny_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("gguf")
    checkpoint = load_checkpoint(str(tiny_model), torch.float32)
    renderer = load_remote_policy(str(tiny_model), context_length=64).renderer
    save_gguf(checkpoint, "tiny", renderer, ServingDefaults("", 0.7, 1.0, 64), directory)
    return directory / MODEL_FILE


@pytest.fixture(scope="module", params=["ollama", "llama-server"])
def backend_url(request, tmp_path_factory):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not on PATH")
    gguf_path = request.getfixturevalue("gguf_path")
    directory = tmp_path_factory.mktemp("backend")
    with run_real_backend(request.param, gguf_path, directory, CONTEXT_LENGTH) as url:
        yield url


@pytest.fixture
def proxy(backend_url, start_service):
    return start_service(backend_url=backend_url, temperature=0, max_reply_tokens=128)


def test_completion_streams_with_usage_and_logprobs(proxy):
    # A grammar, because random weights otherwise produce invalid UTF-8.
    response_format = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
    fields = {"response_format": response_format, "logprobs": True}
    response = proxy.send_completion(**fields)
    choice = response["choices"][0]
    assert json.loads(choice["message"]["content"])["answer"] in ("yes", "no")
    assert choice["logprobs"]["content"][0]["top_logprobs"] == []
    assert min(response["usage"].values()) > 0

    body = {"messages": [{"role": "user", "content": "hello"}], "stream": True, **fields}
    chunks = [data for _, data in parse_events(proxy.http.post("/v1/chat/completions", json=body))]
    text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    assert text == choice["message"]["content"]
    proxy.send_rating(reply_id=chunks[-1]["id"], score=1)


def test_completion_unsupported_schema_returns_400(proxy):
    # Valid JSON Schema, which llama.cpp can't convert to a grammar.
    json_schema = {"name": "a", "schema": {"type": "array", "items": False}}
    body = {
        "messages": [{"role": "user", "content": "hello"}],
        "response_format": {"type": "json_schema", "json_schema": json_schema},
        "stream": True,
    }
    response = proxy.http.post("/v1/chat/completions", json=body)
    assert (response.status_code, "The backend rejected" in response.text) == (400, True)


def test_completion_context_overflow_is_never_silent(proxy):
    long_message = {"role": "user", "content": "xq" * CONTEXT_LENGTH}
    last_message = {"role": "user", "content": "hello"}
    messages = [long_message, {"role": "assistant", "content": "Yes."}, last_message]
    reply = proxy.get_logged_reply(proxy.send_completion(messages=messages, max_tokens=2)["id"])
    assert reply.messages[1:] == [last_message]

    response = proxy.http.post("/v1/chat/completions", json={"messages": [long_message]})
    assert response.status_code == 400
    assert response.json()["error"]["code"] == "context_length_exceeded"


def test_discovery_reads_size_and_tool_support(proxy):
    policy = proxy.services.policy
    assert 0 < policy.parameter_count < 1_000_000
    assert not policy.supports_tools
