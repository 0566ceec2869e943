"""Limits the replies in progress for each visitor and client address, per replica."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from app.errors import BusyError
from app.settings import Settings


class ConcurrencyLimiter:
    """Used only on the event loop, so it needs no lock. A limit of 0 means unlimited."""

    def __init__(self, settings: Settings) -> None:
        address_limit = settings.address_concurrent_replies
        if "address_concurrent_replies" not in settings.model_fields_set:
            # The default must leave capacity for other addresses on a small server too.
            capacity = settings.slots + settings.queue_size
            address_limit = min(address_limit, max(1, capacity // 2))
        self._limits = {"visitor": settings.visitor_concurrent_replies, "address": address_limit}
        self._reply_counts: Counter[tuple[str, str]] = Counter()

    @contextmanager
    def reserve_reply(self, visitor: str, network: str | None) -> Iterator[None]:
        """Count one reply for `visitor` and `network` during the block, or raise `BusyError`."""
        keys = [("visitor", visitor)]
        if network:
            keys.append(("address", network))
        for scope, name in keys:
            limit = self._limits[scope]
            if limit and self._reply_counts[scope, name] >= limit:
                raise BusyError(
                    f"This {scope} has reached its limit of replies in progress ({limit}). "
                    "Try again when one has finished."
                )
        self._reply_counts.update(keys)
        try:
            yield
        finally:
            self._reply_counts -= Counter(keys)  # also drops the keys that reach 0
