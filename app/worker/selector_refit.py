"""Starts a round when a live refitted policy holds removed data, since no new rating may arrive."""

from app.settings import Settings
from app.store import rounds, selector_data, versions
from app.store.artifacts import ArtifactStore, DamagedArtifactError
from app.store.database import Database
from app.store.selector_files import read_training_rows
from app.store.version_parts import REFITTED_POLICIES
from app.worker.timing import Interval


class SelectorRefitScheduler:
    def __init__(self, settings: Settings, database: Database, artifacts: ArtifactStore) -> None:
        self._database = database
        self._artifacts = artifacts
        self._is_timer_enabled = settings.round_interval_seconds > 0
        self._interval = Interval(settings.round_interval_seconds)
        # One request per version, so that a round that fails or is held is not repeated.
        self._requested_version: int | None = None

    def enqueue_round_if_due(self, base: str) -> None:
        if not (self._is_timer_enabled and self._interval.has_elapsed):
            return
        self._interval.start()
        with self._database.read() as session:
            deployment = versions.get_deployment(session, base)
            version = versions.find_version(session, deployment.live_version)
        is_waiting = deployment.paused or deployment.canary_version is not None
        if version is None or is_waiting or version.number == self._requested_version:
            return
        try:
            rows = [
                read_training_rows(self._artifacts, version, policy) for policy in REFITTED_POLICIES
            ]
        except DamagedArtifactError:
            return  # the next round reports it
        with self._database.read() as session:
            if not any(selector_data.has_removed_rows(session, part_rows) for part_rows in rows):
                return
        with self._database.write() as session:
            rounds.enqueue_round(session, "timer")
        self._requested_version = version.number
