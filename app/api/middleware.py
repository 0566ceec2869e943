"""Plain ASGI middleware. Starlette's `BaseHTTPMiddleware` would hide disconnects from routes."""

import asyncio
import logging
import math
import re
import time
from uuid import uuid4

from fastapi import FastAPI, Request
from fastapi.security import HTTPBearer
from prometheus_client import Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.auth import is_bearer_key
from app.api.cors import CorsMiddleware
from app.api.schemas.admin_imports import MAX_IMPORT_BYTES
from app.knowledge.parsers.document import MAX_DOCUMENT_BYTES
from app.logs import request_id

log = logging.getLogger("app.requests")

MAX_BODY_BYTES = 2 << 20
_SMALL_BODY_BYTES = 32 << 10  # exempt from the shared limit, so chats and ratings always pass
_MAX_BUFFERED_BYTES = 32 << 20  # shared by all bodies over _SMALL_BODY_BYTES
BODY_IDLE_TIMEOUT_SECONDS = 10.0
BODY_TIMEOUT_SECONDS = 30.0
_MAX_BYTES_BY_UPLOAD_PATH = {
    "/v1/admin/documents": MAX_DOCUMENT_BYTES,
    "/v1/admin/imports": MAX_IMPORT_BYTES,
    "/v1/admin/imports/preview": MAX_IMPORT_BYTES,
}
_MULTIPART_OVERHEAD_BYTES = 64 << 10
_REQUEST_ID_PATTERN = re.compile(r"[A-Za-z0-9_-]{8,64}")


async def _is_admin_upload(scope: Scope) -> bool:
    """Check the key here, since FastAPI reads a route's body before it runs `require_admin`."""
    if scope.get("path") not in _MAX_BYTES_BY_UPLOAD_PATH or scope["type"] != "http":
        return False
    request = Request(scope)
    bearer = await HTTPBearer(auto_error=False)(request)
    return is_bearer_key(bearer, request.app.state.services.admin_key)


class BodyLimitMiddleware:
    """Limits each body, and the total of large bodies, which are buffered before any admission.

    FastAPI has a limit too, but its error is plain text and doesn't state the limit.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._total_buffered_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        content_length = int(Headers(raw=scope.get("headers", [])).get("content-length", 0))
        received_bytes = 0
        reserved_bytes = 0  # this request's part of `_total_buffered_bytes`
        is_upload = await _is_admin_upload(scope)

        async def receive_upload() -> Message:
            """An upload is spooled to disk, so it reserves nothing."""
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            max_bytes = _MAX_BYTES_BY_UPLOAD_PATH[scope["path"]]
            if max(content_length, received_bytes) > max_bytes + _MULTIPART_OVERHEAD_BYTES:
                raise HTTPException(413, f"The file is over the limit of {max_bytes >> 20} MiB.")
            return message

        async def receive_within_limit() -> Message:
            nonlocal received_bytes, reserved_bytes
            if not received_bytes:
                self._check_size(content_length, reserved_bytes)
            message = await receive()
            if body := message.get("body"):
                received_bytes += len(body)
                self._check_size(received_bytes, reserved_bytes)
                # Reserved on arrival, so that a Content-Length alone reserves nothing.
                if received_bytes > _SMALL_BODY_BYTES:
                    self._total_buffered_bytes += received_bytes - reserved_bytes
                    reserved_bytes = received_bytes
            return message

        try:
            await self._app(scope, receive_upload if is_upload else receive_within_limit, send)
        finally:
            self._total_buffered_bytes -= reserved_bytes

    def _check_size(self, body_bytes: int, reserved_bytes: int) -> None:
        if body_bytes > MAX_BODY_BYTES:
            raise HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB.")
        total_bytes = self._total_buffered_bytes - reserved_bytes + body_bytes
        if body_bytes > _SMALL_BODY_BYTES and total_bytes > _MAX_BUFFERED_BYTES:
            message = "The server is busy with large requests. Try again in a moment."
            raise HTTPException(429, message, {"Retry-After": "2"})


class BodyTimeoutMiddleware:
    """Responds 408 to a stalled or slow upload, which would hold part of `_MAX_BUFFERED_BYTES`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_upload = await _is_admin_upload(scope)
        deadline = math.inf if is_upload else time.monotonic() + BODY_TIMEOUT_SECONDS
        has_more_body = scope["type"] == "http"

        async def receive_with_timeout() -> Message:
            nonlocal has_more_body
            if not has_more_body:  # the route is waiting for a disconnect
                return await receive()
            try:
                timeout = min(BODY_IDLE_TIMEOUT_SECONDS, deadline - time.monotonic())
                message = await asyncio.wait_for(receive(), timeout)
            except TimeoutError:
                detail = (
                    f"The body must arrive within {BODY_TIMEOUT_SECONDS:g} s, "
                    f"with no pause over {BODY_IDLE_TIMEOUT_SECONDS:g} s."
                )
                raise HTTPException(408, detail, {"Connection": "close"}) from None
            has_more_body = message.get("more_body", False)
            return message

        await self._app(scope, receive_with_timeout, send)


class SetCookieMiddleware:
    """Adds the cookie that auth.py issued to any response, including streams and errors."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start" and "set_cookie" in scope["state"]:
                MutableHeaders(scope=message).append("Set-Cookie", scope["state"]["set_cookie"])
            await send(message)

        scope.setdefault("state", {})
        await self._app(scope, receive, send_with_cookie)


class TelemetryMiddleware:
    """Assigns a request id and records the latency by route pattern, since paths contain ids."""

    def __init__(self, app: ASGIApp, latency_histogram: Histogram) -> None:
        self._app = app
        self._latency_histogram = latency_histogram

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        header_id = Headers(scope=scope).get("x-request-id", "")
        assigned_id = header_id if _REQUEST_ID_PATTERN.fullmatch(header_id) else uuid4().hex
        # Never reset: each request has its own task, and uvicorn logs errors after this returns.
        request_id.set(assigned_id)
        start_time = time.perf_counter()
        status = 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)["X-Request-Id"] = assigned_id
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            seconds = time.perf_counter() - start_time
            self._latency_histogram.labels(route, status).observe(seconds)
            fields = {"method": scope["method"], "route": route, "status": status}
            log.info("Answered", extra={"fields": fields | {"seconds": round(seconds, 4)}})


def install_middleware(app: FastAPI) -> None:
    app.add_middleware(BodyLimitMiddleware)
    app.add_middleware(BodyTimeoutMiddleware)
    app.add_middleware(SetCookieMiddleware)
    # FastAPI's own instance is outermost, so its 500 would lack the CORS headers.
    app.add_middleware(ServerErrorMiddleware, handler=app.exception_handlers[Exception])
    app.add_middleware(CorsMiddleware, settings=app.state.services.settings)
    app.add_middleware(TelemetryMiddleware, latency_histogram=app.state.metrics.request_seconds)
