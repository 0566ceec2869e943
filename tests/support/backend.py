"""A scriptable OpenAI-compatible server."""

import json
import select
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from urllib.parse import urlsplit

from app.serving.backends.http_client import Json

HANG = object()  # in place of a chunk: send nothing until the client disconnects
DONE = object()  # in place of a chunk: send [DONE], which otherwise follows the last chunk


@dataclass(frozen=True)
class ErrorResponse:
    status: int
    error: object = "failure"
    headers: dict[str, str] = field(default_factory=dict)


def build_chunk(finish_reason: str | None = None, logprobs: object = None, **delta: object) -> Json:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason, "logprobs": logprobs}
    return {"choices": [choice]}


def build_text_chunks(text: str) -> list[Json]:
    """Return the chunks of a whole reply, one for each word of `text`."""
    first_word, *other_words = text.split(" ")
    words = [first_word, *(f" {word}" for word in other_words)]
    usage = {"prompt_tokens": 11, "completion_tokens": len(words)}
    chunks = [build_chunk(content=word) for word in words]
    return [*chunks, build_chunk("stop"), {"choices": [], "usage": usage}]


@dataclass
class FakeBackend:
    """`respond` maps a request's body to a reply's text, its chunks, or an error."""

    respond: Callable[[Json], str | Iterable[object] | ErrorResponse] = lambda _: "Hello there."
    routes: dict[str, Json | ErrorResponse] = field(
        default_factory=lambda: {"/v1/models": {"data": [{"id": "fake-model"}]}}
    )
    url: str = ""
    is_down: bool = False
    bodies: list[Json] = field(default_factory=list)
    authorization: str | None = None
    client_disconnected: Event = field(default_factory=Event)


class _Server(ThreadingHTTPServer):
    backend: FakeBackend


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        backend = self.server.backend
        if backend.is_down:
            self._send_json(502, {})
        else:
            route = backend.routes.get(urlsplit(self.path).path, ErrorResponse(404))
            if isinstance(route, ErrorResponse):
                self._send_json(route.status, {"error": route.error}, route.headers)
            else:
                self._send_json(200, route)

    def do_POST(self) -> None:
        backend = self.server.backend
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if backend.is_down or urlsplit(self.path).path != "/v1/chat/completions":
            self.do_GET()
            return
        backend.bodies.append(body)
        backend.authorization = self.headers["Authorization"]
        response = backend.respond(body)
        if isinstance(response, ErrorResponse):
            self._send_json(response.status, {"error": response.error}, response.headers)
            return
        with suppress(ConnectionError):
            self._send_chunks(
                build_text_chunks(response) if isinstance(response, str) else response
            )

    def _send_chunks(self, chunks: Iterable[object]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for chunk in chunks:
            if chunk is HANG:
                while not select.select([self.connection], [], [], 0.05)[0]:
                    self.wfile.write(b": keep-alive\n\n")
                self.server.backend.client_disconnected.set()
                return
            data = "[DONE]" if chunk is DONE else json.dumps(chunk, ensure_ascii=False)
            # "backslashreplace" turns a lone surrogate into its JSON escape.
            self.wfile.write(f"data: {data}\n\n".encode(errors="backslashreplace"))
        self.wfile.write(b"data: [DONE]\n\n")

    def _send_json(self, status: int, body: object, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def run_fake_backend() -> Iterator[FakeBackend]:
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.backend = FakeBackend(url=f"http://127.0.0.1:{server.server_port}/v1")
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.backend
        finally:
            server.shutdown()
