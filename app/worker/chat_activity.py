"""Tells the worker when to postpone the tasks that run encoders, which would slow replies."""

import time
from collections.abc import Callable
from math import inf

IDLE_SECONDS = 10  # without a new reply, after which a burst of chat has ended
MAX_POSTPONEMENT_SECONDS = 120  # so that continuous chat is still screened and clustered


class ChatActivity:
    def __init__(self, get_time: Callable[[], float] = time.monotonic) -> None:
        self._get_time = get_time
        self._reply_number: int | None = None
        self._last_reply_time = -inf
        self._burst_start_time = -inf

    def should_postpone(self, latest_reply_number: int) -> bool:
        """Return whether a burst of chat began recently and continues. Poll it often."""
        now = self._get_time()
        if self._reply_number is not None and latest_reply_number > self._reply_number:
            if now - self._last_reply_time >= IDLE_SECONDS:
                self._burst_start_time = now
            self._last_reply_time = now
        self._reply_number = latest_reply_number
        is_active = now - self._last_reply_time < IDLE_SECONDS
        return is_active and now - self._burst_start_time < MAX_POSTPONEMENT_SECONDS
