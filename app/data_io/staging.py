"""Buffers records in a spool until every file is parsed, and then writes them in batches."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from zlib import crc32

from sqlalchemy.orm import Session

from app.data_io.errors import DataIOError
from app.data_io.records import (
    AnswerRecord,
    ConversationRecord,
    DemonstrationRecord,
    DocumentRecord,
    RatingRecord,
    Record,
    ReplyRecord,
    compute_digest,
)
from app.data_io.spool import Spool
from app.store import merging
from app.store.batch_writer import BatchWriter
from app.store.columns import get_current_time
from app.store.database import Database
from app.store.merging import RowDict
from app.store.pending_import import open_import
from app.store.tables import Conversation, Demonstration, Rater, Reply
from app.store.unlearning import taint_versions_since

_RATER_SCOPE = -1  # for `Spool.increment_count`, whose other scopes are file indices
# Raters are last, so that one who is blocked in the file keeps their withdrawn revisions.
_INSERTION_ORDER = ("conversation", "reply", "rating", "demonstration", "rater")
# A record type, the function that returns the first version that may have trained on some of its
# rows, and the function that deletes them.
_DELETION_STEPS = (
    ("reply", merging.write_tombstones, merging.delete_imported_replies),
    ("conversation", None, merging.delete_empty_conversations),
    ("demonstration", merging.find_demonstrations_version, merging.delete_demonstrations),
)
# Omitted from the spool. Rows share these objects, which `insert_rows` then converts only once.
_REPLY_DEFAULTS = {"imported": True} | {
    name: field.get_default(call_default_factory=True)
    for name, field in ReplyRecord.model_fields.items()
    if not field.is_required() and name not in ("type", "ratings")
}
_MISSING_TIMESTAMP_KEY = "~"  # stands for the time of the import, so it sorts last


@dataclass(frozen=True)
class LoggedReplyRating:
    """A frontend's rating of a reply that this service generated."""

    reply_id: str
    rating: RatingRecord


