"""Builds the knowledge base of a benchmark."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from app.data_io.importer import ImportOptions
from app.knowledge.sources import read_sources
from app.settings import Settings
from app.store.database import Database
from app.store.knowledge_documents import NewDocument
from app.store.opening import connect_store


@contextmanager
def open_knowledge_base(data_directory: Path | None) -> Iterator[tuple[Database, Settings]]:
    """Open the store in `data_directory`, or in a temporary directory if that is None."""
    with TemporaryDirectory() as temp_directory:
        settings = Settings(data_dir=data_directory or Path(temp_directory))
        with connect_store(settings) as (database, _):
            yield database, settings


def read_documents(database: Database, paths: Sequence[Path]) -> list[NewDocument]:
    result = read_sources(database, list(map(str, paths)), ImportOptions(), lambda *_: None)
    for path, cause in result.errors:
        print(f"Skipped {path}. {cause}")
    return list(result.documents.values())
