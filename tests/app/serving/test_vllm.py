"""The vLLM backend on a fake server, and on a real one with `SMALL_MODEL` at TEST_VLLM_URL."""

import gc
import os
import socket

import httpx
import numpy as np
import pytest

from app.store import versions
from app.store.artifacts import ADAPTER_FILE, ArtifactStore
from app.store.tables import Version
from model.policies.transformer.loading import load_policy
from model.types import TokenizedExample
from tests.support.adapters import create_random_adapter
from tests.support.vllm import run_fake_vllm_server
from tests.support.waiting import wait_until

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def fake_vllm(tiny_model):
    with run_fake_vllm_server(
        load_policy(str(tiny_model), context_length=512, precision="float32")
    ) as server:
        yield server


@pytest.fixture(params=["fake", "real"])
def remote_bot(request, start_bot):
    if request.param == "fake":
        return start_bot(vllm_url=request.getfixturevalue("fake_vllm").url)
    if "TEST_VLLM_URL" not in os.environ:
        pytest.skip("TEST_VLLM_URL is not set")
    return start_bot(vllm_url=os.environ["TEST_VLLM_URL"], model=SMALL_MODEL, context_tokens=1024)


def store_random_version(service, policy) -> int:
    adapter = create_random_adapter(policy, 1, scale=0.03)
    artifacts = ArtifactStore(service.services.settings.data_dir / "versions")
    key, checksums = artifacts.write_artifact({ADAPTER_FILE: adapter.to_bytes()})
    version = Version(base=service.services.base, parent=0, anchor=0, rating_ids=[], measures={})
    version.artifact, version.checksums = key, checksums
    with service.services.database.write() as session:
        session.add(version)
    return version.number


def promote_random_version(bot) -> int:
    number = store_random_version(bot.service, bot.runner.policies.pretrained)
    bot.service.promote_version(number)
    return number


def compute_logprob_error(bot, reply_id: str, number: int, temperature: float) -> float:
    """Return the mean absolute difference of the logged log-probs from version `number`'s."""
    reply = bot.service.get_logged_reply(reply_id)
    policy = bot.runner.policies.pretrained
    example = TokenizedExample(reply.prompt_ids, reply.token_ids)
    rescored = policy.compute_logprobs(example, temperature, bot.load_adapter(number))
    return float(np.abs(np.array(rescored) - reply.policy_logprobs).mean())


@pytest.mark.slow
def test_vllm_backend_logs_exact_logprobs_for_training(remote_bot):
    service = remote_bot.service
    sampling = {"temperature": 0.6, "seed": 1, "ignore_eos": True}
    base_response = service.send_completion(**sampling, logprobs=True, top_logprobs=2)
    assert (
        compute_logprob_error(remote_bot, base_response["id"], 0, 0.6) < 0.15
    )  # vLLM computes in bfloat16
    assert len(base_response["choices"][0]["logprobs"]["content"][0]["top_logprobs"]) == 2
    assert (
        compute_logprob_error(remote_bot, service.send_completion(temperature=0)["id"], 0, 1) < 0.15
    )

    number = promote_random_version(remote_bot)
    adapter_reply_id = service.send_completion(**sampling)["id"]
    assert 3 * compute_logprob_error(
        remote_bot, adapter_reply_id, number, 0.6
    ) < compute_logprob_error(remote_bot, adapter_reply_id, 0, 0.6)

    # vLLM doesn't report the log-probs before top-p, so the worker recomputes them.
    top_p_reply_id = remote_bot.add_rated_reply(temperature=0.6, top_p=0.5)
    assert service.get_logged_reply(top_p_reply_id).policy_logprobs == []
    assert remote_bot.run_round()["outcome"] == "promoted"
    assert compute_logprob_error(remote_bot, top_p_reply_id, number, 0.6) < 1e-4
    assert service.send_chat()["version"] == number + 1

    # As after a restart of vLLM, which forgets its adapters.
    settings = service.services.settings
    for directory in (settings.data_dir / "vllm").iterdir():
        url = f"{settings.vllm_url}v1/unload_lora_adapter"
        body = {"lora_name": directory.name}
        httpx.post(url, json=body, trust_env=False).raise_for_status()
    assert service.send_chat()["version"] == number + 1


@pytest.mark.slow
def test_vllm_backend_unloads_unused_adapter(start_bot, fake_vllm):
    bot = start_bot(vllm_url=fake_vllm.url)
    promote_random_version(bot)
    bot.service.send_chat()
    assert len(fake_vllm.adapters) == 1
    with bot.database.write() as session:  # as the worker does it, after an erasure
        deployment = versions.get_deployment(session, bot.service.services.base)
        versions.set_live_version(session, deployment, 0, "")
    directory = bot.runner.settings.data_dir / "vllm"
    wait_until(lambda: gc.collect() >= 0 and not any(directory.iterdir()), "the adapter's deletion")
    assert not fake_vllm.adapters


def test_vllm_backend_rejects_raw_logprobs(start_service, fake_vllm):
    fake_vllm.processed_logprobs = False
    response = start_service(vllm_url=fake_vllm.url).http.post("/v1/chat", json={"message": "Hi"})
    assert response.status_code == 503
    assert "--logprobs-mode processed_logprobs" in response.json()["error"]["message"]


def test_vllm_backend_unreachable_returns_503_and_frees_slot(start_service):
    with socket.socket() as refusing_socket:
        refusing_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing_socket.getsockname()[1]}"
        service = start_service(vllm_url=url, slots=1, queue_size=0)
        for _ in range(2):
            response = service.http.post("/v1/chat", json={"message": "Hi"})
            assert response.status_code == 503
            assert "vLLM can't be reached" in response.json()["error"]["message"]


@pytest.mark.slow
def test_vllm_backend_renames_layers_of_multimodal_model(start_bot, fake_vllm):
    fake_vllm.layer_prefix = "model.language_model."
    bot = start_bot(vllm_url=fake_vllm.url)
    number = promote_random_version(bot)
    reply_id = bot.service.send_completion(temperature=0.6, ignore_eos=True)["id"]
    error = compute_logprob_error(bot, reply_id, number, 0.6)
    assert 3 * error < compute_logprob_error(bot, reply_id, 0, 0.6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("field", "value"), [("layer_prefix", "other."), ("skipped_layer_kind", "v_proj")]
)
def test_promote_version_refuses_adapter_that_vllm_skips(start_service, fake_vllm, field, value):
    setattr(fake_vllm, field, value)
    service = start_service(vllm_url=fake_vllm.url)
    number = store_random_version(service, fake_vllm.policy)
    response = service.admin.post(f"/v1/admin/versions/{number}/promote")
    assert response.status_code == 409
    assert "doesn't apply it" in response.json()["error"]["message"]
    assert service.send_chat()["version"] == 0
    assert not fake_vllm.adapters


def test_vllm_backend_top_p_zero_is_greedy(start_service, fake_vllm):
    service = start_service(vllm_url=fake_vllm.url)
    texts = [
        service.send_completion(**sampling)["choices"][0]["message"]["content"]
        for sampling in ({"top_p": 0, "temperature": 1}, {"temperature": 0})
    ]
    assert texts[0] == texts[1]
