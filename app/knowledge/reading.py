"""Converts a file or a page to a `NewDocument`: a sheet to answers, and prose to passages."""

from collections import defaultdict
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

from app.data_io.datasets import read_dialogues
from app.data_io.errors import DataIOError
from app.data_io.importer import ImportOptions, ImportSummary
from app.knowledge.parsers.document import DOCUMENT_SUFFIXES, check_document_size, parse_document
from app.knowledge.parsers.types import DocumentError, ParsedDocument
from app.store.columns import sanitize_text
from app.store.database import Database
from app.store.knowledge_answers import clean_questions
from app.store.knowledge_documents import NewDocument, NewItem
from model.types import Dialogue

SHEET_SUFFIXES = frozenset(
    {".csv", ".tsv", ".xlsx", ".xls", ".ods", ".jsonl", ".json", ".gz", ".parquet"}
)
SUPPORTED_SUFFIXES = DOCUMENT_SUFFIXES | SHEET_SUFFIXES


def read_document(
    database: Database,
    name: str,
    data: bytes,
    options: ImportOptions | None = None,
    summary: ImportSummary | None = None,
) -> NewDocument:
    """Parse `data` as the suffix of `name` says, or raise `DocumentError`.

    `options` apply to a sheet, whose skipped rows are counted in `summary`. An error names
    command-line options only if `options` is given.
    """
    check_document_size(len(data))
    path = PurePath(name)
    suffix = path.suffix.lower()
    if suffix not in SUPPORTED_SUFFIXES:
        supported = ", ".join(sorted(SUPPORTED_SUFFIXES))
        raise DocumentError(f"Its suffix {path.suffix!r} is not one of {supported}.")
    if suffix in SHEET_SUFFIXES or (suffix == ".txt" and data.strip()):  # Excel saves TSV as .txt
        dialogues = _read_sheet(database, suffix, data, options, summary or ImportSummary())
        if answers := _group_answers(dialogues):
            return NewDocument(sanitize_text(name), "sheet", sanitize_text(path.stem), answers)
        if suffix != ".txt":
            raise DocumentError("It has no row with a question and an answer.")
    return convert_parsed_document(name, parse_document(name, data))


def convert_parsed_document(
    name: str, parsed: ParsedDocument, url: str | None = None
) -> NewDocument:
    """Return the passages of `parsed`, sanitized as the database would, so that they compare."""
    passages = [
        NewItem(
            "passage",
            sanitize_text(chunk.text),
            sanitize_text(" > ".join(chunk.headings)),
            url=url,
            page=chunk.page,
        )
        for chunk in parsed.chunks
    ]
    return NewDocument(sanitize_text(name), "document", sanitize_text(parsed.title), passages)


def _read_sheet(
    database: Database,
    suffix: str,
    data: bytes,
    options: ImportOptions | None,
    summary: ImportSummary,
) -> list[Dialogue]:
    with TemporaryDirectory() as temp_directory, database.read() as session:
        path = Path(temp_directory, f"sheet{suffix}")
        path.write_bytes(data)
        try:
            return read_dialogues(session, [path], options or ImportOptions(), summary)
        except DataIOError as error:
            message = str(error) if options else error.message
            cause = _remove_path(message, path)
            raise DocumentError(cause[0].upper() + cause[1:]) from error
        finally:
            summary.bad_row_errors = [_remove_path(text, path) for text in summary.bad_row_errors]


def _remove_path(message: str, path: Path) -> str:
    return message.removeprefix(str(path)).lstrip(",: ")


def _group_answers(dialogues: list[Dialogue]) -> list[NewItem]:
    """Return one item per distinct answer. A follow-up is skipped: it doesn't stand alone."""
    questions_by_answer = defaultdict[str, list[str]](list)
    for dialogue in dialogues:
        for history, reply in dialogue.iter_exchanges():
            questions = [message.content for message in history if message.role == "user"]
            if len(questions) == 1 and reply.strip():
                questions_by_answer[sanitize_text(reply).strip()] += questions
    return [
        NewItem("answer", text, questions=clean_questions(questions))
        for text, questions in questions_by_answer.items()
    ]
