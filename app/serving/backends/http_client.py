"""HTTP and server-sent events for remote backends. Maps their failures to domain errors."""

import asyncio
import json
import re
import time
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from math import ceil
from typing import Any

import httpx2
from pydantic import SecretStr

from app.errors import BusyError, RequestError, UnavailableError

type Json = dict[str, Any]

CONTEXT_OVERFLOW_CODE = "context_length_exceeded"

_CONNECT_TIMEOUT_SECONDS = 5
_DRAIN_TIMEOUT_SECONDS = 0.1
_MAX_RETRY_WAIT_SECONDS = 2  # a longer Retry-After is passed on to the client
_DEFAULT_RETRY_AFTER_SECONDS = 2
_MAX_RETRY_AFTER_SECONDS = 86_400
_MAX_ERROR_LENGTH = 300  # characters
_MIN_TOKEN_LENGTH = 8  # a shorter query value, such as "1", would match ordinary text
_MAX_EVENT_BYTES = 16 << 20
_REQUEST_ERROR_STATUSES = (400, 413, 422)
_OLLAMA_SCHEMA_ERROR = "invalid JSON schema in format"  # which it reports with status 500
# Servers share no error code for it.
_CONTEXT_OVERFLOW_PATTERN = re.compile(
    r"context[ _](length|size|window)|maximum (model|prompt) length|prompt is too long"
    r"|exceeds the maximum number of tokens",
    re.IGNORECASE,
)


class UnknownModelError(UnavailableError):
    """The server answered 404: it lacks the route, the model or the adapter."""


class ServerDownError(UnavailableError):
    """The server is unreachable, timed out, or answered with a 5xx status."""


class HttpClient:
    """A JSON client whose errors never contain the key or the URL, which may hold a password."""

    def __init__(
        self,
        server_name: str,
        base_url: httpx2.URL,
        api_key: SecretStr | None,
        timeout_seconds: float,
        *,
        uses_proxy_variables: bool = False,
    ) -> None:
        """`server_name` starts each error message. `timeout_seconds` applies to each event."""
        self._server_name = server_name
        self._secrets = _list_secrets(base_url, api_key)
        self._timeout_seconds = timeout_seconds
        self._client = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {api_key.get_secret_value()}"} if api_key else {},
            timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_SECONDS),
            limits=httpx2.Limits(max_connections=None),
            trust_env=uses_proxy_variables,
        )

    async def fetch_json(self, url: httpx2.URL, body: Json | None = None) -> Json:
        """GET `url`, or POST `body` to it. Return {} unless the response is a JSON object."""
        async with self._open_response(url, body) as response:
            async with asyncio.timeout(self._timeout_seconds):
                return _parse_object(await response.aread()) or {}

    async def stream_events(self, url: httpx2.URL, body: Json) -> AsyncGenerator[Json]:
        """POST `body`, and yield each event's JSON. Closing the iterator aborts the request."""
        async with self._open_response(url, body) as response:
            events = aiter(httpx2.EventSource(response, _MAX_EVENT_BYTES))
            while True:
                # Not a read timeout, which a server's keep-alive comments would reset forever.
                async with asyncio.timeout(self._timeout_seconds):
                    event = await anext(events, None)
                if event is None:
                    return
                if event.data.strip() == "[DONE]":
                    await _drain_events(events)
                    return
                if event.data.strip():
                    yield self._parse_event(event.data)

    async def close(self) -> None:
        await self._client.aclose()

    @asynccontextmanager
    async def _open_response(
        self, url: httpx2.URL, body: Json | None
    ) -> AsyncIterator[httpx2.Response]:
        """Yield a successful response with its body unread, or raise `RequestError`."""
        name = self._server_name
        try:
            async with asyncio.timeout(self._timeout_seconds):
                response = await self._send_with_retry(url, body)
            try:
                yield response
            finally:
                await response.aclose()
        except TimeoutError as error:
            message = f"{name} sent nothing for {self._timeout_seconds:g} seconds."
            raise ServerDownError(message) from error
        except httpx2.SSEError as error:
            raise UnavailableError(f"{name} did not answer with an event stream.") from error
        except httpx2.HTTPError as error:
            raise ServerDownError(f"{name} can't be reached ({type(error).__name__}).") from error

    async def _send_with_retry(self, url: httpx2.URL, body: Json | None) -> httpx2.Response:
        """Retry once after a short Retry-After, or if the server closed a pooled connection."""
        # json.dumps escapes a lone surrogate, which the client's own encoder would raise on.
        request = self._client.build_request(
            "GET" if body is None else "POST",
            url,
            content=None if body is None else json.dumps(body),
            headers={} if body is None else {"Content-Type": "application/json"},
        )
        with suppress(httpx2.RemoteProtocolError, httpx2.ReadError):
            response = await self._client.send(request, stream=True)
            wait_seconds = _get_retry_after(response)
            if wait_seconds is None or wait_seconds > _MAX_RETRY_WAIT_SECONDS:
                return await self._require_success(response)
            await response.aclose()
            await asyncio.sleep(wait_seconds)
        return await self._require_success(await self._client.send(request, stream=True))

    async def _require_success(self, response: httpx2.Response) -> httpx2.Response:
        if response.is_success:
            return response
        try:
            body = _parse_object(await response.aread()) or {}
        finally:
            await response.aclose()
        raise self._build_error(response.status_code, body, _get_retry_after(response))

    def _parse_event(self, data: str) -> Json:
        event = _parse_object(data)
        if event is None:
            raise UnavailableError(f"{self._server_name} sent an event that is not a JSON object.")
        if error := event.get("error"):
            code = error.get("code") if isinstance(error, dict) else None
            if code in (*_REQUEST_ERROR_STATUSES, CONTEXT_OVERFLOW_CODE):
                raise self._build_error(400, event, None)
            raise UnavailableError(f"{self._server_name} failed in the middle of a reply.")
        return event

    def _build_error(self, status: int, body: Json, retry_after: int | None) -> RequestError:
        """Only a rejected request's error quotes `body`. Others are logged, and could leak it."""
        name = self._server_name
        retry_after = max(1, _DEFAULT_RETRY_AFTER_SECONDS if retry_after is None else retry_after)
        if status in _REQUEST_ERROR_STATUSES or _OLLAMA_SCHEMA_ERROR in str(body):
            return self._build_rejection(status, body)
        if status == 429:
            return BusyError(f"{name} is over its rate limit or quota.", retry_after)
        if status == 404:
            return UnknownModelError(f"{name} has no such model or route (status 404).")
        if status in (401, 403):  # not passed on: the client's own key is valid
            return UnavailableError(f"{name} rejected this server's API key (status {status}).")
        # 501 is a missing route or method, not an outage.
        error_class = ServerDownError if status >= 500 and status != 501 else UnavailableError
        return error_class(f"{name} failed (status {status}).", retry_after)

    def _build_rejection(self, status: int, body: Json) -> RequestError:
        error = body.get("error") or body.get("detail") or body
        fields = error if isinstance(error, dict) else {"message": error}
        message, param, code = (
            self._redact_secrets(value) if isinstance(value := fields.get(name), str) else None
            for name in ("message", "param", "code")
        )
        reason = (message or f"status {status}").rstrip(".")
        if status == 413 or _CONTEXT_OVERFLOW_PATTERN.search(f"{reason} {code}"):
            param = "messages"
            code = CONTEXT_OVERFLOW_CODE
        return RequestError(f"{self._server_name} rejected the request: {reason}.", param, code)

    def _redact_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text[:_MAX_ERROR_LENGTH]


