"""The registry of chat requests, each from its arrival until its replies are stored."""

import asyncio
from collections.abc import Coroutine, Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from app.chat.response_stream import ResponseStream
from app.errors import ConflictError

# A cancelled generation ends at the engine's next step, which a long prefill can delay.
_CANCELLED_REQUEST_TIMEOUT_SECONDS = 30


@dataclass(eq=False)
class InFlightRequest:
    reserved_slot_count: int = 0  # admitted generations that the backend has not received yet
    stream: ResponseStream | None = None  # None until generation starts
    task: asyncio.Task[None] | None = None  # the event loop has only a weak reference to it
    subject_ids: set[str] = field(default_factory=set)  # its conversation id and reply ids
    finished: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_cancelled(self) -> bool:
        return self.stream is not None and self.stream.is_cancelled


class InFlightRegistry:
    """Not thread-safe: use it on the event loop."""

    def __init__(self) -> None:
        self.requests: set[InFlightRequest] = set()
        self._requests_by_subject_id: dict[str, InFlightRequest] = {}

    @property
    def reserved_slot_count(self) -> int:
        return sum(request.reserved_slot_count for request in self.requests)

    @contextmanager
    def register_request(self, conversation_id: str | None = None) -> Generator[InFlightRequest]:
        """Register a request until the block exits or, after `start_stream`, until its task ends.

        Raises `ConflictError` if `conversation_id` has a request in flight: two concurrent turns
        would each be missing from the other's history.
        """
        if conversation_id in self._requests_by_subject_id:
            raise ConflictError("This conversation is still being answered.", "conversation_id")
        request = InFlightRequest()
        self.requests.add(request)
        self._index_request(request, [conversation_id])
        try:
            yield request
        finally:
            if request.task is None:
                self._remove_request(request)

    def start_stream(
        self, request: InFlightRequest, stream: ResponseStream, runner: Coroutine[None, None, None]
    ) -> None:
        """Run `runner` in a task, and keep `request` registered under `stream`'s ids meanwhile."""
        request.reserved_slot_count = 0
        request.stream = stream
        request.task = asyncio.create_task(runner)
        request.task.add_done_callback(lambda _: self._remove_request(request))
        self._index_request(request, [*stream.metadata.reply_ids, stream.metadata.conversation_id])

    async def wait_for_subject(self, subject_id: str, timeout_seconds: float | None) -> None:
        """Wait until no request has the reply id or conversation id `subject_id`.

        Returns after `timeout_seconds` regardless, or later if the request has been cancelled.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                while request := self._requests_by_subject_id.get(subject_id):
                    await request.finished.wait()
        request = self._requests_by_subject_id.get(subject_id)
        if request and request.is_cancelled:
            with suppress(TimeoutError):
                await asyncio.wait_for(request.finished.wait(), _CANCELLED_REQUEST_TIMEOUT_SECONDS)

    async def wait_for_all(self) -> None:
        for request in list(self.requests):
            await request.finished.wait()

    def _index_request(self, request: InFlightRequest, subject_ids: list[str | None]) -> None:
        for subject_id in filter(None, subject_ids):
            request.subject_ids.add(subject_id)
            self._requests_by_subject_id[subject_id] = request

    def _remove_request(self, request: InFlightRequest) -> None:
        self.requests.remove(request)
        for subject_id in request.subject_ids:
            del self._requests_by_subject_id[subject_id]
        request.finished.set()
