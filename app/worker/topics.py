"""Keeps topics current: embeds new questions, clusters them, and replays failures."""

import logging
import time
from collections.abc import Callable
from itertools import batched
from math import inf

from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as DatabaseTimeoutError

from app.analytics.topics import indexing
from app.analytics.topics.ranking import load_questions, rank_topics
from app.analytics.topics.replay import Replayer
from app.knowledge.index import KnowledgeIndex
from app.settings import Settings
from app.store import knowledge, ratings, rewards, topic_questions, versions
from app.store.batch_writer import BatchWriter
from app.store.database import Database
from app.training.priority import run_at_low_priority
from app.training.round import RoundRunner
from app.worker.timing import Interval
from model.policies.selector.index import SearchIndex
from model.policies.selector.weights import SelectorWeights

log = logging.getLogger(__name__)

_MIN_INTERVAL_SECONDS = 10
_MAX_INTERVAL_SECONDS = 60
_IDLE_RATIO = 4  # the pause after an update, as a multiple of its duration
_EMBEDDING_SECONDS = 3  # per update, so that a backlog does not delay a requested round
_ROUND_EMBEDDING_SECONDS = 60
_EMBEDDING_BATCH_SIZE = 128
_REPLAY_BATCH_SIZE = 32
_REPLAY_SECONDS = 1.0  # per update; the topics with the highest gain come first


class TopicUpdater:
    def __init__(
        self,
        database: Database,
        knowledge_index: KnowledgeIndex,
        settings: Settings,
        load_weights: Callable[[], SelectorWeights] = SelectorWeights,
        record_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self._database = database
        self._knowledge_index = knowledge_index
        self._settings = settings
        self._load_weights = load_weights
        self._record_progress = record_progress
        # The states of the store at which each step was last complete.
        self._clustered_state: object = None
        self._replayed_state: object = None

    def update_topics(self, timeout_seconds: float = inf) -> None:
        """Embed for at most about `timeout_seconds`, newest first, and leave the rest for later."""
        with self._database.read() as session:
            latest_number, stored_count = topic_questions.get_log_state(session)
            rating_id = ratings.get_latest_rating_id(session)
            change_count = knowledge.get_change_count(session)
        state = latest_number, stored_count, rating_id, change_count
        if latest_number is None or state == self._replayed_state:
            return
        if state != self._clustered_state:
            is_complete = self._cluster_questions(time.monotonic() + timeout_seconds)
            with self._database.read() as session:
                _, stored_count = topic_questions.get_log_state(session)
            state = latest_number, stored_count, rating_id, change_count
            self._clustered_state = state if is_complete else None
        if self._replay_failures(change_count):
            self._replayed_state = self._clustered_state

    def _cluster_questions(self, deadline: float) -> bool:
        """Return whether every recent question was embedded by `deadline`."""
        with self._database.read() as session:
            numbers = topic_questions.list_recent_numbers(session, indexing.MAX_QUESTION_COUNT)
            encoder_names = topic_questions.get_encoder_names(session)
        if not numbers:
            return True  # avoids loading the encoder
        index = indexing.get_embedding_index(self._knowledge_index.refresh(), self._settings)
        writer = BatchWriter(self._database)
        for batch in writer.split_batches(sorted(encoder_names.keys() - numbers)):
            with writer.begin_batch() as session:
                topic_questions.delete_questions(session, batch)
        pending = [number for number in numbers if encoder_names.get(number) != index.encoder_name]
        is_complete = self._embed_questions(index, writer, pending, deadline)
        with self._database.snapshot() as session:
            questions = load_questions(session)
            vectors = indexing.load_vectors(session, index.encoder_name)
        changes = run_at_low_priority(indexing.assign_topics, index, questions, vectors)
        for change_batch in writer.split_batches(changes):
            with writer.begin_batch() as session:
                topic_questions.update_questions(session, change_batch)
        return is_complete

    def _embed_questions(
        self, index: SearchIndex, writer: BatchWriter, numbers: list[int], deadline: float
    ) -> bool:
        for batch in batched(numbers, _EMBEDDING_BATCH_SIZE, strict=False):
            if time.monotonic() > deadline:
                return False
            with self._database.read() as session:
                replies = list(rewards.get_replies_by_number(session, batch).values())
            rows = run_at_low_priority(indexing.build_question_rows, index, replies)
            with writer.begin_batch() as session:
                topic_questions.insert_questions(session, rows)
            self._record_progress()
        return True

    def _replay_failures(self, change_count: int) -> bool:
        """Return whether every failure has been replayed on the knowledge at `change_count`."""
        with self._database.snapshot() as session:
            topics = rank_topics(load_questions(session))
        stale_rows = [
            question.row
            for topic in topics
            for question in topic.questions
            if question.weight > 0 and question.row.replayed_change_count != change_count
        ]
        if not stale_rows:
            return True
        replayer = Replayer(self._knowledge_index.refresh().search_index, self._load_weights())
        deadline = time.monotonic() + _REPLAY_SECONDS
        for batch in batched(stale_rows, _REPLAY_BATCH_SIZE, strict=False):
            if time.monotonic() > deadline:
                return False
            replays = [(row, run_at_low_priority(replayer.select_reply, row.text)) for row in batch]
            replayer.store_replays(self._database, replays, change_count)
        return True


class TopicScheduler:
    """Runs updates in the worker. A failed one stops neither the worker nor a round."""

    def __init__(self, runner: RoundRunner) -> None:
        self._runner = runner
        self._updater = TopicUpdater(
            runner.database,
            runner.knowledge,
            runner.settings,
            self._load_live_weights,
            runner.record_progress,
        )
        self._interval = Interval(_MIN_INTERVAL_SECONDS)

    def update_if_due(self) -> None:
        if self._interval.has_elapsed:
            self._run_update(_EMBEDDING_SECONDS)

    def update_for_round(self) -> None:
        self._run_update(_ROUND_EMBEDDING_SECONDS)

    def _run_update(self, timeout_seconds: float) -> None:
        started_at = time.monotonic()
        try:
            self._updater.update_topics(timeout_seconds)
        except DBAPIError, DatabaseTimeoutError:
            raise  # the worker retries after an outage
        except Exception:
            log.exception("Updating the topics failed")
        pause_seconds = _IDLE_RATIO * (time.monotonic() - started_at)
        self._interval = Interval(
            min(max(pause_seconds, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS)
        )
        self._interval.start()

    def _load_live_weights(self) -> SelectorWeights:
        base = self._runner.base
        with self._runner.database.read() as session:
            number = versions.get_deployment(session, base).live_version
            version = versions.find_version(session, number)
        return self._runner.policies.load_selector(version)
