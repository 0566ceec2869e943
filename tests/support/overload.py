"""Request floods and oversized bodies for a `rapport serve` subprocess. Linux only."""

import asyncio
import json
import socket
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx
import psutil

from app.api.middleware import MAX_BODY_BYTES
from tests.support.scratch_service import Service

_OVERLOAD_FACTOR = 10
_HEADROOM_MB = 64  # less than the largest body
_POLL_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True)
class FloodResult:
    statuses: Counter[int]
    rating_seconds: list[float]  # latency of each concurrent rating; a rejection raises
    peak_mb: int
    next_reply_seconds: float  # latency of the first request after the flood, without retries


def send_flood(service: Service, capacity: int, *, large: bool, max_tokens: int) -> FloodResult:
    """Send 10 x `capacity` concurrent requests. `large` pads each body to the size limit."""
    body: dict[str, object] = {
        "messages": [{"role": "user", "content": "Hello"}],
        "ignore_eos": True,
    }
    padding = "x" * (MAX_BODY_BYTES - 1000) if large else ""
    body |= {"max_tokens": max_tokens, "metadata": padding}
    request = _encode_request(service, json.dumps(body).encode())
    reply_id = service.client.chat("Hello", max_tokens=1)["id"]
    rating_seconds: list[float] = []
    rss_samples_mb = []

    def submit_rating() -> None:
        start_time = time.perf_counter()
        score = len(rating_seconds) % 2  # alternates, so that every rating is written
        service.client.rate(reply_id, score)
        rating_seconds.append(time.perf_counter() - start_time)

    async def sample_memory(send_future: asyncio.Future[list[int]]) -> None:
        while not send_future.done():
            rss_samples_mb.append(service.process.memory_info().rss >> 20)
            await asyncio.wait([send_future], timeout=_POLL_INTERVAL_SECONDS)

    async def send_all() -> list[int]:
        send_future = asyncio.gather(
            *(_send_request(service, request) for _ in range(_OVERLOAD_FACTOR * capacity))
        )
        memory_task = asyncio.create_task(sample_memory(send_future))
        while not send_future.done():
            await asyncio.to_thread(submit_rating)
            await asyncio.wait([send_future], timeout=_POLL_INTERVAL_SECONDS)
        await memory_task
        return send_future.result()

    statuses = Counter(asyncio.run(send_all()))
    start_time = time.perf_counter()
    service.client.chat("Hello", max_tokens=1)
    return FloodResult(
        statuses, rating_seconds, max(rss_samples_mb), time.perf_counter() - start_time
    )


def send_oversized_bodies(service: Service) -> dict[str, tuple[int, float]]:
    """Return the status and latency of each huge or deeply nested body, under a memory limit."""
    huge_body = b" " * 100_000_000
    nesting_depth = MAX_BODY_BYTES // 6
    requests = {
        "100 MB": _encode_request(service, huge_body),
        "100 MB of unstated length": _encode_request(service, huge_body, chunked=True),
        "nested lists": _encode_request(service, b"[" * nesting_depth + b"]" * nesting_depth),
        "nested objects": _encode_request(
            service, b'{"a":' * nesting_depth + b"1" + b"}" * nesting_depth
        ),
    }
    results = {}
    with _limit_memory(service.process):
        for name, request in requests.items():
            start_time = time.perf_counter()
            results[name] = (
                asyncio.run(_send_request(service, request)),
                time.perf_counter() - start_time,
            )
    return results


def _encode_request(service: Service, body: bytes, *, chunked: bool = False) -> list[bytes]:
    headers = (
        "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {service.key}\r\nContent-Type: application/json\r\n"
    )
    if chunked:
        headers += f"Transfer-Encoding: chunked\r\n\r\n{len(body):x}\r\n"
        return [headers.encode(), body, b"\r\n0\r\n\r\n"]
    return [f"{headers}Content-Length: {len(body)}\r\n\r\n".encode(), body]


async def _send_request(service: Service, request: Sequence[bytes]) -> int:
    """Return the status of `request`. A raw socket avoids httpx's CPU-heavy copy of the body."""
    loop = asyncio.get_running_loop()
    url = httpx.URL(service.url)

    async def upload_request() -> None:
        with suppress(ConnectionError):
            for part in request:
                await loop.sock_sendall(connection, part)

    with socket.socket() as connection:
        connection.setblocking(False)
        await loop.sock_connect(connection, (url.host, url.port))
        upload_task = asyncio.create_task(upload_request())
        response = await loop.sock_recv(connection, 64)
        upload_task.cancel()
        await asyncio.wait([upload_task])
    return int(response.split()[1])


@contextmanager
def _limit_memory(process: psutil.Process) -> Iterator[None]:
    soft_limit, hard_limit = process.rlimit(psutil.RLIMIT_DATA)
    process.rlimit(
        psutil.RLIMIT_DATA, (process.memory_info().data + (_HEADROOM_MB << 20), hard_limit)
    )
    yield
    process.rlimit(psutil.RLIMIT_DATA, (soft_limit, hard_limit))
