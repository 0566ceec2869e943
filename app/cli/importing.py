"""`rapport import`. It writes to the store directly, whether or not a server is running."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
lazy import rich.progress
lazy from rich.console import Console
lazy from rich.markup import escape

from app.cli.storage import open_store_or_exit
from app.cli.terminal import escape_unprintable, exit_with_error, print_table, print_text
from app.data_io.errors import DataIOError
lazy from app.data_io.columns import ROLES
lazy from app.data_io.importer import ImportOptions, ImportSummary, ProgressCallback, import_files
lazy from app.data_io.scores import RatingScale
lazy from app.knowledge.ingestion import add_documents
lazy from app.store.corrections import sync_all_answers

_LABEL_BY_RECORD_TYPE = {
    "conversation": "conversations",
    "reply": "replies",
    "rating": "ratings",
    "demonstration": "demonstrations",
    "rater": "raters",
    "document": "documents",
    "approved_answer": "approved answers",
}

ScaleOption = Annotated[
    str | None, typer.Option(metavar="WORST:BEST", description="The ratings' scale, such as 1:5.")
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(metavar="ROLE=NAME", description="What a column holds, such as score=Note."),
]
SkipBadRowsOption = Annotated[
    bool, typer.Option("--skip-bad-rows", description="Skip invalid rows instead of stopping.")
]


def run_import(
    files: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, show_default=False)],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", description="Validate and count only.")
    ] = False,
    undo: Annotated[
        bool, typer.Option("--undo", description="Remove what these files added.")
    ] = False,
    scale: ScaleOption = None,
    column: ColumnOption = None,
    day_first: Annotated[
        bool | None,
        typer.Option("--day-first/--month-first", description="How to read 01/02/2026."),
    ] = None,
    skip_bad_rows: SkipBadRowsOption = False,
) -> None:
    """Import ratings and dialogues from files. Their format is detected."""
    options = parse_import_options(column, scale, day_first=day_first, skip_bad_rows=skip_bad_rows)
    options = replace(options, dry_run=dry_run, undo=undo)
    try:
        with open_store_or_exit() as (settings, database, _), show_progress_bar() as on_progress:
            summary = import_files(database, files, options, on_progress)
            if not dry_run:
                sync_all_answers(database, settings.system_prompt)
            if summary.changed_counts["document"] and not (dry_run or undo):
                add_documents(database, settings, [], on_progress)  # embeds the imported items
    except DataIOError as error:
        exit_with_error(f"{error}\nNothing was imported.")
    _print_summary(summary, options)


def parse_import_options(
    column: list[str] | None, scale: str | None, *, day_first: bool | None, skip_bad_rows: bool
) -> ImportOptions:
    """Parse the values of --column and --scale. Exit with code 1 if one is invalid."""
    rating_scale = RatingScale.from_text(scale) if scale else None
    if scale and rating_scale is None:
        exit_with_error(f"--scale={scale} is invalid. Write WORST:BEST, as in --scale=1:5.")
    column_by_role = {}
    for assignment in column or ():
        role, equals_sign, name = assignment.partition("=")
        if not equals_sign or role not in ROLES:
            exit_with_error(
                f"--column {assignment} is invalid. Write ROLE=NAME, where ROLE is one of "
                f"{', '.join(ROLES)}."
            )
        column_by_role[role] = name
    return ImportOptions(column_by_role, rating_scale, day_first, skip_bad_rows)


@contextmanager
def show_progress_bar() -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar, which is shown if stderr is a terminal."""
    console = Console(stderr=True)
    with rich.progress.Progress(
        console=console, transient=True, disable=not console.is_terminal
    ) as progress_bar:
        task_id = progress_bar.add_task("", total=100)
        displayed_state = ("", 0)

        def update_progress(stage: str, fraction: float) -> None:
            nonlocal displayed_state
            percent = int(100 * fraction)
            if (stage, percent) != displayed_state:
                displayed_state = (stage, percent)
                description = escape(escape_unprintable(stage))
                progress_bar.update(task_id, description=description, completed=percent)

        yield update_progress


def print_skipped_rows(summary: ImportSummary) -> None:
    """Print the skipped sheets and rows, and the scale that each rating column was read on."""
    for product, row_count in summary.formats.items():
        print_text(f"Rows read in the format of {product}: {row_count}")
    for name in summary.skipped_sheets:
        print_text(f'Sheet "{name}" was left out: no header there names a prompt and a response.')
    for column, scale in summary.scales:
        scale_range = f"{scale.worst:g} (worst) to {scale.best:g} (best)"
        print_text(f'Ratings in "{column}" were read as {scale_range}.')
    for reason, row_count in summary.unusable_counts.items():
        print_text(f"Rows left out because they {reason}: {row_count}")
    if summary.bad_row_count:
        heading = f"Bad rows left out: {summary.bad_row_count}"
        print_text("\n  ".join([heading, *summary.bad_row_errors]))


def _print_summary(summary: ImportSummary, options: ImportOptions) -> None:
    changed_counts = summary.changed_counts
    rows = [
        (label, summary.read_counts[record_type], changed_counts[record_type])
        for record_type, label in _LABEL_BY_RECORD_TYPE.items()
        if summary.read_counts[record_type] and (changed_counts[record_type] or not options.undo)
    ]
    print_table(("", "read", "removed" if options.undo else "new"), rows)
    print_skipped_rows(summary)
    if options.dry_run:
        print_text("This was a dry run. Nothing was changed.")
    elif not changed_counts.total():
        print_text("None of it had been imported." if options.undo else "Nothing was new.")
    elif options.undo:
        print_text("Their ratings were removed too.")
        if summary.tainted_versions:
            print_text(
                "The worker retires the versions that may have learned from them, and first "
                f"rebuilds the live one: {', '.join(map(str, summary.tainted_versions))}."
            )
    elif changed_counts["rating"] or changed_counts["demonstration"]:
        print_text("The next round trains on them. `rapport round` starts one.")
