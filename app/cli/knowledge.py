"""`rapport knowledge`. It uses the store directly, whether or not a server is running."""

from typing import Annotated

import typer

from app.cli.importing import (
    ColumnOption,
    SkipBadRowsOption,
    parse_import_options,
    print_skipped_rows,
    show_progress_bar,
)
from app.cli.storage import open_store_or_exit
from app.cli.terminal import (
    exit_with_error,
    format_count,
    format_local_time,
    print_table,
    print_text,
)
lazy from app.knowledge.ingestion import AddResult, add_documents, remove_documents
lazy from app.knowledge.sources import (
    ReadResult,
    match_document_names,
    match_name_suffix,
    read_sources,
)
lazy from app.serving.knowledge_search import search_knowledge
lazy from app.store.knowledge import get_standalone_revisions, has_documents
lazy from app.store.knowledge_documents import list_documents
lazy from app.store.tables import Document

_PREVIEW_CHARACTERS = 100

knowledge_cli = typer.Typer(
    description="Manage the documents and approved answers that the bot answers from.",
    no_args_is_help=True,
)


@knowledge_cli.command("add")
def add_knowledge(
    sources: Annotated[list[str], typer.Argument(metavar="PATH_OR_URL...", show_default=False)],
    column: ColumnOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
) -> None:
    """Add or update files, directories, pages or a sitemap. A sheet becomes approved answers."""
    options = parse_import_options(column, None, day_first=None, skip_bad_rows=skip_bad_rows)
    with open_store_or_exit() as (settings, database, _), show_progress_bar() as on_progress:
        with database.read() as session:
            is_first_add = not has_documents(session)
        read_result = read_sources(database, sources, options, on_progress)
        documents = list(read_result.documents.values())
        results = add_documents(database, settings, documents, on_progress) if documents else []
    _print_results(results, read_result)
    if results and is_first_add and settings.knowledge_only is not False:
        print_text(
            "The bot now declines questions that its knowledge doesn't cover. "
            "Set RAPPORT_KNOWLEDGE_ONLY=false to have the model answer them."
        )
    if read_result.errors:
        lines = [f"{source} was not added. {cause}" for source, cause in read_result.errors]
        exit_with_error("\n".join(lines))


@knowledge_cli.command("list")
def list_knowledge() -> None:
    """List the documents and sheets."""
    with open_store_or_exit() as (_, database, _), database.read() as session:
        rows = [
            (row.name, _format_item_count(row), format_local_time(row.updated_at.isoformat()))
            for row in list_documents(session)
        ]
        standalone_count = len(get_standalone_revisions(session))
    if rows:
        print_table(("name", "contents", "updated"), rows)
    else:
        print_text("There are no documents. `rapport knowledge add PATH_OR_URL` adds some.")
    if standalone_count:
        print_text(f"Approved answers outside sheets: {standalone_count}")


@knowledge_cli.command("remove")
def remove_knowledge(
    name: Annotated[str, typer.Argument(description="A document, or a directory or URL prefix.")],
) -> None:
    """Remove a document or sheet, or all of a directory or site."""
    with open_store_or_exit(must_exist=True) as (_, database, _):
        with database.read() as session:
            stored_names = {document.name for document in list_documents(session)}
        names = match_document_names(stored_names, name)
        if not names and len(names := match_name_suffix(stored_names, name)) > 1:
            exit_with_error(f"{name} is ambiguous. Name one of: {', '.join(names)}")
        if not names:
            exit_with_error(f"No document is named {name}. `rapport knowledge list` has the names.")
        remove_documents(database, names)
    for removed_name in names:
        print_text(f"Removed {removed_name}.")


@knowledge_cli.command("search")
def print_candidates(question: str) -> None:
    """Print the candidates for a question, with the live version's scores."""
    with open_store_or_exit(must_exist=True) as store:
        selection, citations = search_knowledge(*store, question)
    rows = [
        (
            f"{candidate.score:.2f}",
            candidate.kind if candidate.text else "out_of_scope",
            citation and citation.document,
            " ".join(candidate.text.split())[:_PREVIEW_CHARACTERS],
        )
        for candidate, citation in zip(selection.candidates, citations, strict=True)
    ]
    if rows:
        print_table(("score", "kind", "document", "text"), rows)
    if selection.choice and not selection.choice.text:
        print_text("\nThe fallback is selected: this question is marked as out of scope.")
    elif selection.choice:
        print_text(f"\nSelected:\n{selection.choice.text}")
    else:
        print_text("Nothing is selected: the knowledge doesn't cover this question.")


def _print_results(results: list[AddResult], read_result: ReadResult) -> None:
    summaries = dict(read_result.summaries)
    for result in results:
        document = result.document
        print_text(
            f"{result.outcome.capitalize()} {document.name}: {_format_item_count(document)}."
        )
        if document.name in summaries:
            print_skipped_rows(summaries[document.name])
    if read_result.skipped_file_count:
        print_text(f"Files left out because of their format: {read_result.skipped_file_count}")
    for name in read_result.stale_names:
        print_text(
            f"{name} is stored, but its file is gone. `rapport knowledge remove` removes it."
        )


def _format_item_count(document: Document) -> str:
    return format_count(document.item_count, "answer" if document.kind == "sheet" else "passage")
