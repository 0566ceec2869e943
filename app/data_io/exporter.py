"""Exports conversations, ratings and knowledge from one consistent snapshot of the database."""

import csv
import gzip
import json
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TextIO

from sqlalchemy.orm import Session

from app.data_io import native_csv, training_formats
from app.data_io.atomic_write import write_private_file
from app.data_io.knowledge_records import iter_knowledge_records
from app.data_io.stored_records import iter_records
from app.settings import Settings
from app.store.database import Database

_TRAINING_FORMATS = {
    "trl": training_formats.iter_trl_unpaired_rows,
    "trl-paired": training_formats.iter_trl_paired_rows,
    "openai": training_formats.iter_openai_rows,
}


def export_to_file(database: Database, settings: Settings, format_name: str, path: Path) -> int:
    """Like `export_to_stream`, for a file that is gzipped if `path` ends in .gz."""
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    with (
        write_private_file(path) as temporary_path,
        open_file(temporary_path, "wt", encoding="utf-8", newline="") as file,
    ):
        return export_to_stream(database, settings, format_name, file)


def export_to_stream(
    database: Database, settings: Settings, format_name: str, stream: TextIO
) -> int:
    """Write the data as "jsonl", "csv" or a training format, and return the row count."""
    with database.snapshot() as session:
        if format_name == "csv":
            return _write_csv(session, stream)
        if format_name == "jsonl":
            records = chain(iter_records(session), iter_knowledge_records(session))
            lines = (record.model_dump_json() for record in records)
        else:
            rows = _TRAINING_FORMATS[format_name](session, settings)
            lines = (json.dumps(row, ensure_ascii=False) for row in rows)
        return _write_lines(lines, stream)


def _write_csv(session: Session, stream: TextIO) -> int:
    stream.write("\ufeff")  # Excel detects UTF-8 only by its byte-order mark
    writer = csv.writer(stream)
    writer.writerow(native_csv.HEADER)
    row_count = 0
    for record in iter_records(session, with_tokens=False):
        rows = native_csv.format_rows(record)
        writer.writerows(rows)
        row_count += len(rows)
    return row_count


def _write_lines(lines: Iterable[str], stream: TextIO) -> int:
    line_count = 0
    for line in lines:
        stream.write(f"{line}\n")
        line_count += 1
    return line_count
