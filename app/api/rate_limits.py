"""The rate limiter: requests and handoffs for each visitor and client address, per replica."""

import logging
import time
from collections.abc import Mapping
from functools import cache
from math import ceil

from limits import RateLimitItem, RateLimitItemPerHour, RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import SlidingWindowCounterRateLimiter

from app.errors import BusyError
from app.settings import Settings

log = logging.getLogger(__name__)

_REQUESTS_PER_MESSAGE = 10  # the page also lists, reads and rates


class HandoffLimitError(BusyError):
    code = "handoff_limit_exceeded"


class RateLimiter:
    """A limit of 0 means unlimited."""

    def __init__(self, settings: Settings) -> None:
        self._limiter = SlidingWindowCounterRateLimiter(MemoryStorage())
        self._messages_per_minute = {
            "address": settings.address_messages_per_minute,
            "visitor": settings.visitor_messages_per_minute,
        }
        self._handoffs_per_hour = {
            "address": settings.address_handoffs_per_hour,
            "visitor": settings.visitor_handoffs_per_hour,
        }

    def count_new_visitor(self, network: str | None) -> None:
        """Apply one shared limit if `network` is unknown: new identities would evade all others."""
        if network is None:
            _warn_of_unknown_address()
            self.count_request(None, "unknown", is_message=True)

    def count_request(self, visitor: str | None, network: str | None, *, is_message: bool) -> None:
        """Count a request for `visitor` and `network`, or raise `BusyError` and count nothing.

        If rejected requests counted, one visitor could exhaust the limit of their whole address.
        """
        unit = "messages" if is_message else "requests"
        multiplier = 1 if is_message else _REQUESTS_PER_MESSAGE
        limits_by_scope = {
            scope: RateLimitItemPerMinute(multiplier * amount, namespace=unit)
            for scope, amount in self._messages_per_minute.items()
        }
        self._apply_limits(limits_by_scope, visitor, network, f"{unit} a minute. Try again shortly")

    def count_handoff(self, visitor: str, network: str | None) -> None:
        """Like `count_request`. Each handoff stores a contact and can notify the operator."""
        limits_by_scope = {
            scope: RateLimitItemPerHour(amount, namespace="handoffs")
            for scope, amount in self._handoffs_per_hour.items()
        }
        suffix = "handoffs an hour. Try again later"
        self._apply_limits(limits_by_scope, visitor, network, suffix, HandoffLimitError)

    def _apply_limits(
        self,
        limits_by_scope: Mapping[str, RateLimitItem],
        visitor: str | None,
        network: str | None,
        message_suffix: str,
        error_type: type[BusyError] = BusyError,
    ) -> None:
        limits: list[tuple[RateLimitItem, str, str]] = []
        # The address is tested first, so that rejected new identities leave no entries in memory.
        for scope, key in (("address", network), ("visitor", visitor)):
            if key and limits_by_scope[scope].amount:
                limits.append((limits_by_scope[scope], scope, key))
        for limit, scope, key in limits:
            if not self._limiter.test(limit, scope, key):
                reset_time = self._limiter.get_window_stats(limit, scope, key).reset_time
                raise error_type(
                    f"This {scope} may send {limit.amount} {message_suffix}.",
                    retry_after=max(1, ceil(reset_time - time.time())),
                )
        for limit, scope, key in limits:
            self._limiter.hit(limit, scope, key)


@cache
def _warn_of_unknown_address() -> None:
    log.warning(
        "A visitor's request has no client address. If a proxy is in front, have it set "
        "X-Forwarded-For, or each new cookie counts as a separate rater."
    )