def _list_secrets(url: httpx2.URL, api_key: SecretStr | None) -> list[str]:
    """Return each form in which a server could echo a credential, longest first."""
    secrets = [url.password, url.query.decode(), api_key.get_secret_value() if api_key else ""]
    secrets += (value for _, value in url.params.multi_items() if len(value) >= _MIN_TOKEN_LENGTH)
    if url.userinfo:  # as in the Authorization header
        secrets.append(b64encode(f"{url.username}:{url.password}".encode()).decode())
    return sorted(filter(None, secrets), key=len, reverse=True)


async def _drain_events(events: AsyncIterator[object]) -> None:
    """Read to the end of the body, so that the connection is reusable.

    The reply is complete, so a server that then stalls or disconnects is not an error.
    """
    with suppress(TimeoutError, httpx2.HTTPError):
        async with asyncio.timeout(_DRAIN_TIMEOUT_SECONDS):
            async for _ in events:
                pass


def _parse_object(data: bytes | str) -> Json | None:
    with suppress(ValueError):
        value = json.loads(data)
        return value if isinstance(value, dict) else None
    return None


def _get_retry_after(response: httpx2.Response) -> int | None:
    """Return the Retry-After header of a 429 or 503 in seconds. It may also be a date."""
    if response.status_code not in (429, 503):
        return None
    header = response.headers.get("Retry-After", "")
    for parse_seconds in (float, _parse_date_as_delay):
        with suppress(ValueError, OverflowError):
            return min(max(0, ceil(parse_seconds(header))), _MAX_RETRY_AFTER_SECONDS)
    return None


def _parse_date_as_delay(header: str) -> float:
    return parsedate_to_datetime(header).timestamp() - time.time()
