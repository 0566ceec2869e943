"""Reads a file as an import does, but stores nothing and keeps only its first records."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlalchemy.orm import Session

from app.data_io.importer import ImportOptions, ImportSummary, ProgressCallback, read_file
from app.data_io.records import (
    AnswerRecord,
    ConversationRecord,
    DemonstrationRecord,
    DocumentRecord,
    RaterRecord,
    Record,
    ReplyRecord,
)
from app.data_io.staging import LoggedReplyRating
from app.store import record_queries
from app.store.database import Database

ContentRecord = ReplyRecord | DemonstrationRecord | DocumentRecord | AnswerRecord

_MAX_RECORDS = 5


@dataclass(frozen=True)
class FilePreview:
    summary: ImportSummary
    records: list[ContentRecord]


def preview_file(
    database: Database, path: Path, options: ImportOptions, on_progress: ProgressCallback
) -> FilePreview:
    """Parse all of `path`, so that an error in any row shows before the import."""
    preview = FilePreview(ImportSummary(), [])
    read_counts = preview.summary.read_counts

    def add_record(record: Record | LoggedReplyRating) -> None:
        if isinstance(record, LoggedReplyRating):
            read_counts["rating"] += 1
        else:
            read_counts[record.type] += 1
        if isinstance(record, ReplyRecord | ConversationRecord):
            read_counts["rating"] += len(record.ratings)
        if len(preview.records) < _MAX_RECORDS and (content := _get_content(session, record)):
            preview.records.append(content)

    with database.read() as session:
        report_progress = partial(on_progress, "Reading")
        read_file(session, path, options, add_record, preview.summary, on_progress=report_progress)
    return preview


def _get_content(session: Session, record: Record | LoggedReplyRating) -> ContentRecord | None:
    if isinstance(record, LoggedReplyRating):
        reply = record_queries.get_reply(session, record.reply_id)
        return ReplyRecord.model_construct(
            messages=reply.messages, text=reply.text, ratings=[record.rating]
        )
    return None if isinstance(record, ConversationRecord | RaterRecord) else record
