"""Bridges a backend's events to asyncio, and withholds each completion until it is logged."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from app.chat.reply_plan import ReplyPlan
from app.errors import UnavailableError
from app.serving.backends.dispatcher import AnyGeneration
from app.store.columns import sanitize_text
from model.engine.generation import Delta, GenerationEvent
from model.policies.policy import Policy
from model.types import Completion

# Waking the event loop and the client for every token would take a core from the model each time.
_FLUSH_INTERVAL_SECONDS = 0.05

type CompletionLogger = Callable[[int, Completion], Awaitable[None]]
type _ChoiceEvent = tuple[int, GenerationEvent]  # (choice index, event)


@dataclass(frozen=True)
class ResponseMetadata:
    """The fields of a response that are known before its first token."""

    reply_ids: list[str]  # one per choice
    conversation_id: str | None
    version: int
    prompt_ids: list[int]
    policy: Policy
    plan: ReplyPlan
    is_refusal: bool = False  # moderation replied with plain text to a request for JSON


class ResponseStream:
    """The events of one request's choices."""

    def __init__(self, metadata: ResponseMetadata, *, stores_partial_reply: bool) -> None:
        self.metadata = metadata
        self.generations: list[AnyGeneration] = []  # one per choice, or none for a fixed reply
        self.is_cancelled = False
        self._stores_partial_reply = stores_partial_reply
        self._choices_with_visible_text: set[int] = set()
        self._loop = asyncio.get_running_loop()
        self._engine_events: deque[_ChoiceEvent] = deque()
        self._client_events: asyncio.Queue[_ChoiceEvent] = asyncio.Queue()
        self._first_event: asyncio.Future[GenerationEvent] = self._loop.create_future()
        self._wakeup = asyncio.Event()
        self._is_throttled = False  # if True, a delta waits for the next flush

    @property
    def has_pending_events(self) -> bool:
        return not self._client_events.empty()

    def create_listener(self, choice_index: int) -> Callable[[GenerationEvent], None]:
        """Return the listener for the generation of `choice_index`. Any thread may call it."""
        return partial(self._on_engine_event, choice_index)

    async def run(self, log_completion: CompletionLogger) -> None:
        """Forward events to `iter_events` until every choice has ended.

        Must run in its own task, so that a client's disconnect cannot interrupt `log_completion`.
        """
        unfinished_count = len(self.metadata.reply_ids)
        while unfinished_count:
            for choice_index, event in await self._drain_events():
                if not isinstance(event, Delta):
                    unfinished_count -= 1
                elif event.text.strip() and not self.is_cancelled:
                    self._choices_with_visible_text.add(choice_index)
                if isinstance(event, Completion):
                    event = await self._finalize_choice(choice_index, event, log_completion)
                self._client_events.put_nowait((choice_index, event))
                if not self._first_event.done():
                    self._first_event.set_result(event)

    async def wait_for_backend(self) -> None:
        """Wait for a remote server's first event, and raise it if it is an error.

        A streamed response must not send its status before then: the server may refuse.
        """
        if self.metadata.policy.is_remote:
            event = await self._first_event
            if isinstance(event, Exception):
                raise event

    async def iter_events(self) -> AsyncIterator[tuple[int, Delta | Completion]]:
        """Yield (choice index, event): a choice's deltas, then its completion once it is logged."""
        unfinished_count = len(self.metadata.reply_ids)
        while unfinished_count:
            choice_index, event = await self._client_events.get()
            if isinstance(event, Exception):
                raise event
            if isinstance(event, Completion):
                unfinished_count -= 1
            yield choice_index, event

    async def collect_completions(self) -> list[Completion]:
        """Wait for every choice, and return the completions in the order of their indices."""
        completions = {
            choice_index: event
            async for choice_index, event in self.iter_events()
            if isinstance(event, Completion)
        }
        return [completions[choice_index] for choice_index in sorted(completions)]

    def cancel(self) -> None:
        self.is_cancelled = True
        for generation in self.generations:
            generation.cancel()

    async def _finalize_choice(
        self, choice_index: int, completion: Completion, log_completion: CompletionLogger
    ) -> Completion | Exception:
        """Log and return `completion`, or return the error that the client gets instead."""
        if not self._should_store(choice_index, completion):
            # If the client is still connected, the cancellation came from a shutdown.
            return UnavailableError("The server is shutting down. Try again in a moment.")
        try:
            await log_completion(choice_index, completion)
        except Exception as error:  # re-raised by `iter_events`
            return error
        return completion

    def _should_store(self, choice_index: int, completion: Completion) -> bool:
        """A cancelled reply is stored only if the client was sent some of its text."""
        if not self.is_cancelled and completion.finish_reason != "cancelled":
            return True
        return self._stores_partial_reply and choice_index in self._choices_with_visible_text

    def _on_engine_event(self, choice_index: int, event: GenerationEvent) -> None:
        if not isinstance(event, Exception):  # the client must get the same text as the database
            event = replace(event, text=sanitize_text(event.text))
        self._engine_events.append((choice_index, event))
        if not (self._is_throttled and isinstance(event, Delta)):
            self._loop.call_soon_threadsafe(self._wakeup.set)

    async def _drain_events(self) -> list[_ChoiceEvent]:
        """Wait for the next flush or final event, and return the buffered events."""
        if self._is_throttled:
            # Flushes are aligned to the clock, so that one wakeup serves all streams.
            timeout = _FLUSH_INTERVAL_SECONDS - self._loop.time() % _FLUSH_INTERVAL_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wakeup.wait(), timeout)
        self._is_throttled = False
        if not self._engine_events:
            await self._wakeup.wait()
        self._wakeup.clear()
        events = [self._engine_events.popleft() for _ in range(len(self._engine_events))]
        self._is_throttled = any(
            isinstance(event, Delta) and (event.text or event.reasoning) for _, event in events
        )
        return events
