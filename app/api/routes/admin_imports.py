"""Admin routes that preview, import and undo a file of ratings or dialogues."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Annotated

from fastapi import APIRouter, Depends, Form, UploadFile
from fastapi.sse import EventSourceResponse
from pydantic import BaseModel

from app.api.auth import require_admin
from app.api.dependencies import AppServices, Pagination, PathNumber
from app.api.import_preview import build_file_report, build_preview_record
from app.api.progress_stream import stream_progress
from app.api.schemas.admin import RoundOut
from app.api.schemas.admin_imports import (
    MAX_IMPORT_BYTES,
    FileReport,
    ImportForm,
    ImportLimits,
    ImportList,
    ImportOut,
    ImportPreview,
    ImportResult,
    UndoOut,
)
from app.api.services import Services
from app.api.streaming import STREAMING_RESPONSES
from app.data_io.columns import ROLES
from app.data_io.errors import DataIOError
from app.data_io.import_process import call_in_process
from app.data_io.importer import ImportOptions, ProgressCallback, import_files
from app.data_io.preview import preview_file
from app.data_io.scores import RatingScale
from app.errors import ConflictError, RequestError
from app.knowledge.ingestion import add_documents
from app.store import corrections, imports

router = APIRouter(
    prefix="/v1/admin/imports", tags=["admin"], dependencies=[Depends(require_admin)]
)

_ImportFields = Annotated[ImportForm, Form(media_type="multipart/form-data")]
_SUFFIX = re.compile(r"(\.[A-Za-z0-9]{1,10}){1,2}$")
_MAX_NAME_CHARACTERS = 255

_job_lock = Lock()  # one job per server, so that imports take at most one core from chat


@router.get("/limits")
def get_import_limits() -> ImportLimits:
    return ImportLimits(max_file_bytes=MAX_IMPORT_BYTES, column_roles=list(ROLES))


@router.post("/preview", response_model=ImportPreview, responses=STREAMING_RESPONSES)
def preview_import(
    form: _ImportFields, services: AppServices, stream: bool = False
) -> BaseModel | EventSourceResponse:
    """Read all of a file, and return its first records as an import would store them."""
    options = _parse_options(form)

    def read_preview(path: Path, on_progress: ProgressCallback) -> ImportPreview:
        preview = call_in_process(
            preview_file, services.database, path, options, on_progress=on_progress
        )
        records = list(map(build_preview_record, preview.records))
        return ImportPreview(**dict(build_file_report(preview.summary)), records=records)

    return _run_upload_job(form.file, read_preview, stream=stream)


@router.post("", response_model=ImportResult, responses=STREAMING_RESPONSES)
def create_import(
    form: _ImportFields, services: AppServices, stream: bool = False
) -> BaseModel | EventSourceResponse:
    """Import a file atomically. With `stream`, `progress` events precede a `done` event."""
    options = _parse_options(form)
    database = services.database

    def store_file(path: Path, on_progress: ProgressCallback) -> ImportResult:
        with database.write() as session:
            import_id = imports.start_import(session, _get_file_name(form.file))
        try:
            summary = call_in_process(
                import_files,
                database,
                [path],
                replace(options, import_id=import_id),
                on_progress=lambda stage, fraction: on_progress(
                    stage.removesuffix(f" {path.name}"), fraction
                ),
            )
        except DataIOError:  # after any other error, the rows may have been stored
            with database.write() as session:
                imports.delete_import(session, import_id)
            raise
        with database.write() as session:
            row = imports.finish_import(session, import_id, +summary.changed_counts)
        if summary.changed_counts["document"]:  # embeds the imported items
            add_documents(database, services.settings, [], on_progress)
        _refresh_answers(services)
        fields = dict(ImportOut.model_validate(row)) | dict(build_file_report(summary))
        return ImportResult(**fields)

    return _run_upload_job(form.file, store_file, stream=stream)


@router.get("")
def list_imports(services: AppServices, page: Pagination) -> ImportList:
    """List the uploaded imports, newest first. Those of `rapport import` are not recorded."""
    with services.database.read() as session:
        rows = imports.list_imports(session, page.limit, page.offset)
        return ImportList(data=list(map(ImportOut.model_validate, rows)))


@router.post("/{id}/undo", response_model=UndoOut, responses=STREAMING_RESPONSES)
def undo_import(
    id: PathNumber, services: AppServices, stream: bool = False
) -> BaseModel | EventSourceResponse:
    """Delete what an import added, and rebuild the versions that may have learned from it."""

    def remove_import(on_progress: ProgressCallback) -> UndoOut:
        with _acquire_job_lock():
            result = imports.undo_import(services.database, id, services.base, on_progress)
        _refresh_answers(services)
        rebuild_round = RoundOut.model_validate(result.rebuild) if result.rebuild else None
        return UndoOut(versions=result.versions, round=rebuild_round)

    return _run_operation(remove_import, stream=stream)


def _parse_options(form: ImportForm) -> ImportOptions:
    scale = RatingScale.from_text(form.scale) if form.scale else None
    if form.scale and scale is None:
        raise RequestError(
            f'scale: "{form.scale}" is no scale. Write WORST:BEST, as in 1:5.', "scale"
        )
    column_by_role = {}
    for assignment in form.column:
        role, equals_sign, name = assignment.partition("=")
        if not equals_sign or role not in ROLES:
            message = f"column: write ROLE=NAME, where ROLE is one of {', '.join(ROLES)}."
            raise RequestError(message, "column")
        column_by_role[role] = name
    return ImportOptions(column_by_role, scale, form.day_first, form.skip_bad_rows)


def _run_upload_job(
    file: UploadFile, job: Callable[[Path, ProgressCallback], FileReport], *, stream: bool
) -> BaseModel | EventSourceResponse:
    """Call `job` with a temporary copy of `file`, and report its errors under the file's name."""
    name = _get_file_name(file)
    if not file.size:
        raise RequestError(f"file: {name} is empty.", "file")
    # Copied now, since a disconnect closes `file` but doesn't stop the job. If the job never
    # starts, the directory's finalizer deletes it.
    directory = TemporaryDirectory(prefix="rapport-import-")
    suffix = _SUFFIX.search(name)
    path = Path(directory.name, f"upload{suffix[0] if suffix else ''}")
    with path.open("wb") as copy:
        shutil.copyfileobj(file.file, copy)

    def run_job(on_progress: ProgressCallback) -> BaseModel:
        with directory, _acquire_job_lock():
            try:
                result = job(path, on_progress)
            except DataIOError as error:
                message = str(error).replace(str(path), name)
                code = "import_needs_options" if error.option_advice else None
                raise RequestError(f"file: {message}", "file", code) from error
        result.bad_row_errors = [text.replace(str(path), name) for text in result.bad_row_errors]
        return result

    return _run_operation(run_job, stream=stream)


def _run_operation(
    operation: Callable[[ProgressCallback], BaseModel], *, stream: bool
) -> BaseModel | EventSourceResponse:
    return stream_progress(operation) if stream else operation(lambda stage, fraction: None)


def _get_file_name(file: UploadFile) -> str:
    return (file.filename or "upload")[-_MAX_NAME_CHARACTERS:]


@contextmanager
def _acquire_job_lock() -> Iterator[None]:
    if not _job_lock.acquire(blocking=False):
        raise ConflictError("Another import, preview or undo is running. Try again when it ends.")
    try:
        yield
    finally:
        _job_lock.release()


def _refresh_answers(services: Services) -> None:
    corrections.sync_all_answers(services.database, services.settings.system_prompt)
    services.knowledge.refresh()
