"""The backend that runs models in this process."""

from collections.abc import Sequence

from app.settings import Settings
from model.engine.engine import Engine
from model.engine.generation import Generation
from model.nn.protocols import CacheBudget
from model.policies.policy import Policy

_BYTES_PER_MB = 1 << 20


class LocalBackend:
    """A `Backend` on the continuous batching engine."""

    def __init__(self, settings: Settings) -> None:
        prefix_cache_mb = settings.prefix_cache_mb
        budget = CacheBudget(
            total_bytes=settings.kv_cache_mb * _BYTES_PER_MB,
            idle_bytes=None if prefix_cache_mb is None else prefix_cache_mb * _BYTES_PER_MB,
        )
        self.engine = Engine(budget, settings.slots, settings.queue_size)

    @property
    def running_count(self) -> int:
        return self.engine.running_count

    @property
    def waiting_count(self) -> int:
        return self.engine.waiting_count

    def submit(self, policy: Policy, generations: Sequence[Generation]) -> None:
        self.engine.submit(policy.network, generations)

    def close(self) -> None:
        self.engine.close()
