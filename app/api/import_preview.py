"""Converts what the importer read to response bodies, with texts of bounded length."""

from app.api.schemas.admin_imports import (
    FileReport,
    PreviewRating,
    PreviewRecord,
    PreviewTurn,
    ScaleOut,
)
from app.data_io.importer import ImportSummary
from app.data_io.preview import ContentRecord
from app.data_io.records import DemonstrationRecord, DocumentRecord, ReplyRecord, Turn

_MAX_TEXT_CHARACTERS = 2000
_MAX_TURNS = 20  # the last ones
_MAX_RATINGS = 5


def build_file_report(summary: ImportSummary) -> FileReport:
    return FileReport(
        read_counts=+summary.read_counts,
        formats=summary.formats,
        unusable_counts=summary.unusable_counts,
        skipped_sheets=summary.skipped_sheets,
        bad_row_count=summary.bad_row_count,
        bad_row_errors=summary.bad_row_errors,
        scales=[
            ScaleOut(column=column, worst=scale.worst, best=scale.best)
            for column, scale in summary.scales
        ],
    )


def build_preview_record(record: ContentRecord) -> PreviewRecord:
    if isinstance(record, DocumentRecord):
        return PreviewRecord(type=record.type, title=record.name)
    ratings = []
    if isinstance(record, DemonstrationRecord):
        turns = record.messages
    elif isinstance(record, ReplyRecord):
        turns = [*record.messages, Turn(role="assistant", content=record.text)]
        ratings = list(map(PreviewRating.model_validate, record.ratings[-_MAX_RATINGS:]))
    else:
        turns = [Turn(role="user", content=question) for question in record.questions]
        turns.append(Turn(role="assistant", content=record.text))
    messages = list(map(_build_turn, turns[-_MAX_TURNS:]))
    return PreviewRecord(type=record.type, messages=messages, ratings=ratings)


def _build_turn(turn: Turn) -> PreviewTurn:
    content = turn["content"]
    if len(content) > _MAX_TEXT_CHARACTERS:
        content = f"{content[:_MAX_TEXT_CHARACTERS]}\N{HORIZONTAL ELLIPSIS}"
    return PreviewTurn(role=turn["role"], content=content, is_masked="weight" in turn)
