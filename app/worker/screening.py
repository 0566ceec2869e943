"""Screens new exchanges between rounds, for abuse and for implicit feedback on earlier replies."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from sqlalchemy.orm import Session

from app.chat.moderation import uses_moderation_encoder
from app.settings import Settings
from app.store import screenings
from app.store.database import Database, acquire_advisory_lock
from app.store.rewards import STORED_TEXT_SOURCES
from app.store.screenings import Screening
from app.store.tables import Reply
from app.training.priority import run_at_low_priority
from model.moderation.classifier import classify_messages
from model.moderation.loading import get_intent_model
from model.rewards.implicit_feedback import Signal, detect_signal
from model.rewards.toxicity import ToxicityClassifier, load_toxicity_classifier
from model.types import Exchange

_BATCH_SIZE = 16
_MAX_SCAN_RANGE = 20_000  # reply numbers per query, which bounds the scan over imported rows
_LATE_COMMIT_WINDOW = 256  # PostgreSQL can commit a reply after this many later ones
_MAX_INITIAL_BACKLOG = 2000  # newest replies to screen in a store that was never screened


@dataclass(frozen=True)
class _ScreeningResult:
    row: Screening
    signal: Signal | None = None
    # The reply that `signal` refers to: its number, or its digest if the client sent the history.
    target_number: int | None = None
    target_digest: int | None = None


class Screener:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._cursor: int | None = None  # the highest reply number that was scanned

    def screen_pending_replies(self, timeout_seconds: float) -> bool:
        """Return whether all pending replies were screened within `timeout_seconds`."""
        deadline = time.monotonic() + timeout_seconds
        while self._screen_batch():
            if time.monotonic() > deadline:
                return False
        return True

    def is_needed_before_round(self) -> bool:
        """Return False if only the selector's replies are pending: its training uses no flags."""
        with self._database.read() as session:
            cursor, _ = self._get_pending_range(session)
            return screenings.needs_reply_screening(session, cursor - _LATE_COMMIT_WINDOW)

    def _get_pending_range(self, session: Session) -> tuple[int, int]:
        """Return the reply number at which scanning resumes, and the highest reply number."""
        last_screened_number, latest_number = screenings.get_high_water_marks(session)
        cursor = last_screened_number if self._cursor is None else self._cursor
        if cursor is None:
            cursor = max(latest_number - _MAX_INITIAL_BACKLOG, 0)
        return cursor, latest_number

    def _screen_batch(self) -> bool:
        """Screen the next batch, and return whether more replies may be pending."""
        with self._database.read() as session:
            self._cursor, latest_number = self._get_pending_range(session)
            scan_end = min(self._cursor + _MAX_SCAN_RANGE, latest_number)
            replies = screenings.list_unscreened_replies(
                session, self._cursor - _LATE_COMMIT_WINDOW, scan_end, _BATCH_SIZE
            )
            results = [_detect_feedback(session, reply) for reply in replies]
        if replies:
            run_at_low_priority(self._classify_abuse, replies, [result.row for result in results])
            self._store_results(results)
        is_full_batch = len(replies) == _BATCH_SIZE
        self._cursor = max(self._cursor, replies[-1].number if is_full_batch else scan_end)
        return is_full_batch or scan_end < latest_number

    def _classify_abuse(self, replies: Sequence[Reply], rows: Sequence[Screening]) -> None:
        """Set the abuse columns of `rows`. They stay None without a toxicity classifier."""
        classifier = load_toxicity_classifier(self._settings.abuse_model)
        if classifier is None:
            return
        messages = [_get_user_message(reply) for reply in replies]
        abusive_messages = self._find_pure_abuse(messages, classifier)
        classified = [reply for reply in replies if reply.source not in STORED_TEXT_SOURCES]
        toxicity_flags = classifier.classify_texts([reply.text for reply in classified])
        toxic_numbers = {reply.number for reply in compress(classified, toxicity_flags)}
        for row, reply, message in zip(rows, replies, messages, strict=True):
            is_calm_reply = reply.script is not None and reply.text == self._settings.calm_reply
            is_abuse = is_calm_reply or message in abusive_messages
            row.abusive_message = is_abuse and not row.regenerated
            row.abusive_reply = reply.number in toxic_numbers

    def _find_pure_abuse(self, messages: Sequence[str], classifier: ToxicityClassifier) -> set[str]:
        """Return those of `messages` that are toxic, and neither a crisis nor a request."""
        intent_model = get_intent_model(use_encoder=uses_moderation_encoder(self._settings))
        labels = classify_messages(messages, intent_model, classifier)
        # The toxicity model is the larger one, so it reads only these.
        abusive = list(compress(messages, (label == "abuse" for label in labels)))
        return set(compress(abusive, classifier.classify_texts(abusive, fast=True)))

    def _store_results(self, results: Sequence[_ScreeningResult]) -> None:
        """Store those of `results` whose reply still exists and is still unscreened."""
        with self._database.write() as session:
            acquire_advisory_lock(session)  # excludes other workers and erasures
            reply_numbers = [result.row.reply_number for result in results]
            unscreened_numbers = screenings.lock_unscreened_replies(session, reply_numbers)
            new_results = [
                result for result in results if result.row.reply_number in unscreened_numbers
            ]
            session.add_all(result.row for result in new_results)
            session.flush()
            for result in new_results:
                target_number = result.target_number
                if result.target_digest is not None:
                    target_number = screenings.find_reply_by_digest(
                        session, result.target_digest, result.row.reply_number
                    )
                if result.signal and target_number:
                    screenings.record_signal(session, target_number, result.signal)


def _get_user_message(reply: Reply) -> str:
    return Exchange(reply.history, reply.text, reply.finish_reason == "stop").prompt


def _detect_feedback(session: Session, reply: Reply) -> _ScreeningResult:
    """Return the row for `reply`, and the signal that its message gives about the previous one."""
    message = _get_user_message(reply)
    row = Screening(
        version=reply.version,
        reply_number=reply.number,
        base=reply.base,
        moment=int(reply.created_at.timestamp()),
        user=reply.user,
        digest=screenings.hash_exchange(reply.user, message, reply.text),
        regenerated=False,
    )
    if reply.conversation_id:
        # Read from the store, because the previous turn may be truncated from `reply.history`.
        previous_reply = screenings.find_previous_reply(session, reply)
        row.opens = previous_reply is None
        row.regenerated = bool(previous_reply and previous_reply.superseded)
        if previous_reply is None or previous_reply.superseded:
            return _ScreeningResult(row)
        signal = detect_signal(_get_user_message(previous_reply), message)
        return _ScreeningResult(row, signal, target_number=previous_reply.number)

    roles = [turn.role for turn in reply.history]
    row.opens = roles.count("user") <= 1
    if roles[-3:] == ["user", "assistant", "user"]:
        previous_message, previous_text, _ = (turn.content for turn in reply.history[-3:])
        if signal := detect_signal(previous_message, message):
            digest = screenings.hash_exchange(reply.user, previous_message, previous_text)
            return _ScreeningResult(row, signal, target_digest=digest)
    return _ScreeningResult(row)
