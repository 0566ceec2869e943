"""Disconnects, a full queue, and concurrent writers."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event

import httpx
import pytest

from app.store import rounds
from app.store.database import Database
from app.store.tables import Reply
from tests.support.service import parse_events
from tests.support.waiting import wait_until

MESSAGES_JSON = '"messages": [{"role": "user", "content": "hello"}]'


@contextmanager
def open_request(service, path, body):
    """Send a request, and disconnect when the block ends."""
    url = httpx.URL(service.url)
    headers = f"POST {path} HTTP/1.1\r\nHost: {url.host}\r\nContent-Type: application/json\r\n"
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(f"{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        yield connection


@pytest.fixture
def single_slot_service(start_service, fake_sampler):
    """A service with one slot, where an uncancelled reply outlasts the timeout of `wait_until`."""
    service = start_service(slots=1, max_reply_tokens=4000, context_tokens=4096)
    fake_sampler.forced_token_ids = service.services.policy.renderer.encode_reply("a")[:1] * 4000
    fake_sampler.step_delay_seconds = 0.1
    return service


@pytest.mark.parametrize("stream", ["true", "false"])
@pytest.mark.parametrize(
    ("path", "content"), [("/v1/chat", '"message": "hi"'), ("/v1/chat/completions", MESSAGES_JSON)]
)
@pytest.mark.slow
def test_disconnect_frees_slot_and_queue_entry(single_slot_service, path, content, stream):
    service = single_slot_service
    backend = service.services.chat.backend
    body = f'{{{content}, "stream": {stream}}}'
    with open_request(service, path, body):
        wait_until(lambda: backend.running_count, "the reply to start")
        with open_request(service, path, body):
            wait_until(lambda: backend.waiting_count, "the second request to queue")
        wait_until(lambda: not backend.waiting_count, "the queue to empty")
    wait_until(lambda: not backend.running_count, "the slot to be free")
    assert service.send_chat(max_tokens=1)["reply"] == "a"
    if stream == "false":  # no client received those replies
        assert service.count_rows(Reply) == 1


@pytest.mark.slow
def test_disconnect_logs_partial_reply(single_slot_service):
    service = single_slot_service
    with service.http.stream(
        "POST", "/v1/chat", json={"message": "hi", "stream": True}
    ) as response:
        stream = parse_events(response)
        (_, start), _ = next(stream), next(stream)
    service.send_rating(reply_id=start["id"], score=-1)
    cancelled_reply = service.get_logged_reply(start["id"])
    assert cancelled_reply.finish_reason == "cancelled"
    next_reply = service.send_chat(conversation_id=start["conversation_id"], max_tokens=1)
    assert (
        service.get_logged_reply(next_reply["id"]).history[2].content == cancelled_reply.text != ""
    )


@pytest.mark.slow
def test_shutdown_cancels_and_logs_long_replies(single_slot_service, monkeypatch):
    service, body = single_slot_service, {"message": "hi"}
    monkeypatch.setattr("app.server.http_server._DRAIN_SECONDS", 0.1)
    with (
        ThreadPoolExecutor(1) as pool,
        service.http.stream("POST", "/v1/chat", json=body | {"stream": True}) as response,
    ):
        stream = parse_events(response)
        next(stream), next(stream)
        queued = pool.submit(service.http.post, "/v1/chat", json=body)
        wait_until(
            lambda: service.services.chat.backend.waiting_count, "the second request to queue"
        )
        service.server.should_exit = True
        *_, (name, done) = stream
    assert (name, done["finish_reason"]) == ("done", "cancelled")
    assert service.get_logged_reply(done["id"]).text == done["reply"]
    assert queued.result().status_code == 503


def test_send_message_full_queue_returns_429(start_service, fake_sampler):
    service = start_service(slots=1, queue_size=2)
    fake_sampler.block_after_tokens = 0
    body = {"message": "hi", "stream": True}
    with ExitStack() as stack:
        accepted_responses = [
            stack.enter_context(service.http.stream("POST", "/v1/chat", json=body))
            for _ in range(3)
        ]
        rejected_response = service.http.post("/v1/chat", json=body)
        assert "rapport_replies_waiting" in service.http.get("/metrics").text
        fake_sampler.released.set()
        assert [list(parse_events(response))[-1][0] for response in accepted_responses] == [
            "done"
        ] * 3
    assert (rejected_response.status_code, rejected_response.json()["error"]["type"]) == (
        429,
        "rate_limit_error",
    )
    assert int(rejected_response.headers["Retry-After"]) > 0
    assert len(service.send_completion(n=3)["choices"]) == 3


def test_body_limit_shared_limit_exempts_small_bodies(start_service, fake_sampler, monkeypatch):
    monkeypatch.setattr("app.api.middleware._MAX_BUFFERED_BYTES", 100_100)
    service, path = start_service(), "/v1/chat/completions"
    reply_id = service.send_chat()["id"]
    body = {"messages": [{"role": "user", "content": "hi"}], "metadata": "x" * 100_000}
    fake_sampler.block_after_tokens = 0
    with service.http.stream("POST", path, json=body | {"stream": True}) as pending_response:
        rejected_response = service.http.post(path, json=body)
        service.send_rating(reply_id=reply_id, score=1, comment="x" * 1000)
        fake_sampler.released.set()
        pending_response.read()
    assert (pending_response.status_code, rejected_response.status_code) == (200, 429)
    assert (
        rejected_response.json()["error"]["code"],
        rejected_response.headers["Retry-After"],
    ) == (
        "rate_limit_exceeded",
        "2",
    )
    wait_until(lambda: service.http.post(path, json=body).is_success, "the buffer to be released")


def test_create_completion_choice_count_over_capacity(start_service):
    body = {"messages": [{"role": "user", "content": "hi"}], "n": 4}
    rejected_response = start_service(slots=1, queue_size=2).http.post(
        "/v1/chat/completions", json=body
    )
    assert (rejected_response.status_code, rejected_response.json()["error"]["param"]) == (400, "n")


@pytest.mark.slow
def test_concurrent_clients_with_worker_writes(service_on_each_database, database_url):
    service, finished = service_on_each_database, Event()

    def write_rounds():
        """Read and then write on separate connections, as the worker's process does."""
        database = Database(database_url)
        write_count = 0
        while not finished.wait(0.01):
            with database.write() as session:
                rounds.finish_round(
                    rounds.enqueue_round(session, "timer"), "skipped", "nothing new"
                )
            write_count += 1
        database.close()
        return write_count

    def chat_and_rate(index):
        conversation_id, user = None, f"user-{index}"
        for _ in range(3):
            reply = service.send_chat(conversation_id=conversation_id, user=user, max_tokens=4)
            service.send_rating(reply_id=reply["id"], user=user, score=1)
            conversation_id = reply["conversation_id"]

    with ThreadPoolExecutor(21) as pool:
        worker = pool.submit(write_rounds)
        try:
            list(pool.map(chat_and_rate, range(20)))
        finally:
            finished.set()
    assert worker.result() > 0
    assert (service.get_status()["replies"], service.get_status()["ratings"]) == (60, 60)
