"""Clients that stop sending or reading, or send oversized headers, on raw sockets."""

import json
import select
import socket
import sys
from contextlib import ExitStack, suppress

import httpx
import pytest

from app.server.http_protocol import MAX_HEADER_BYTES
from tests.support.server import Server
from tests.support.service import parse_events
from tests.support.waiting import wait_until

HEALTH_REQUEST = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr("app.server.http_protocol.HEADER_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr("app.server.http_protocol.WRITE_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr("app.api.middleware.BODY_IDLE_TIMEOUT_SECONDS", 0.5)


def open_connection(service):
    return socket.create_connection(("127.0.0.1", httpx.URL(service.url).port), timeout=10)


def build_headers(content_length, path="/v1/chat"):
    return (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        f"Content-Length: {content_length}\r\n\r\n"
    ).encode()


def read_until_closed(connection):
    received = b""
    with suppress(ConnectionResetError):
        while chunk := connection.recv(65536):
            received += chunk
    return received


def trickle_bytes(connection):
    """Send a byte every 50 ms until the server answers or closes the connection."""
    for _ in range(200):
        if select.select([connection], [], [], 0.05)[0]:
            return
        connection.sendall(b" ")
    pytest.fail("the server accepted a trickle for 10 s")


@pytest.mark.slow
def test_enforce_timeouts_closes_connections_without_headers(service, short_timeouts):
    with ExitStack() as stack:
        silent, reused, trickling = (
            stack.enter_context(open_connection(service)) for _ in range(3)
        )
        reused.sendall(HEALTH_REQUEST)
        received = b""
        while not received.endswith(b"}"):
            received += reused.recv(4096)
        reused.sendall(b"\r\n")
        trickling.sendall(b"GET /healthz HTTP/1.1\r\nX-Slow: a")
        trickle_bytes(trickling)
        assert [read_until_closed(connection) for connection in (silent, reused, trickling)] == [
            b""
        ] * 3


@pytest.mark.slow
def test_timeouts_spare_a_slow_reply(start_service, fake_sampler, short_timeouts, monkeypatch):
    monkeypatch.setattr("app.api.middleware.BODY_TIMEOUT_SECONDS", 0.5)
    service = start_service()
    fake_sampler.block_after_tokens = 0
    with service.http.stream("POST", "/v1/chat", json={"message": "hi", "stream": True}) as stream:
        with open_connection(service) as silent:
            read_until_closed(silent)  # every timeout has elapsed by now
        fake_sampler.released.set()
        name, reply = list(parse_events(stream))[-1]
    assert (name, reply["finish_reason"] == "cancelled") == ("done", False)


@pytest.mark.slow
def test_body_timeout_frees_memory_of_stalled_uploads(service, monkeypatch):
    monkeypatch.setattr("app.api.middleware.BODY_IDLE_TIMEOUT_SECONDS", 1.5)
    body = {"messages": [{"role": "user", "content": "hi"}], "metadata": "x" * 100_000}
    with ExitStack() as stack:
        uploads = [stack.enter_context(open_connection(service)) for _ in range(16)]
        for upload in uploads:
            upload.sendall(build_headers(2 << 20) + b" " * ((2 << 20) - 1))
        for upload in uploads:
            head, _, content = read_until_closed(upload).partition(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 408")
            assert json.loads(content)["error"]["code"] == "request_timeout"
        assert service.http.post("/v1/chat/completions", json=body).status_code == 200


@pytest.mark.slow
def test_body_timeout_ends_trickling_upload(service, monkeypatch):
    monkeypatch.setattr("app.api.middleware.BODY_TIMEOUT_SECONDS", 0.5)
    with open_connection(service) as upload:
        upload.sendall(build_headers(1000))
        trickle_bytes(upload)
        assert read_until_closed(upload).startswith(b"HTTP/1.1 408")


@pytest.mark.slow
def test_enforce_timeouts_aborts_unread_stream(start_service, short_timeouts):
    service = start_service()
    service.server.servers[0].sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    options = {"stream": True, "n": 8, "logprobs": True, "top_logprobs": 20, "ignore_eos": True}
    body = json.dumps({"messages": [{"role": "user", "content": "hi"}]} | options).encode()
    with socket.socket() as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        reader.connect(("127.0.0.1", httpx.URL(service.url).port))
        reader.sendall(build_headers(len(body), "/v1/chat/completions") + body)
        assert reader.recv(12) == b"HTTP/1.1 200"
        state = service.server.server_state

        def is_released():
            clients = [connection.client for connection in list(state.connections)]
            return reader.getsockname() not in clients and not state.tasks

        wait_until(is_released, "the stream to be aborted", 20)
        assert b"[DONE]" not in read_until_closed(reader)


def test_evict_connection_spares_replies_in_progress(start_service, fake_sampler, monkeypatch):
    service = start_service()
    monkeypatch.setattr("app.server.http_protocol.get_connection_limit", lambda: 3)
    monkeypatch.setattr("app.server.http_protocol.HEADER_TIMEOUT_SECONDS", 60)
    fake_sampler.block_after_tokens = 0
    with ExitStack() as stack:
        body = {"message": "hi", "stream": True}
        stream = stack.enter_context(service.http.stream("POST", "/v1/chat", json=body))
        silent = [stack.enter_context(open_connection(service)) for _ in range(4)]
        assert read_until_closed(silent[0]) == b""
        assert service.admin.get("/healthz").is_success
        fake_sampler.released.set()
        assert list(parse_events(stream))[-1][0] == "done"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_serve_survives_more_silent_sockets_than_descriptors(tiny_model, tmp_path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    server = Server(tmp_path, {"RAPPORT_MODEL": tiny_model}, worker=False)
    with server.run(), ExitStack() as stack:
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1050):
            stack.enter_context(open_connection(server))
        assert server.http.get("/healthz", timeout=5).is_success
        assert server.http.post("/v1/chat", json={"message": "hi", "max_tokens": 1}).is_success
        assert "out of system resource" not in server.log
        assert server.log.count("Reached the limit of 768 connections") == 1


def build_padded_request(header_bytes):
    prefix = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nX-Padding: "
    return prefix.ljust(header_bytes - 4, b"a") + b"\r\n\r\n"


@pytest.mark.parametrize(
    ("header_bytes", "expected_status"),
    [(MAX_HEADER_BYTES, b"200"), (MAX_HEADER_BYTES + 1, b"431")],
)
def test_data_received_header_limit_is_exact(service, header_bytes, expected_status):
    with open_connection(service) as connection:
        connection.sendall(build_padded_request(header_bytes))
        assert read_until_closed(connection).split()[1] == expected_status


@pytest.mark.parametrize(
    "partial_request",
    [
        b"GET /" + b"a" * 70_000,
        b"GET /healthz HTTP/1.1\r\nX-Padding: " + b"a" * (4 << 20),
        b"GET /healthz HTTP/1.1\r\n" + b"X-Padding: a\r\n" * 10_000,
    ],
    ids=["long URL", "long value", "many fields"],
)
def test_data_received_rejects_oversized_headers_before_they_end(service, partial_request):
    with open_connection(service) as connection:
        connection.sendall(partial_request)
        headers, _, content = read_until_closed(connection).partition(b"\r\n\r\n")
    assert headers.startswith(b"HTTP/1.1 431")
    error = json.loads(content)["error"]
    assert error["code"] == "request_header_fields_too_large"
    assert "64 KiB" in error["message"]


def test_data_received_counts_headers_per_request_and_excludes_body(service):
    body = {"messages": [{"role": "user", "content": "hi"}], "metadata": "x" * 200_000}
    for _ in range(3):  # on one keep-alive connection
        response = service.http.post(
            "/v1/chat/completions", json=body, headers={"X-Padding": "a" * 60_000}
        )
        assert response.status_code == 200


def test_data_received_aborts_on_oversized_trailer(service):
    request = (
        b"POST /v1/chat HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"2\r\n{}\r\n0\r\nX-Padding: "
    )
    with open_connection(service) as connection:
        with suppress(ConnectionError):
            connection.sendall(request + b"a" * 3 * MAX_HEADER_BYTES)
        assert read_until_closed(connection) == b""
