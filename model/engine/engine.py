"""The engine thread: runs one scheduler per model, with admission control."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from threading import Condition, Thread
from typing import Any

from model.engine.generation import Generation
from model.engine.scheduler import Scheduler
from model.nn.protocols import CacheBudget, LanguageModel

log = logging.getLogger(__name__)


class EngineFullError(Exception):
    """The batch and the queue are both full."""


class EngineClosedError(Exception):
    """The engine is shutting down and accepts no new work."""


class Engine:
    """Runs up to `max_num_seqs` generations at a time, and queues up to `queue_size` more.

    Listeners are called on the engine thread, and must neither block nor raise.
    """

    def __init__(self, budget: CacheBudget, max_num_seqs: int, queue_size: int) -> None:
        self._budget = budget
        self._max_num_seqs = max_num_seqs
        self._capacity = max_num_seqs + queue_size
        self._schedulers: dict[LanguageModel, Scheduler] = {}  # the most recently used is last
        self._condition = Condition()
        self._submitted: list[tuple[Scheduler, Generation]] = []
        self._pending_calls: list[tuple[Callable[[], Any], Future[Any]]] = []
        self._is_closing = False
        self._thread = Thread(target=self._run_loop, name="engine", daemon=True)
        self._thread.start()

    @property
    def running_count(self) -> int:
        return sum(len(scheduler.running) for scheduler in list(self._schedulers.values()))

    @property
    def waiting_count(self) -> int:
        schedulers = list(self._schedulers.values())
        return len(self._submitted) + sum(len(scheduler.waiting) for scheduler in schedulers)

    def check_capacity(self, count: int) -> None:
        """Raise `EngineFullError` or `EngineClosedError` unless `count` more generations fit."""
        with self._condition:  # a generation that is moving to its scheduler must not count twice
            self._check_open()
            if self.running_count + self.waiting_count + count > self._capacity:
                raise EngineFullError

    def submit(self, network: LanguageModel, generations: Sequence[Generation]) -> None:
        """Queue all of `generations` on `network`, or raise as `check_capacity` and queue none."""
        with self._condition:
            self.check_capacity(len(generations))
            scheduler = self._schedulers.pop(network, None)
            if scheduler is None:
                scheduler = Scheduler(network.create_runner(self._budget), self._max_num_seqs)
            self._schedulers[network] = scheduler
            self._submitted += ((scheduler, generation) for generation in generations)
            self._condition.notify()

    def run_on_engine_thread[Result](self, function: Callable[[], Result]) -> Future[Result]:
        """Call `function` between two steps, so that it uses the engine's intra-op thread pool."""
        future: Future[Result] = Future()
        with self._condition:
            self._check_open()
            self._pending_calls.append((function, future))
            self._condition.notify()
        return future

    def close(self) -> None:
        """Cancel all unfinished generations, and wait for the engine thread to exit."""
        with self._condition:
            self._is_closing = True
            self._condition.notify()
        self._thread.join()

    def _check_open(self) -> None:
        if self._is_closing:
            raise EngineClosedError

    def _run_loop(self) -> None:
        while (active_schedulers := self._wait_for_work()) or self._pending_calls:
            self._run_pending_calls()
            for scheduler in active_schedulers:
                try:
                    scheduler.step()
                except Exception as error:
                    log.exception("Generation failed")
                    for generation in scheduler.abort_all():
                        generation.listener(error)

    def _run_pending_calls(self) -> None:
        with self._condition:
            calls = self._pending_calls
            self._pending_calls = []
        for function, future in calls:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except Exception as error:  # re-raised by `future.result()`
                    future.set_exception(error)

    def _has_work(self) -> bool:
        return bool(self._submitted or self._pending_calls or any(self._schedulers.values()))

    def _wait_for_work(self) -> list[Scheduler]:
        """Block until there is work or the engine closes. Return the non-empty schedulers."""
        with self._condition:
            self._condition.wait_for(lambda: self._has_work() or self._is_closing)
            for scheduler, generation in self._submitted:
                scheduler.waiting.append(generation)
            self._submitted.clear()
            # Release the KV cache of each idle model but the most recently used.
            for network in list(self._schedulers)[:-1]:
                if not self._schedulers[network]:
                    del self._schedulers[network]
            active_schedulers = list(filter(None, self._schedulers.values()))
            if self._is_closing:
                for scheduler in active_schedulers:
                    for generation in (*scheduler.running, *scheduler.waiting):
                        generation.cancel()
            return active_schedulers
