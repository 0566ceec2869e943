"""Prometheus metrics: public for this replica, and behind the admin key for the database."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Gauge, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from app.api.services import Services
from app.store import ratings, service_metrics
from app.store.tables import Rating

_LATENCY_BUCKETS_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_MAX_VERSION_LABELS = 10  # each label value is a separate time series


class Metrics:
    def __init__(self, services: Services) -> None:
        self._replica_registry = CollectorRegistry()
        backend = services.chat.backend
        self._add_gauge(
            "rapport_replies_running", "Replies being generated", lambda: backend.running_count
        )
        self._add_gauge(
            "rapport_replies_waiting", "Replies waiting for a slot", lambda: backend.waiting_count
        )
        self._add_gauge(
            "rapport_live_version",
            "The version that generates new replies",
            lambda: services.version_manager.live_version.number,
        )
        self.request_seconds = Histogram(
            "rapport_request_seconds",
            "Time from a request to the last byte of its response",
            ["route", "status"],
            buckets=_LATENCY_BUCKETS_SECONDS,
            registry=self._replica_registry,
        )
        self._database_registry = CollectorRegistry()
        self._database_registry.register(_DatabaseCollector(services))

    def render_exposition(self, *, for_admin: bool) -> bytes:
        """Return the Prometheus text format. `for_admin` adds the database's metrics."""
        exposition = generate_latest(self._replica_registry)
        if for_admin:
            exposition += generate_latest(self._database_registry)
        return exposition

    def _add_gauge(self, name: str, description: str, get_value: Callable[[], float]) -> None:
        Gauge(name, description, registry=self._replica_registry).set_function(get_value)


class _DatabaseCollector(Collector):
    def __init__(self, services: Services) -> None:
        self._services = services

    def collect(self) -> Iterator[Metric]:
        with self._services.database.read() as session:
            round_counts = service_metrics.count_finished_rounds(session)
            thumb_counts = service_metrics.count_thumbs_by_version(
                session, self._services.base, _MAX_VERSION_LABELS
            )
            pending_count = ratings.count_ratings(session, Rating.unlearned)

        rounds = CounterMetricFamily("rapport_rounds", "Finished rounds", labels=["outcome"])
        for outcome, round_count in round_counts.items():
            rounds.add_metric([outcome], round_count)
        thumbs = GaugeMetricFamily("rapport_thumbs", "Current thumbs", labels=["version"])
        approval = GaugeMetricFamily(
            "rapport_approval", "Fraction of current thumbs that are up", labels=["version"]
        )
        for counts in thumb_counts:
            thumbs.add_metric([str(counts.version)], counts.thumb_count)
            approval.add_metric([str(counts.version)], counts.up_count / counts.thumb_count)
        yield from (rounds, thumbs, approval)
        yield GaugeMetricFamily("rapport_new_ratings", "Ratings not yet trained on", pending_count)
