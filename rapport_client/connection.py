"""HTTP requests and event streams. Every failure is raised as `RapportError`."""

import json
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import httpx

DEFAULT_URL = "http://127.0.0.1:8000"

Fields = Mapping[str, object]


class Upload(NamedTuple):
    """A request body that is sent as the multipart field `file`."""

    name: str
    data: bytes


class MergePatch(NamedTuple):
    """A request body whose None values are sent as null, and not omitted."""

    fields: Fields


RequestBody = Fields | Upload | MergePatch | None


class RapportError(Exception):
    """Carries the API's message. `status` is None without a response, or for a stream's error."""

    def __init__(
        self,
        message: str,
        status: int | None = None,
        param: str | None = None,
        code: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.param = param
        self.code = code


class Connection:
    def __init__(
        self,
        url: str = DEFAULT_URL,
        key: str | None = None,
        *,
        timeout: float = 300,
        trust_env: bool = True,
    ) -> None:
        """`timeout` is in seconds. `trust_env` enables httpx's proxy environment variables."""
        self.url = url
        self._http = httpx.Client(
            base_url=url,
            headers={b"Authorization": f"Bearer {key}".encode()} if key else None,
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
            trust_env=trust_env,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _request_json(
        self, method: str, path: str, body: RequestBody = None, **query: object
    ) -> Any:
        with self._open_response(method, path, body, query) as response:
            content = response.read()
        try:
            return None if response.status_code == 204 else json.loads(content)
        except ValueError as error:
            raise self._build_unexpected_response_error(response) from error

    def _stream_events(self, path: str, body: Fields) -> Generator[tuple[str, Any]]:
        with self._open_response("POST", path, body, {}) as response:
            name = ""
            for line in response.iter_lines():
                field, _, value = line.partition(": ")
                if field == "event":
                    name = value
                elif field == "data" and name == "error":
                    raise _build_api_error(json.loads(value), None)
                elif field == "data":
                    yield name, json.loads(value)

    @contextmanager
    def _open_response(
        self, method: str, path: str, body: RequestBody, query: Fields
    ) -> Iterator[httpx.Response]:
        # The session cookie lets a client without a key read the conversations that it opened.
        headers = {"X-Rapport-Session": "1"}
        content = None
        files = None
        if isinstance(body, Upload):
            files = {"file": (body.name, body.data)}
        else:
            # Escaped to ASCII, since a terminal can supply text that is not valid UTF-8.
            if isinstance(body, MergePatch):
                content = json.dumps(body.fields)
            elif body is not None:
                content = json.dumps(_drop_none_values(body))
            headers["Content-Type"] = "application/json"
        parameters = _drop_none_values(query)
        try:
            with self._http.stream(
                method, path, content=content, files=files, params=parameters, headers=headers
            ) as response:
                if not response.is_success:
                    raise self._parse_error_response(response)
                yield response
        except httpx.RequestError as error:
            raise RapportError(
                f"No answer from {self.url} ({error}).", code="unreachable"
            ) from error

    def _parse_error_response(self, response: httpx.Response) -> RapportError:
        try:
            return _build_api_error(json.loads(response.read()), response.status_code)
        except ValueError, KeyError, TypeError:
            return self._build_unexpected_response_error(response)

    def _build_unexpected_response_error(self, response: httpx.Response) -> RapportError:
        status = response.status_code
        return RapportError(f"{self.url} answered {status}, but not as Rapport does.", status)


def _drop_none_values(fields: Fields) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _build_api_error(body: Any, status: int | None) -> RapportError:
    error = body["error"]
    return RapportError(error["message"], status, error["param"], error["code"])
