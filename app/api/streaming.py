"""Sends a reply as one response or as server-sent events. A disconnect cancels the generation."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Request
from fastapi.sse import EventSourceResponse, format_sse_event
from starlette.types import Receive, Scope, Send

from app.api.errors import ErrorBody, build_error_response
from app.chat.response_stream import ResponseStream
from model.types import Completion

log = logging.getLogger(__name__)

# The OpenAPI `responses` of a route that can also stream.
STREAMING_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


class ReplyEventStream(EventSourceResponse):
    """Sends `events`, and cancels `stream` when the response ends for any reason."""

    def __init__(self, stream: ResponseStream, events: AsyncIterator[bytes]) -> None:
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(_batch_events(stream, _append_error_event(events)), headers=headers)
        self._stream = stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with _cancel_on_disconnect(receive, self._stream):
                await self._stream.wait_for_backend()
            await super().__call__(scope, receive, send)
        finally:
            self._stream.cancel()


def format_event(data: object, name: str | None = None) -> bytes:
    return format_sse_event(data_str=json.dumps(data, separators=(",", ":")), event=name)


def build_stream_error(error: Exception) -> ErrorBody:
    """Return the body of `error`, and log it if it is unexpected."""
    status, body = build_error_response(error)
    if status == 500:
        log.error("A stream failed", exc_info=error)
    return body


async def wait_for_completions(request: Request, stream: ResponseStream) -> list[Completion]:
    """Return one completion per choice. Cancel `stream` if the client of `request` disconnects."""
    try:
        async with _cancel_on_disconnect(request.receive, stream):
            return await stream.collect_completions()
    finally:
        stream.cancel()


@asynccontextmanager
async def _cancel_on_disconnect(receive: Receive, stream: ResponseStream) -> AsyncIterator[None]:
    async def watch_connection() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        stream.cancel()

    disconnect_task = asyncio.create_task(watch_connection())
    try:
        yield
    finally:
        disconnect_task.cancel()


async def _batch_events(
    stream: ResponseStream, events: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    """Concatenate the `events` that are available together, so that they take one write."""
    buffer = b""
    async for event in events:
        buffer += event
        if not stream.has_pending_events:
            yield buffer
            buffer = b""
    yield buffer


async def _append_error_event(events: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield `events`, then an `error` event if they raise: the status line is already sent."""
    try:
        async for event in events:
            yield event
    except Exception as error:
        yield format_event(build_stream_error(error).model_dump(), "error")
