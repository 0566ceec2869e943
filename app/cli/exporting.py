"""`rapport export`. It reads the store directly, whether or not a server is running."""

import sys
from enum import StrEnum
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

from app.cli.storage import open_store_or_exit
from app.cli.terminal import escape_unprintable, exit_with_error, format_count
from app.data_io.errors import DataIOError
lazy from app.data_io.exporter import export_to_file, export_to_stream
lazy from app.data_io.model_export import ModelFormat, export_version


class ExportFormat(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    TRL = "trl"
    TRL_PAIRED = "trl-paired"
    OPENAI = "openai"
    PEFT = "peft"
    MERGED = "merged"
    GGUF = "gguf"


_MODEL_FORMATS: dict[ExportFormat, ModelFormat] = {
    ExportFormat.PEFT: "peft",
    ExportFormat.MERGED: "merged",
    ExportFormat.GGUF: "gguf",
}


def run_export(
    target: Annotated[
        Path | None,
        typer.Argument(
            description="A new file, or a directory for a model. By default standard output."
        ),
    ] = None,
    export_format: Annotated[
        ExportFormat | None,
        typer.Option("--format", description="By default jsonl, or csv for a .csv file."),
    ] = None,
    version: Annotated[
        int | None,
        typer.Option(
            ge=0, le=2**31 - 1, description="For peft, merged and gguf. By default the live one."
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", description="Replace an existing file.")
    ] = False,
) -> None:
    """Export conversations and ratings, a training dataset, or a version of the model."""
    export_format = export_format or _infer_format(target, version)
    try:
        if model_format := _MODEL_FORMATS.get(export_format):
            summary = _export_model(target, version, model_format)
        elif version is not None:
            exit_with_error(f"--version needs --format peft, merged or gguf, not {export_format}.")
        else:
            summary = _export_data(target, export_format, force=force)
    except DataIOError as error:
        exit_with_error(str(error))
    print(escape_unprintable(summary), file=sys.stderr)


def _infer_format(target: Path | None, version: int | None) -> ExportFormat:
    name = target.name.lower().removesuffix(".gz") if target else ""
    if name.endswith(".gguf"):
        exit_with_error("A GGUF export is a directory. Name one, and give --format gguf.")
    if version is not None:
        return ExportFormat.PEFT
    if name.endswith((".tsv", ".xlsx", ".xls", ".parquet")):
        exit_with_error(f"Can't infer a format for {target}. Use .jsonl or .csv, or give --format.")
    return ExportFormat.CSV if name.endswith(".csv") else ExportFormat.JSONL


def _export_model(target: Path | None, version: int | None, model_format: ModelFormat) -> str:
    """Export a version to the directory `target`, and return the summary line."""
    if target is None:
        exit_with_error("Name the directory to write the model to.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        exit_with_error(f"{target} exists. Name a new or an empty directory.")
    with open_store_or_exit(must_exist=True) as (settings, database, artifacts):
        number = export_version(database, artifacts, settings, version, target, model_format)
    return f"Wrote version {number} to {target}."


def _export_data(target: Path | None, export_format: ExportFormat, *, force: bool) -> str:
    """Export the data to the file `target` or to standard output, and return the summary line."""
    if target and target.exists():
        if not target.is_file():
            exit_with_error(f"{target} is not a regular file. Omit it to write to standard output.")
        if not force:
            exit_with_error(f"{target} exists. Add --force to replace it.")
    with open_store_or_exit(must_exist=True) as (settings, database, _):
        if target:
            row_count = export_to_file(database, settings, export_format, target)
        else:
            stream = TextIOWrapper(sys.stdout.buffer, encoding="utf-8", newline="")
            row_count = export_to_stream(database, settings, export_format, stream)
            stream.detach().flush()
    return f"Wrote {format_count(row_count, 'row')} to {target or 'standard output'}."
