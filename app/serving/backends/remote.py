"""Queueing, cancellation and error reporting for a backend that generates on another server."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from threading import Lock
from typing import Protocol

from anyio.from_thread import start_blocking_portal

from app.errors import UnavailableError
from app.serving.backends.chat_generation import ChatGeneration
from model.engine.engine import EngineClosedError
from model.engine.generation import Generation
from model.nn.lora import LoraAdapter
from model.policies.policy import Policy
from model.types import FinishReason

log = logging.getLogger(__name__)

_CANCELLATION_POLL_SECONDS = 0.05


class RemoteClient[GenerationT](Protocol):
    """One server's API. Every method runs on its `RemoteBackend`'s event loop."""

    async def prepare_version(self, policy: Policy, adapter: LoraAdapter | None) -> None:
        """Ready the server for a version, as `BackendDispatcher.prepare_version` describes."""

    async def generate_reply(self, generation: GenerationT) -> FinishReason:
        """Append the server's output to `generation`. Cancelling it aborts the request."""

    async def close(self) -> None: ...


class RemoteBackend[GenerationT: (Generation, ChatGeneration)]:
    """A `Backend` that streams up to `slot_count` replies at a time, on an event loop thread."""

    def __init__(self, client: RemoteClient[GenerationT], slot_count: int) -> None:
        self._client: RemoteClient[GenerationT] = client
        self._slot_count = slot_count
        self._slots = asyncio.Semaphore(slot_count)
        self._generations: set[GenerationT] = set()  # running and waiting
        self._futures: set[Future[None]] = set()
        self._submit_lock = Lock()
        self._is_closing = False
        self._exit_stack = ExitStack()
        self._portal = self._exit_stack.enter_context(start_blocking_portal(name="remote-backend"))
        self._loop = self._portal.call(asyncio.get_running_loop)
        self.error_message: str | None = None  # of the last generation, if the server failed it

    @property
    def running_count(self) -> int:
        return min(len(self._generations), self._slot_count)

    @property
    def waiting_count(self) -> int:
        return max(len(self._generations) - self._slot_count, 0)

    def submit(self, policy: Policy, generations: Sequence[GenerationT]) -> None:
        with self._submit_lock:
            if self._is_closing:
                raise EngineClosedError
            for generation in generations:
                self._generations.add(generation)
                coroutine = self._run_generation(generation)
                future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
                self._futures.add(future)
                future.add_done_callback(self._futures.discard)

    def prepare_version(self, policy: Policy, adapter: LoraAdapter | None) -> None:
        self._portal.call(self._client.prepare_version, policy, adapter)

    def close(self) -> None:
        with self._submit_lock:
            if self._is_closing:
                return
            self._is_closing = True
        for generation in list(self._generations):
            generation.cancel()
        wait(list(self._futures))
        self._portal.call(self._client.close)
        self._exit_stack.close()

    async def _run_generation(self, generation: GenerationT) -> None:
        """Run `generation`. Release its slot before the last event, so that a retry fits."""
        task = asyncio.create_task(self._generate_in_slot(generation))
        # Polled, so that a cancellation also ends a request that is queued or in its prefill.
        while not (task.done() or generation.cancelled):
            await asyncio.wait([task], timeout=_CANCELLATION_POLL_SECONDS)
        task.cancel()
        await asyncio.wait([task])
        self._generations.discard(generation)
        try:
            generation.finish("cancelled" if task.cancelled() else task.result())
        except Exception as error:
            if isinstance(error, UnavailableError):
                self._set_error_message(str(error))
            generation.listener(error)
        else:
            if not task.cancelled():
                self._set_error_message(None)

    async def _generate_in_slot(self, generation: GenerationT) -> FinishReason:
        async with self._slots:
            return await self._client.generate_reply(generation)

    def _set_error_message(self, message: str | None) -> None:
        if message and message != self.error_message:
            log.error(message)
        self.error_message = message
