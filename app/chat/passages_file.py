"""Mirrors RAPPORT_PASSAGES_FILE into the knowledge base, as one document."""

import logging
from collections import defaultdict
from functools import partial
from pathlib import Path

from app.chat.watched_file import WatchedFile
from app.data_io.errors import DataIOError
from app.data_io.importer import ImportOptions, ImportSummary
from app.errors import StartupError
from app.knowledge.ingestion import add_documents, add_file, remove_documents
from app.knowledge.parsers.document import DOCUMENT_SUFFIXES
from app.knowledge.parsers.types import DocumentError
from app.settings import Settings
from app.store.database import Database
from app.store.knowledge_documents import NewDocument, NewItem, list_document_headers
lazy from app.data_io.datasets import read_dialogues
lazy from model.policies.retrieval.building import iter_exchanges

log = logging.getLogger(__name__)

_NAME_PREFIX = "RAPPORT_PASSAGES_FILE/"


def watch_passages_file(settings: Settings, database: Database) -> WatchedFile[str] | None:
    """Store the configured file, if any, and remove the document of any other passages file.

    The result's content is the document's name. Reading it stores a modified file again.
    """
    watched_file = None
    if settings.passages_file:
        store_file = partial(store_passages_file, settings=settings, database=database)
        watched_file = WatchedFile(settings.passages_file, store_file, required=True)
    with database.read() as session:
        names = {document.name for document in list_document_headers(session)}
    names -= {watched_file.get_content() if watched_file else None}
    if stale_names := [name for name in names if name.startswith(_NAME_PREFIX)]:
        remove_documents(database, stale_names)
    return watched_file


def store_passages_file(path: Path, settings: Settings, database: Database) -> str:
    """Add or update the document of `path`, and return its name. Raise `StartupError`."""
    name = _NAME_PREFIX + path.name
    suffix = path.suffix.lower()
    try:
        data = path.read_bytes()
        # A .txt file is either prose or an import format.
        may_be_sheet = suffix == ".txt" or suffix not in DOCUMENT_SUFFIXES
        if may_be_sheet and (answers := _read_answers(path, database)):
            add_documents(database, settings, [NewDocument(name, "sheet", path.stem, answers)])
        elif suffix in DOCUMENT_SUFFIXES:
            add_file(database, settings, name, data)
        else:
            raise StartupError(f"RAPPORT_PASSAGES_FILE={path} contains no passages.")
    except DataIOError as error:
        # `error.option_advice` is left out: it names command-line options.
        advice = 'A sheet needs the headers "question" and "answer", and both in every row.'
        raise StartupError(f"Invalid RAPPORT_PASSAGES_FILE: {error.message} {advice}") from error
    except DocumentError as error:
        raise StartupError(f"Invalid RAPPORT_PASSAGES_FILE={path}: {error}") from error
    except OSError as error:
        raise StartupError(f"Can't read RAPPORT_PASSAGES_FILE={path}: {error.strerror}.") from error
    return name


def _read_answers(path: Path, database: Database) -> list[NewItem]:
    """Return one item for each distinct reply in `path`, which is in any import format."""
    summary = ImportSummary()
    with database.read() as session:
        dialogues = read_dialogues(session, [path], ImportOptions(), summary)
    for reason, count in summary.unusable_counts.items():
        log.warning("%d rows of %s are no passages, since they %s.", count, path, reason)
    questions_by_answer: dict[str, list[str]] = defaultdict(list)
    for (question,), answer in iter_exchanges(dialogues, turns=1):
        questions_by_answer[answer].append(question)
    return [
        NewItem("answer", answer, questions=questions)
        for answer, questions in questions_by_answer.items()
    ]
