"""The worker's main loop: evaluates the deployment, runs due rounds, and does maintenance."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as DatabaseTimeoutError

from app.heap import trim_heap
from app.settings import Settings
from app.store import (
    counters,
    feedback_sync,
    pending_import,
    ratings,
    rounds,
    screenings,
    search,
    unlearning,
)
from app.store.database import acquire_advisory_lock, describe_database_error
from app.store.tables import Round
from app.training.orphan_artifacts import (
    OrphanArtifactCleaner,
    delete_partial_checkpoints,
    get_state_directory,
)
from app.training.round import RoundRunner
from app.worker import lease, maintenance
from app.worker.canary import evaluate_deployment, has_enough_canary_traffic
from app.worker.chat_activity import ChatActivity
from app.worker.open_webui import OpenWebUiSync
from app.worker.schedule import get_next_round
from app.worker.screening import Screener
from app.worker.selector_refit import SelectorRefitScheduler
from app.worker.timing import Interval, call_periodically
from app.worker.topics import TopicScheduler

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 1  # even an idle iteration takes about 15 ms of a core from chat
_DATABASE_RETRY_SECONDS = 5
_HEARTBEAT_INTERVAL_SECONDS = 10
_WRITE_TIMEOUT_SECONDS = 120.0  # for a database lock; the iteration is then retried


def run_worker(
    settings: Settings, heartbeat: Path | None, record_progress: Callable[[], None]
) -> None:
    """Loop forever, touching the file `heartbeat`. Of several workers, one trains at a time."""

    def send_heartbeat() -> None:
        if heartbeat:
            with suppress(OSError):  # on a full disk, the stale file reports the failure
                heartbeat.touch()

    runner = RoundRunner.open(settings)
    runner.record_progress = record_progress
    runner.database.write_timeout = _WRITE_TIMEOUT_SECONDS
    worker = Worker(runner, send_heartbeat)
    log.info("The worker is ready")
    while True:
        record_progress()
        try:
            worker.run_iteration()
        except (DBAPIError, DatabaseTimeoutError) as error:
            log.error("The database failed: %s", describe_database_error(error))
            time.sleep(_DATABASE_RETRY_SECONDS)
        time.sleep(_POLL_INTERVAL_SECONDS)


class Worker:
    def __init__(
        self, runner: RoundRunner, send_heartbeat: Callable[[], None] = lambda: None
    ) -> None:
        """`send_heartbeat` is called after each successful iteration, and during a round."""
        settings = runner.settings
        self._runner = runner
        self._settings = settings
        self._database = runner.database
        self._send_heartbeat = send_heartbeat
        self._open_webui_sync = None
        if settings.open_webui_url:
            self._open_webui_sync = OpenWebUiSync(settings, self._database)
        else:
            feedback_sync.set_error_message(self._database, None)
        self._state_directory = get_state_directory(settings.data_dir, self._database)
        self._orphan_cleaner = OrphanArtifactCleaner(self._state_directory)
        runner.artifacts.on_before_write = self._orphan_cleaner.record_key
        self._chat_activity = ChatActivity()
        self._screener = Screener(settings, self._database)
        self._refit_scheduler = SelectorRefitScheduler(settings, self._database, runner.artifacts)
        self._topic_scheduler = TopicScheduler(runner)
        runner.on_before_publish = self._topic_scheduler.update_for_round
        self._evaluated_rating_id: int | None = None
        self._evaluation_interval = Interval(5)
        self._idle_evaluation_interval = Interval(600)  # a canary can expire with no new rating
        self._sync_interval = Interval(30)
        self._cleanup_interval = Interval(10)
        self._screening_interval = Interval(10)  # long, because its writes block those of chat
        self._retention_interval = Interval(3600)
        self._purge_interval = Interval(60)

    def run_iteration(self) -> None:
        """Run the periodic tasks that are due, and at most one round."""
        # Reads come first, so that an idle worker never takes the database's write lock.
        with self._database.read() as session:
            latest_rating_id = ratings.get_latest_rating_id(session)
            is_round_due = get_next_round(session, self._settings, self._runner.base).is_due
            unfinished_round = rounds.find_unfinished_round(session)
            _, latest_reply_number = screenings.get_high_water_marks(session)
        is_postponed = self._chat_activity.should_postpone(latest_reply_number)
        is_claimable = unfinished_round is not None and lease.is_claimable(unfinished_round)
        has_round = is_round_due or is_claimable

        # A round needs current ratings, deployment and screenings, so it forces these tasks.
        self._sync_open_webui(force=has_round)
        self._evaluate_deployment(latest_rating_id, force=has_round)
        if has_round or not is_postponed:
            self._screen_replies(before_round=has_round)
        claimed_round = self._claim_round(is_round_due=is_round_due) if has_round else None
        if claimed_round:
            self._run_round(claimed_round)
        self._run_maintenance(after_round=claimed_round is not None)
        if not is_postponed:
            self._topic_scheduler.update_if_due()
        self._send_heartbeat()

    def _sync_open_webui(self, *, force: bool) -> None:
        if self._open_webui_sync and (force or self._sync_interval.has_elapsed):
            self._open_webui_sync.fetch_ratings()
            self._sync_interval.start()

    def _evaluate_deployment(self, latest_rating_id: int | None, *, force: bool) -> None:
        is_idle = latest_rating_id == self._evaluated_rating_id
        interval = self._idle_evaluation_interval if is_idle else self._evaluation_interval
        if force or interval.has_elapsed:
            evaluate_deployment(self._database, self._runner.base)
            counters.compact_counters(self._database, only_if_long=True)
            self._evaluated_rating_id = latest_rating_id
            self._evaluation_interval.start()
            self._idle_evaluation_interval.start()

    def _screen_replies(self, *, before_round: bool) -> None:
        if before_round:
            is_due = self._screener.is_needed_before_round()
        else:
            is_due = self._screening_interval.has_elapsed
        if is_due:
            is_complete = self._screener.screen_pending_replies(timeout_seconds=3)
            if is_complete:
                self._screening_interval.start()

    def _claim_round(self, *, is_round_due: bool) -> Round | None:
        base = self._runner.base
        with self._database.write() as session:
            acquire_advisory_lock(session)  # another worker may have found the same round due
            if is_round_due and not rounds.find_unfinished_round(session):
                rounds.enqueue_round(session, "timer")
            claimed_round = rounds.claim_round(session, lease.get_holder_name(), lease.is_claimable)
            if claimed_round:
                unlearning.rebuild_if_tainted(session, claimed_round, base)
            return claimed_round

    def _run_round(self, claimed_round: Round) -> None:
        with (
            call_periodically(self._send_heartbeat, _HEARTBEAT_INTERVAL_SECONDS),
            lease.keep_lease_renewed(self._database, claimed_round),
        ):
            self._runner.run_round(claimed_round, should_start_canary=has_enough_canary_traffic)
        self._runner.unload_models()

    def _run_maintenance(self, *, after_round: bool) -> None:
        database = self._database
        settings = self._settings
        if after_round or self._cleanup_interval.has_elapsed:
            artifacts = self._runner.artifacts
            self._orphan_cleaner.delete_orphans(database, artifacts)
            delete_partial_checkpoints(settings.data_dir)
            pending_import.clean_up_abandoned_import(database)
            maintenance.retire_versions(database, self._runner.base, settings.kept_versions)
            maintenance.delete_retired_artifacts(database, artifacts)
            trim_heap()
            self._cleanup_interval.start()
        if self._retention_interval.has_elapsed:
            has_more = maintenance.expire_conversations(database, settings)
            if not has_more:
                self._retention_interval.start()
                if settings.retention_days is not None:
                    base = self._runner.base
                    maintenance.retire_expired_selectors(database, self._runner.artifacts, base)
        self._refit_scheduler.enqueue_round_if_due(self._runner.base)
        if self._purge_interval.has_elapsed:
            maintenance.purge_deleted_data_daily(database, self._state_directory / "scrubbed")
            self._purge_interval.start()
        search.index_pending_ratings(database, seconds=1)
        search.index_pending_replies(database, seconds=1)
