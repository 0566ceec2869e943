"""Timeouts, a header size limit and a connection limit for uvicorn.

uvicorn times only the pause between two requests. The body's limits are in app/api/middleware.py.
"""

import asyncio
import logging
import sys
from functools import cache
from typing import override

from starlette.exceptions import HTTPException
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from app.api.errors import build_error_response

if sys.platform != "win32":
    import resource

log = logging.getLogger(__name__)

MAX_HEADER_BYTES = 64 << 10  # includes the request line; also applies to chunked trailers
HEADER_TIMEOUT_SECONDS = 10.0
WRITE_TIMEOUT_SECONDS = 30.0
_CONNECTION_FRACTION = 0.75  # of the file descriptor limit; the rest is for the database and files


class HttpProtocol(HttpToolsProtocol):
    _active_at = 0.0  # when the connection was opened, or last began a request or ended a response
    _header_deadline: float | None = None
    _write_deadline: float | None = None
    _buffer_size = 0
    _header_bytes = 0  # parsed since the last body data, or end of a header block or request
    _is_rejected = False

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._active_at = self.loop.time()
        self._header_deadline = self._active_at + HEADER_TIMEOUT_SECONDS
        if len(self.connections) > (limit := get_connection_limit()):
            _warn_of_connection_limit(limit)
            self._evict_connection()

    @override
    def data_received(self, data: bytes | memoryview) -> None:
        # Any byte cancels uvicorn's keep-alive timer, even one that starts no request.
        if self._header_deadline is None and self._is_between_requests():
            self._header_deadline = self.loop.time() + HEADER_TIMEOUT_SECONDS
        # httptools buffers a header without limit, so it is fed only as much as is still allowed.
        remaining_data = memoryview(data)
        while remaining_data and not (self._is_rejected or self.transport.is_closing()):
            chunk = remaining_data[: MAX_HEADER_BYTES - self._header_bytes]
            remaining_data = remaining_data[len(chunk) :]
            self._header_bytes += len(chunk)
            super().data_received(chunk)
            if self._header_bytes == MAX_HEADER_BYTES and not self.transport.is_closing():
                self._reject_headers()

    @override
    def on_headers_complete(self) -> None:
        self._active_at = self.loop.time()
        self._header_deadline = None
        self._header_bytes = 0
        super().on_headers_complete()

    @override
    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    @override
    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    @override
    def on_response_complete(self) -> None:
        self._active_at = self.loop.time()
        super().on_response_complete()

    @override
    def resume_writing(self) -> None:
        self._write_deadline = None
        super().resume_writing()

    def enforce_timeouts(self) -> None:
        """Abort if the client is late with its headers or has stopped reading. Call it often."""
        now = self.loop.time()
        buffer_size = self.transport.get_write_buffer_size()
        if not buffer_size:
            self._write_deadline = None
        elif self._write_deadline is None or buffer_size < self._buffer_size:
            self._write_deadline = now + WRITE_TIMEOUT_SECONDS
        self._buffer_size = buffer_size
        deadlines = (self._header_deadline, self._write_deadline)
        if any(deadline is not None and now > deadline for deadline in deadlines):
            self._abort_connection()

    def _reject_headers(self) -> None:
        """Respond 431, and discard input until the client closes or the header timeout elapses."""
        self._is_rejected = True
        if not self._is_between_requests():  # a 431 could interleave with the pending response
            self._abort_connection()
            return
        message = f"The request's headers are over the limit of {MAX_HEADER_BYTES >> 10} KiB."
        status, body = build_error_response(HTTPException(431, message))
        content = body.model_dump_json().encode()
        headers = (
            "content-type: application/json\r\n"
            f"content-length: {len(content)}\r\n"
            "connection: close\r\n\r\n"
        )
        self.transport.write(STATUS_LINE[status] + headers.encode() + content)
        # Closing with unread input would send a reset, which can discard the response.
        self.transport.write_eof()

    def _evict_connection(self) -> None:
        """Abort the connection that has waited longest for its client, which may be this one."""
        waiting = (
            connection
            for connection in self.connections
            if isinstance(connection, HttpProtocol) and connection._is_waiting_for_client()
        )
        min(waiting, key=lambda connection: connection._active_at)._abort_connection()

    def _is_between_requests(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _is_waiting_for_client(self) -> bool:
        return self._is_between_requests() or self.cycle.more_body or self.flow.write_paused

    def _abort_connection(self) -> None:
        self.connections.discard(self)  # at once, so that the next eviction picks another
        self.transport.abort()  # `close` would wait for the client to read what is buffered


def get_connection_limit() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    descriptor_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptor_limit == resource.RLIM_INFINITY:
        return sys.maxsize
    return int(descriptor_limit * _CONNECTION_FRACTION)


@cache
def _warn_of_connection_limit(limit: int) -> None:
    log.warning(
        "Reached the limit of %d connections, so the longest idle ones are being closed. "
        "Raise the file descriptor limit (ulimit -n) to allow more.",
        limit,
    )
