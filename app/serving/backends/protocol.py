"""The interface of an inference backend."""

from collections.abc import Sequence
from typing import Protocol

from model.policies.policy import Policy


class Backend[GenerationT](Protocol):
    """Generates replies in the background, and reports to each generation's listener."""

    @property
    def running_count(self) -> int:
        """The number of generations in progress."""

    @property
    def waiting_count(self) -> int:
        """The number of queued generations."""

    def submit(self, policy: Policy, generations: Sequence[GenerationT]) -> None:
        """Queue all of `generations` on `policy`, or raise and queue none.

        Raises `EngineClosedError` after `close`.
        """

    def close(self) -> None:
        """Cancel all unfinished generations, and block until they have ended."""
