"""Imports files into the store. Every file is parsed completely before anything is stored."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from pathlib import Path

from pydantic import ValidationError
from sqlalchemy.orm import Session

from app.data_io import native_csv, open_webui
from app.data_io.archives import unpack_file
from app.data_io.chats import ChatParser
from app.data_io.columns import ColumnMapper
from app.data_io.dialogues import DialogueParser
from app.data_io.errors import DataIOError, FileError, RowError, UnusableRowError
from app.data_io.exports.chat import Chat
from app.data_io.format_inference import FileFormatInference
from app.data_io.knowledge_records import merge_knowledge
from app.data_io.records import RECORD_ADAPTER, Record, is_native_record
from app.data_io.scores import RatingScale
from app.data_io.source import SourceFile
from app.data_io.spool import Spool
from app.data_io.staging import LoggedReplyRating, Staging
from app.store.database import Database
from app.store.pending_import import open_import

ProgressCallback = Callable[[str, float], None]  # takes a stage and the completed fraction

_MAX_REPORTED_ERRORS = 10
# Alternating between parsing and `on_record` for every row thrashes the CPU's caches.
_BUFFERED_RECORD_COUNT = 64


@dataclass(frozen=True)
class ImportOptions:
    columns: Mapping[str, str] = field(default_factory=dict)  # by role; "" means no column
    scale: RatingScale | None = None
    day_first: bool | None = None
    skip_bad_rows: bool = False
    dry_run: bool = False
    undo: bool = False
    import_id: int | None = None  # stored with each new row, for an undo without the file


@dataclass
class ImportSummary:
    read_counts: Counter[str] = field(default_factory=Counter)  # by record type
    changed_counts: Counter[str] = field(default_factory=Counter)  # added, or removed by `undo`
    unusable_counts: Counter[str] = field(default_factory=Counter)  # rows, by reason
    skipped_sheets: list[str] = field(default_factory=list)
    bad_row_count: int = 0
    bad_row_errors: list[str] = field(default_factory=list)  # the first _MAX_REPORTED_ERRORS
    scales: list[tuple[str, RatingScale]] = field(default_factory=list)  # with the column's name
    formats: Counter[str] = field(default_factory=Counter)  # rows, by the exporting product
    row_count: int = 0  # including the skipped ones
    tainted_versions: list[int] = field(default_factory=list)  # by `undo`


def import_files(
    database: Database,
    paths: Sequence[Path],
    options: ImportOptions,
    on_progress: ProgressCallback = lambda stage, fraction: None,
) -> ImportSummary:
    """Atomically add the records in `paths`, or remove them if `options.undo` is set."""
    with Spool() as spool:
        staging = Staging(spool)
        summary = ImportSummary(staging.read_counts)
        for file_index, path in enumerate(paths):
            with database.read() as session:
                read_file(
                    session,
                    path,
                    options,
                    staging.add_record,
                    summary,
                    count_occurrence=partial(spool.increment_count, file_index),
                    on_progress=partial(on_progress, f"Reading {path.name}"),
                )
        if not staging.read_counts.total():
            raise DataIOError(_describe_empty_import(paths, summary))
        if options.undo:
            changed_counts, summary.tainted_versions = staging.remove_records(
                database, dry_run=options.dry_run
            )
        else:
            with open_import(database, undo=False, dry_run=options.dry_run) as writer:
                changed_counts = staging.store_records(
                    writer, partial(on_progress, "Storing"), options.import_id
                )
        # Last, since knowledge is served at once and can't be hidden with a pending import.
        changed_counts += merge_knowledge(
            database, spool, undo=options.undo, dry_run=options.dry_run, import_id=options.import_id
        )
    summary.changed_counts = changed_counts
    return summary


def read_file(
    session: Session,
    path: Path,
    options: ImportOptions,
    on_record: Callable[[Record | LoggedReplyRating], None],
    summary: ImportSummary,
    count_occurrence: Callable[[str], int] = lambda digest: 0,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> None:
    """Pass each record in `path` to `on_record`, and add the skipped rows to `summary`."""
    columns = ColumnMapper(options.columns)
    initial_row_count = summary.row_count
    name = str(path)
    try:
        with unpack_file(path) as paths_by_name:
            for index, (name, member_path) in enumerate(paths_by_name.items()):
                source = SourceFile(member_path, columns)
                file_format = FileFormatInference(
                    source, options.scale, options.day_first, options.skip_bad_rows
                )
                parser = ChatParser(DialogueParser(file_format, count_occurrence), session)
                report_progress = partial(_scale_progress, on_progress, index, len(paths_by_name))
                records = _iter_records(source.iter_rows(report_progress), name, parser, summary)
                for batch in batched(records, _BUFFERED_RECORD_COUNT, strict=False):
                    for record in batch:
                        on_record(record)
                summary.skipped_sheets += sorted(source.skipped_sheets)
                summary.scales += file_format.scale_by_column.items()
    except FileError as error:
        prefix = f"{name}, {error.location}" if error.location else name
        raise DataIOError(f"{prefix}: {error}.", option_advice=error.option_advice) from error
    if summary.row_count == initial_row_count:
        raise DataIOError(f"{path}: it has no rows.")
    if missing_column := columns.find_unmatched_override():
        raise DataIOError(f'{path}: it has no column "{missing_column}".')


def _describe_empty_import(paths: Sequence[Path], summary: ImportSummary) -> str:
    """Return why no row of `paths` could be used."""
    sentences = [f"{', '.join(map(str, paths))}: no row can be used."]
    for reason, row_count in summary.unusable_counts.items():
        sentences.append(f"Rows left out because they {reason}: {row_count}.")
    return " ".join([*sentences, *summary.bad_row_errors[:1]])


def _scale_progress(
    on_progress: Callable[[float], None], file_index: int, file_count: int, fraction: float
) -> None:
    on_progress((file_index + fraction) / file_count)


def _iter_records(
    rows: Iterable[tuple[str, object]], file_name: str, parser: ChatParser, summary: ImportSummary
) -> Iterator[Record | LoggedReplyRating]:
    """Yield the records of `rows`, and count the skipped rows in `summary`."""
    for location, row in rows:
        summary.row_count += 1
        try:
            results = _parse_row(row, parser, summary)
        except UnusableRowError as error:
            results = [error]
        except (RowError, ValidationError) as error:
            message = f"{file_name}, {location}: {_describe_row_error(error)}."
            if not parser.dialogues.file_format.skip_bad_rows:
                advice = "Fix the row, or add --skip-bad-rows."
                raise DataIOError(message, option_advice=advice) from error
            summary.bad_row_count += 1
            if len(summary.bad_row_errors) < _MAX_REPORTED_ERRORS:
                summary.bad_row_errors.append(message)
            continue
        for result in results:
            if isinstance(result, UnusableRowError):
                summary.unusable_counts[str(result)] += 1
            else:
                yield result


def _parse_row(
    row: object, parser: ChatParser, summary: ImportSummary
) -> Sequence[Record | LoggedReplyRating | UnusableRowError]:
    """Detect the format of `row`, and return its records."""
    file_format = parser.dialogues.file_format
    if isinstance(row, RowError):
        raise row
    if not isinstance(row, dict):
        raise RowError("it is not an object")
    if native_csv.is_native_row(row):
        return [native_csv.parse_row(row, file_format)]
    if is_native_record(row):
        return [RECORD_ADAPTER.validate_python(row)]
    if open_webui.is_feedback(row):
        return [open_webui.parse_feedback(row, parser.session)]
    if reader := file_format.exports.find_reader(row):
        summary.formats[reader.product] += 1
    converted = file_format.convert_row(row, reader)
    if isinstance(converted, Chat):
        if any(file_format.source.columns.overrides.values()):
            raise FileError(
                "this chat export has no columns to assign", option_advice="Remove --column."
            )
        return parser.parse_chat(converted)
    return parser.dialogues.parse_row(converted)


def _describe_row_error(error: RowError | ValidationError) -> str:
    if isinstance(error, RowError):
        return str(error)
    details = error.errors()[0]
    field_path = ".".join(map(str, details["loc"]))
    return f"{field_path}: {details['msg']}"
