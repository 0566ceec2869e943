import time
from collections.abc import Callable

TIMEOUT_SECONDS = 180  # only a failing test waits this long
_MAX_POLL_INTERVAL_SECONDS = 0.5


def wait_until[T](
    predicate: Callable[[], T | None], description: str, timeout_seconds: float = TIMEOUT_SECONDS
) -> T:
    """Poll `predicate`, and return its first truthy result."""
    started_at = time.monotonic()
    while not (result := predicate()):
        elapsed_seconds = time.monotonic() - started_at
        assert elapsed_seconds < timeout_seconds, f"timed out waiting for {description}"
        # Backs off, since polling takes CPU time from a low-priority worker that is awaited.
        time.sleep(min(0.01 + elapsed_seconds / 10, _MAX_POLL_INTERVAL_SECONDS))
    return result