class Staging:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self.read_counts = Counter[str]()  # by record type

    def add_record(self, record: Record | LoggedReplyRating) -> None:
        if isinstance(record, ReplyRecord):
            self._add_reply(record)
            return
        if isinstance(record, LoggedReplyRating):
            self._add_rating(record.rating, reply_id=record.reply_id)
            return
        if isinstance(record, DocumentRecord | AnswerRecord):  # for `merge_knowledge`
            self._spool.add_value(record.type, record)
            self.read_counts[record.type] += 1
            return
        row = {name: value for name, value in vars(record).items() if name != "type"}
        ratings = row.pop("ratings", ())
        if isinstance(record, ConversationRecord):
            self._add_row("conversation", row)
            for rating in ratings:
                self._add_rating(rating, conversation_id=record.id)
        elif isinstance(record, DemonstrationRecord):
            row |= {"id": compute_digest(record.messages), "unlearned": True}
            self._add_row("demonstration", row)
        elif self._spool.increment_count(_RATER_SCOPE, record.user) == 1:
            self._add_row("rater", row)
        else:  # a later batch would count a duplicate as new: raters are stored only at the end
            self.read_counts["rater"] += 1

    def store_records(
        self,
        writer: BatchWriter,
        on_progress: Callable[[float], None] = lambda fraction: None,
        import_id: int | None = None,
    ) -> Counter[str]:
        """Insert the staged records, and return the number of new ones by record type."""
        imported_at = get_current_time()
        added_counts = Counter[str]()
        row_count = 0
        for record_type in _INSERTION_ORDER:
            for batch in self._spool.iter_batches(record_type, lambda: writer.batch_size):
                rows = _complete_rows(record_type, batch, imported_at, import_id)
                with writer.begin_batch() as session:
                    added_count = _store_batch(session, record_type, rows, imported_at)
                added_counts[record_type] += added_count
                row_count += len(batch)
                on_progress(row_count / self.read_counts.total())
        return added_counts

    def remove_records(
        self, database: Database, *, dry_run: bool
    ) -> tuple[Counter[str], list[int]]:
        """Atomically delete what `store_records` inserts, and taint what may have learned it.

        Return the number deleted by record type, and the tainted versions.
        """
        removed_counts = Counter[str]()
        first_versions: set[int | None] = set()
        tainted_versions: list[int] = []

        def taint_versions(session: Session) -> None:
            if numbers := [number for number in first_versions if number is not None]:
                tainted_versions.extend(taint_versions_since(session, min(numbers), "undo"))

        with open_import(
            database, undo=True, dry_run=dry_run, before_commit=taint_versions
        ) as writer:
            for record_type, find_first_version, delete_rows in _DELETION_STEPS:
                for batch in self._spool.iter_batches(record_type, lambda: writer.batch_size):
                    row_ids = [row["id"] for row in batch]
                    with writer.begin_batch() as session:
                        if find_first_version and not dry_run:
                            first_versions.add(find_first_version(session, row_ids))
                        removed_counts[record_type] += delete_rows(writer, session, row_ids)
        return removed_counts, tainted_versions

    def _add_reply(self, record: ReplyRecord) -> None:
        fields = vars(record)
        row = {name: fields[name] for name in record.model_fields_set - {"type", "ratings"}}
        row["created_at"] = timestamp = _format_timestamp(record.created_at)
        self._add_row("reply", row, timestamp or _MISSING_TIMESTAMP_KEY)
        # A round reads the newest ratings, and files are often sorted by score. So ties are
        # shuffled by the history's checksum, which keeps a preference pair together.
        checksum = crc32("".join([turn["content"] for turn in record.messages]).encode())
        for rating in record.ratings:
            self._add_rating(rating, reply_id=record.id, tie_breaker=f"{checksum:08x}")

    def _add_rating(
        self,
        rating: RatingRecord,
        *,
        reply_id: str | None = None,
        conversation_id: str | None = None,
        tie_breaker: str = "",
    ) -> None:
        row = vars(rating) | {"reply_id": reply_id, "conversation_id": conversation_id}
        row["created_at"] = timestamp = _format_timestamp(rating.created_at)
        self._add_row("rating", row, (timestamp or _MISSING_TIMESTAMP_KEY) + tie_breaker)

    def _add_row(self, record_type: str, row: RowDict, sort_key: str = "") -> None:
        self._spool.add_value(record_type, row, sort_key)
        self.read_counts[record_type] += 1


def _format_timestamp(timestamp: datetime | None) -> str | None:
    """The text sorts chronologically, and pickles several times faster than a `datetime`."""
    return timestamp.isoformat(timespec="microseconds") if timestamp else None


def _complete_rows(
    record_type: str, batch: list[RowDict], imported_at: datetime, import_id: int | None
) -> list[RowDict]:
    """Return the spooled rows of `batch` with their defaults, and with timestamps parsed."""
    if record_type == "rater":
        return batch
    defaults = _REPLY_DEFAULTS if record_type == "reply" else {}
    rows = [{**defaults, **row, "import_id": import_id} for row in batch]
    for row in rows:
        if isinstance(timestamp := row.get("created_at"), str):
            row["created_at"] = datetime.fromisoformat(timestamp)
        elif timestamp is None and record_type != "rating":  # an undated rating merges differently
            row["created_at"] = imported_at
    return rows


def _store_batch(
    session: Session, record_type: str, batch: list[RowDict], imported_at: datetime
) -> int:
    """Insert the rows of `batch` that are new, and return their number."""
    if record_type == "rating":
        return merging.insert_rating_revisions(session, batch, imported_at)
    if record_type == "rater":
        return merging.insert_missing_rows(session, Rater.user, batch)
    if record_type == "demonstration":
        return merging.bulk_insert_missing_rows(session, Demonstration, batch)
    if record_type == "conversation":
        added_count = merging.bulk_insert_missing_rows(session, Conversation, batch)
        merging.update_conversation_timestamps(session, batch)
        return added_count
    if missing_id := merging.find_missing_conversation(session, batch):
        raise DataIOError(f"A reply has conversation_id {missing_id}, which doesn't exist.")
    added_count = merging.bulk_insert_missing_rows(session, Reply, batch)
    merging.mark_superseded_replies(session, batch)
    return added_count
