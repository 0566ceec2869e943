"""Reads the files, directories and sites that a command names, and gives each document a name."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from app.data_io.importer import ImportOptions, ImportSummary, ProgressCallback
from app.knowledge.parsers.document import check_document_size
from app.knowledge.parsers.site import crawl_site
from app.knowledge.parsers.types import DocumentError
from app.knowledge.reading import SUPPORTED_SUFFIXES, convert_parsed_document, read_document
from app.store.database import Database
from app.store.knowledge_documents import NewDocument, list_documents

# In a directory, a .json or .gz file is rarely a sheet.
_DIRECTORY_SUFFIXES = SUPPORTED_SUFFIXES - {".json", ".gz"}
_HIDDEN_PREFIXES = (".", "~$")  # the latter are Office's lock files


@dataclass
class ReadResult:
    documents: dict[str, NewDocument] = field(default_factory=dict)  # by name
    errors: list[tuple[str, str]] = field(default_factory=list)  # (path or URL, cause)
    summaries: list[tuple[str, ImportSummary]] = field(default_factory=list)  # by sheet name
    skipped_file_count: int = 0  # in directories, of unsupported formats
    # Stored documents from the directories whose files don't exist or weren't read.
    stale_names: list[str] = field(default_factory=list)


def read_sources(
    database: Database,
    sources: Sequence[str],
    options: ImportOptions,
    on_progress: ProgressCallback,
) -> ReadResult:
    """Parse each path or URL in `sources`. A failure is recorded, and the rest are still read."""
    result = ReadResult()
    with database.read() as session:
        stored_paths = {document.name: document.source_path for document in list_documents(session)}
    stored_names = set(stored_paths)
    names_by_path: dict[Path, str] = {}
    for source in sources:
        if source.lower().startswith(("http://", "https://")):
            _read_site(source, result, on_progress)
        else:
            path = Path(source).expanduser()
            names_by_path = _name_files(path, stored_names, result) | names_by_path
    for index, (path, name) in enumerate(sorted(names_by_path.items())):
        on_progress(f"Reading {name}", index / len(names_by_path))
        try:
            _check_same_file(path, name, stored_paths.get(name))
            _read_file(database, path, name, options, result)
        except DocumentError as error:
            result.errors.append((str(path), str(error)))
        except OSError as error:
            result.errors.append((str(path), f"It can't be read ({error.strerror})."))
    return result


def match_document_names(stored_names: Collection[str], name: str) -> list[str]:
    """Return the document `name`, or else all below that directory or URL."""
    if name in stored_names:
        return [name]
    prefix = name.removeprefix("./").rstrip("/") + "/"
    return sorted(stored for stored in stored_names if f"{stored}/".startswith(prefix))


def match_name_suffix(stored_names: Collection[str], name: str) -> list[str]:
    """Return the documents whose names end with the path `name`, or that it ends with."""
    return sorted(
        stored
        for stored in stored_names
        if stored.endswith(f"/{name}") or name.endswith(f"/{stored}")
    )


def _read_site(start_url: str, result: ReadResult, on_progress: ProgressCallback) -> None:
    for url, page in crawl_site(start_url):
        on_progress(f"Read {url}", 0)  # the page count is unknown until the crawl ends
        if isinstance(page, DocumentError):
            result.errors.append((url, str(page)))
        else:
            result.documents[url] = convert_parsed_document(url, page, url)


def _name_files(source: Path, stored_names: set[str], result: ReadResult) -> dict[Path, str]:
    """Return the document name of the file `source`, or of each file in that directory."""
    is_absolute = source.is_absolute()
    source = Path(os.path.normpath(source.absolute()))
    working_directory = Path.cwd()
    # Below the working directory, a/README.md and b/README.md keep distinct names.
    is_below = working_directory in source.parents and not is_absolute
    parent = working_directory if is_below else source.parent
    if not source.is_dir():
        return {source: _choose_name(source, parent, stored_names)}
    paths = list(_iter_directory_files(source, result))
    if not paths:
        suffixes = ", ".join(sorted(_DIRECTORY_SUFFIXES))
        result.errors.append((str(source), f"It has no file with one of the suffixes {suffixes}."))
    names = {path: _choose_name(path, parent, stored_names) for path in paths}
    directory_name = _choose_name(source, parent, set())
    directory_names = match_document_names(stored_names, directory_name)
    result.stale_names += sorted(set(directory_names) - set(names.values()))
    return names


def _iter_directory_files(root: Path, result: ReadResult) -> Iterator[Path]:
    def record_error(error: OSError) -> None:
        result.errors.append((error.filename, f"It can't be read ({error.strerror})."))

    for directory, subdirectories, file_names in root.walk(on_error=record_error):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        for name in file_names:
            if name.startswith(_HIDDEN_PREFIXES):
                continue
            if Path(name).suffix.lower() in _DIRECTORY_SUFFIXES:
                yield directory / name
            else:
                result.skipped_file_count += 1


def _choose_name(path: Path, parent: Path, stored_names: set[str]) -> str:
    """Return `path` relative to `parent`, so that no citation reveals where it is stored.

    A stored name that is a longer suffix of `path` wins: it was added with its directory.
    """
    part_count = len(path.relative_to(parent).parts)
    suffixes = [PurePosixPath(*path.parts[start:]).as_posix() for start in range(len(path.parts))]
    default_name = suffixes[-part_count]
    return next((name for name in suffixes[:-part_count] if name in stored_names), default_name)


def _check_same_file(path: Path, name: str, stored_path: str | None) -> None:
    """Raise DocumentError if the document `name` is from another file that still exists."""
    if stored_path and Path(stored_path).exists() and not path.samefile(stored_path):
        raise DocumentError(
            f"The stored document {name} is from another file, {stored_path}. "
            f"Rename this file, or first run `rapport knowledge remove {name}`."
        )


def _read_file(
    database: Database, path: Path, name: str, options: ImportOptions, result: ReadResult
) -> None:
    if name in result.documents:
        raise DocumentError(f"Another file is also named {name}. Add their parent directory.")
    check_document_size(path.stat().st_size)
    if not path.is_file():
        raise DocumentError("It is not a regular file.")
    summary = ImportSummary()
    document = read_document(database, name, path.read_bytes(), options, summary)
    result.documents[name] = replace(document, source_path=str(path))
    if document.kind == "sheet":
        result.summaries.append((name, summary))
