"""Polls Open WebUI for its ratings, which it does not forward to the model server."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from itertools import count
from urllib.parse import quote

import httpx2
from pydantic import BaseModel, TypeAdapter, ValidationError

from app.data_io.errors import RowError, UnusableRowError
from app.data_io.open_webui import Feedback
from app.data_io.spool import Spool
from app.data_io.staging import LoggedReplyRating, Staging
from app.settings import Settings
from app.store import feedback_sync
from app.store.batch_writer import BatchWriter
from app.store.database import Database
from app.store.feedback_sync import FetchedRating
from app.store.pending_import import try_exclude_imports
from app.text_fields import Id

log = logging.getLogger(__name__)

_FEEDBACK_PATH = "api/v1/evaluations/feedbacks/list"
# Unpaginated, so a concurrent change can't make it skip a record.
_FEEDBACK_IDS_PATH = "api/v1/evaluations/feedbacks/all/ids"
_USERS_PATH = "api/v1/users"
_UNKNOWN_USER_STATUS = 400
_TIMEOUT_SECONDS = 10
_OVERLAP_WINDOW = timedelta(seconds=5)  # a record's timestamp precedes its commit
_LINK_PARTITION = "feedback_link"


class _FeedbackPage(BaseModel):
    items: list[object]
    total: int


class _ListedFeedback(Feedback):
    id: Id


class _Resource(BaseModel):
    id: str


_RESOURCE_LIST_ADAPTER = TypeAdapter(list[_Resource])


class _ImportRunningError(Exception):
    """An import may write the same ratings, so this fetch is left to the next call."""


class OpenWebUiSync:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._synced_until: datetime | None = None  # on Open WebUI's clock
        # Records within the overlap window, which are skipped to avoid taking the write lock.
        self._synced_records: set[str] = set()
        # The record count and the newest ids at the last check. Every deletion changes them.
        self._checked_listing: tuple[int, list[str]] | None = None
        self._unknown_ids: set[str] = set()  # of records from another instance, checked only once
        self._logged_error: str | None = None

    def fetch_ratings(self) -> None:
        """Store the new ratings, and withdraw the deleted ones.

        An error is logged once and shown in the status. The next call covers the gap.
        """
        error_message = None
        failure = "ratings can't be fetched"
        try:
            with self._create_client() as client, suppress(_ImportRunningError):
                first_page = _fetch_page(client, 1)
                self._store_new_feedback(client, first_page)
                failure = "deleted ratings can't be detected"
                self._withdraw_deleted_feedback(client, first_page)
        except (httpx2.HTTPError, ValidationError) as error:
            error_message = f"Open WebUI's {failure}: {_describe_error(error)}."
            if error_message != self._logged_error:
                log.error(error_message)
        self._logged_error = error_message
        feedback_sync.set_error_message(self._database, error_message)

    def _create_client(self) -> httpx2.Client:
        url = str(self._settings.open_webui_url)
        key = self._settings.open_webui_key
        headers = {b"Authorization": b"Bearer " + key.get_secret_value().encode()} if key else {}
        return httpx2.Client(base_url=url, headers=headers, timeout=_TIMEOUT_SECONDS)

    def _store_new_feedback(self, client: httpx2.Client, first_page: _FeedbackPage) -> None:
        latest_update = None
        overlap_records = set()
        with Spool() as spool:
            staging = Staging(spool)
            for feedback in self._iterate_feedback(client, first_page):
                latest_update = latest_update or feedback.updated_at
                record_json = feedback.model_dump_json()
                if feedback.updated_at >= latest_update - _OVERLAP_WINDOW:
                    overlap_records.add(record_json)
                if record_json not in self._synced_records:
                    self._stage_feedback(spool, staging, feedback)
            if staging.read_counts:
                # Atomicity is not needed: after a failure, the next fetch repeats the same records.
                with self._open_writer() as writer:
                    staging.store_records(writer)
                    for batch in spool.iter_batches(_LINK_PARTITION, lambda: writer.batch_size):
                        with writer.begin_batch() as session:
                            feedback_sync.link_ratings(session, batch)
        self._synced_until = latest_update or self._synced_until
        self._synced_records = overlap_records

    def _stage_feedback(self, spool: Spool, staging: Staging, feedback: _ListedFeedback) -> None:
        """Add `feedback` to `staging`, unless it is invalid or refers to no logged reply."""
        with self._database.read() as session, suppress(RowError, UnusableRowError):
            if reply_id := feedback.find_logged_reply_id(session):
                rating = feedback.to_rating_record()
                staging.add_record(LoggedReplyRating(reply_id, rating))
                link = FetchedRating(
                    feedback.id, reply_id, rating.user, rating.score, rating.comment
                )
                spool.add_value(_LINK_PARTITION, link)

    def _iterate_feedback(
        self, client: httpx2.Client, page: _FeedbackPage
    ) -> Iterator[_ListedFeedback]:
        """Yield the records that are not synced yet, newest first, starting with `page` 1."""
        for next_page_number in count(2):
            if not page.items:
                return
            for feedback in _parse_valid_items(page):
                if (
                    self._synced_until
                    and feedback.updated_at < self._synced_until - _OVERLAP_WINDOW
                ):
                    return
                yield feedback
            page = _fetch_page(client, next_page_number)

    def _withdraw_deleted_feedback(self, client: httpx2.Client, first_page: _FeedbackPage) -> None:
        listing = first_page.total, [feedback.id for feedback in _parse_valid_items(first_page)]
        if listing == self._checked_listing:
            return
        if deleted_ids := self._find_deleted_ids(client):
            with self._open_writer() as writer:
                for batch_ids in writer.split_batches(deleted_ids):
                    with writer.begin_batch() as session:
                        feedback_sync.withdraw_feedback(session, batch_ids)
        self._checked_listing = listing

    def _find_deleted_ids(self, client: httpx2.Client) -> list[str]:
        """Return the ids that Open WebUI lacks although it has their author's account.

        User ids are UUIDs, so another instance, or one with an empty database, has none of them.
        """
        # Read first, since another worker may link a record that is newer than the response.
        with self._database.read() as session:
            users_by_id = feedback_sync.get_users_by_feedback_id(session)
        if not users_by_id:
            return []
        response = client.get(_FEEDBACK_IDS_PATH).raise_for_status()
        for record in _RESOURCE_LIST_ADAPTER.validate_json(response.content):
            users_by_id.pop(record.id, None)
            self._unknown_ids.discard(record.id)
        missing_ids = users_by_id.keys() - self._unknown_ids
        users = {users_by_id[feedback_id] for feedback_id in missing_ids}
        unknown_users = {user for user in users if not _has_user(client, user)}
        self._unknown_ids |= {key for key in missing_ids if users_by_id[key] in unknown_users}
        return list(missing_ids - self._unknown_ids)

    @contextmanager
    def _open_writer(self) -> Iterator[BatchWriter]:
        with try_exclude_imports(self._database) as is_excluded:
            if not is_excluded:
                raise _ImportRunningError
            yield BatchWriter(self._database)


def _fetch_page(client: httpx2.Client, page_number: int) -> _FeedbackPage:
    query = {"order_by": "updated_at", "direction": "desc", "page": str(page_number)}
    response = client.get(_FEEDBACK_PATH, params=query).raise_for_status()
    return _FeedbackPage.model_validate_json(response.content)


def _has_user(client: httpx2.Client, user: str) -> bool:
    response = client.get(f"{_USERS_PATH}/{quote(user, safe='')}")
    if response.status_code == _UNKNOWN_USER_STATUS:
        return False
    return _Resource.model_validate_json(response.raise_for_status().content).id == user


def _parse_valid_items(page: _FeedbackPage) -> Iterator[_ListedFeedback]:
    for item in page.items:
        with suppress(ValidationError):
            yield _ListedFeedback.model_validate(item)


def _describe_error(error: Exception) -> str:
    if isinstance(error, httpx2.HTTPStatusError):
        status = error.response.status_code
        if status in (401, 403):
            return "RAPPORT_OPEN_WEBUI_KEY must be the API key of one of its admins"
        if error.response.is_server_error:
            return f"RAPPORT_OPEN_WEBUI_URL answers with status {status}"
    if isinstance(error, httpx2.TransportError):
        return f"RAPPORT_OPEN_WEBUI_URL doesn't answer ({type(error).__name__})"
    return "RAPPORT_OPEN_WEBUI_URL doesn't answer as Open WebUI does"
