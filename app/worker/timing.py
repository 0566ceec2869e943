"""Periodic tasks: polled from a loop, or run in a background thread."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from threading import Event, Thread


class Interval:
    """A timer of `seconds`. It counts as elapsed until it is first started."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = -inf

    @property
    def has_elapsed(self) -> bool:
        return time.monotonic() >= self._deadline

    def start(self) -> None:
        self._deadline = time.monotonic() + self._seconds


@contextmanager
def call_periodically(action: Callable[[], None], interval_seconds: float) -> Iterator[None]:
    """Call `action` every `interval_seconds` in a thread, for the duration of the block."""
    stop_event = Event()

    def run_loop() -> None:
        while not stop_event.wait(interval_seconds):
            action()

    thread = Thread(target=run_loop, name=action.__name__, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
