"""Stopping a turn, and the `expected_reply_id` precondition."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from threading import Event, Timer

import httpx
import pytest

from app.store.tables import Conversation, Reply
from tests.support.service import parse_events
from tests.support.waiting import wait_until


def get_turn_ids(service, conversation_id):
    response = service.admin.get(f"/v1/conversations/{conversation_id}").raise_for_status()
    return [turn["id"] for turn in response.json()["turns"]]


def stop_stream(service, fake_sampler, path, body, *, text, release_delay=0.0):
    """Disconnect once `text` has been generated, and then release the engine."""
    fake_sampler.forced_token_ids = service.services.policy.renderer.encode_reply(text)[:-1]
    fake_sampler.block_after_tokens = len(fake_sampler.forced_token_ids)
    with service.http.stream("POST", path, json=body | {"stream": True}) as response:
        (_, start), *_ = islice(parse_events(response), 2 if text else 1)
    requests = service.services.chat.in_flight.requests
    wait_until(lambda: all(request.is_cancelled for request in list(requests)), "the disconnect")
    Timer(release_delay, fake_sampler.released.set).start()
    return start


@pytest.mark.parametrize("text", ["", " "])
def test_chat_stopped_before_visible_text_is_not_stored(service, fake_sampler, text):
    first = service.send_chat()
    body = {"message": "unsent", "conversation_id": first["conversation_id"]}
    stop_stream(service, fake_sampler, "/v1/chat", body, text=text)
    assert get_turn_ids(service, first["conversation_id"]) == [first["id"]]


def test_chat_stopped_before_visible_text_creates_no_conversation(service, fake_sampler):
    start = stop_stream(service, fake_sampler, "/v1/chat", {"message": "unsent"}, text="")
    assert service.admin.get(f"/v1/conversations/{start['conversation_id']}").status_code == 404


@pytest.mark.slow
def test_chat_stopped_during_preparation_stores_no_fixed_reply(
    start_service, tmp_path, monkeypatch
):
    rules_file = tmp_path / "rules.yaml"
    rules_file.write_text("intents:\n  greeting:\n    patterns: [hello]\n    reply: [Hi]\n")
    service, released = start_service(rules_file=rules_file), Event()
    assert service.send_chat("hello")["reply"] == "Hi"
    chat = service.services.chat
    prepare_request = chat.preprocessor.prepare_request

    def prepare_when_released(*arguments, **keywords):
        released.wait()
        return prepare_request(*arguments, **keywords)

    monkeypatch.setattr(chat.preprocessor, "prepare_request", prepare_when_released)
    with pytest.raises(httpx.ReadTimeout):
        service.http.post("/v1/chat", json={"message": "hello", "stream": True}, timeout=0.3)
    service.http.get("/healthz")  # the event loop has handled the disconnect once this returns
    released.set()
    wait_until(lambda: not chat.in_flight.requests, "the end of the turn")
    assert (service.count_rows(Conversation), service.count_rows(Reply)) == (1, 1)


@pytest.mark.slow
def test_read_conversation_waits_for_a_stopped_turn(service, fake_sampler, monkeypatch):
    monkeypatch.setattr("app.api.routes.chat.DISCONNECT_GRACE_SECONDS", 0.01)
    start = stop_stream(
        service, fake_sampler, "/v1/chat", {"message": "hi"}, text="hello", release_delay=0.3
    )
    assert get_turn_ids(service, start["conversation_id"]) == [start["id"]]
    assert service.get_logged_reply(start["id"]).finish_reason == "cancelled"


@pytest.mark.parametrize("text", ["", "hello"])
def test_regenerate_stopped_keeps_the_complete_reply(service, fake_sampler, text):
    first = service.send_chat()
    path = f"/v1/conversations/{first['conversation_id']}/regenerate"
    stop_stream(service, fake_sampler, path, {}, text=text)
    assert get_turn_ids(service, first["conversation_id"]) == [first["id"]]


@pytest.mark.parametrize("regenerates", [False, True])
@pytest.mark.slow
def test_expected_reply_id_mismatch_is_a_conflict(service_on_each_database, regenerates):
    service = service_on_each_database
    first = service.send_chat()
    conversation_id = first["conversation_id"]
    second = service.send_chat(conversation_id=conversation_id)
    path, body = "/v1/chat", {"message": "hi", "conversation_id": conversation_id}
    if regenerates:
        path, body = f"/v1/conversations/{conversation_id}/regenerate", {}
    response = service.http.post(path, json=body | {"expected_reply_id": first["id"]})
    assert (response.status_code, response.json()["error"]["code"]) == (409, "stale_conversation")
    assert get_turn_ids(service, conversation_id) == [first["id"], second["id"]]
    third = service.post_json(path, **body, expected_reply_id=second["id"])
    assert get_turn_ids(service, conversation_id)[-1] == third["id"]


def test_expected_reply_id_requires_conversation_id(service):
    response = service.http.post("/v1/chat", json={"message": "hi", "expected_reply_id": "x"})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "expected_reply_id")


@pytest.mark.slow
def test_regenerate_conflicts_with_a_reply_from_another_replica(start_service, fake_sampler):
    service, replica = start_service(), start_service()
    first = service.send_chat()
    conversation_id = first["conversation_id"]
    path = f"/v1/conversations/{conversation_id}/regenerate"
    fake_sampler.forced_token_ids = service.services.policy.renderer.encode_reply("hello")
    fake_sampler.block_after_tokens = 1
    with ThreadPoolExecutor(1) as pool:
        regeneration = pool.submit(service.http.post, path)
        requests = service.services.chat.in_flight.requests
        wait_until(lambda: any(request.stream for request in list(requests)), "the regeneration")
        second = replica.send_chat(conversation_id=conversation_id, max_tokens=1)
        fake_sampler.released.set()
    assert regeneration.result().json()["error"]["code"] == "stale_conversation"
    assert get_turn_ids(service, conversation_id) == [first["id"], second["id"]]
