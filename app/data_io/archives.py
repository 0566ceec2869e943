"""Unpacks zip archives, and limits how far any compressed file may expand."""

import gzip
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile, ZipInfo

from app.data_io.errors import FileError
from app.data_io.expansion import check_expanded_size, get_expansion_limit
from app.data_io.exports.chatgpt import FEEDBACK_FILE_NAME
from app.data_io.parquet import get_uncompressed_size

ZIP_MAGIC = b"PK\x03\x04"
GZIP_MAGIC = b"\x1f\x8b"
PARQUET_MAGIC = b"PAR1"

_CHUNK_BYTES = 1 << 20
_DATA_SUFFIXES = (
    ".json",
    ".jsonl",
    ".ndjson",
    ".csv",
    ".tsv",
    ".parquet",
    ".xlsx",
    ".xls",
    ".ods",
    ".gz",
)
# The other files of ChatGPT's and Claude's archives describe the account.
_CONVERSATIONS_FILE_NAME = re.compile(r"conversations(-\d+)?\.json")
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


@contextmanager
def unpack_file(path: Path) -> Iterator[dict[str, Path]]:
    """Yield the data files in `path` by their names for error messages. Usually that is `path`."""
    with TemporaryDirectory() as directory:
        with translate_read_errors():
            max_bytes = get_expansion_limit(path)
            if not path.is_file():
                raise FileError("this is not a regular file. Save the data to one first")
            paths_by_name = _extract_members(path, Path(directory), max_bytes) or {str(path): path}
            expanded_size = 0
            for member_path in paths_by_name.values():
                expanded_size += _measure_expanded_size(member_path, max_bytes - expanded_size)
                check_expanded_size(expanded_size, max_bytes)
        yield paths_by_name


@contextmanager
def translate_read_errors() -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FileError(f"this gzip file is damaged ({error})") from error
    except OSError as error:
        raise FileError(f"it can't be read ({error.strerror})") from error


@contextmanager
def _open_archive(path: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
    except (BadZipFile, EOFError, zlib.error) as error:
        raise FileError(
            f"this zip archive or workbook is damaged or incomplete ({error})"
        ) from error
    except NotImplementedError as error:
        raise FileError(f"this zip archive can't be read ({error}). Unpack it first") from error


def _extract_members(path: Path, directory: Path, max_bytes: int) -> dict[str, Path]:
    """Extract the data files of `path`. Return {} if it is no zip archive, or is a workbook."""
    if _read_magic(path) != ZIP_MAGIC:
        return {}
    with _open_archive(path) as archive:
        if _WORKBOOK_MEMBERS.intersection(archive.namelist()):
            return {}
        members = _select_members(archive)
        # zipfile reads no more than a member's declared size.
        check_expanded_size(sum(member.file_size for member in members), max_bytes)
        feedback_names = [
            member.filename for member in members if _get_name(member) == FEEDBACK_FILE_NAME
        ]
        paths_by_name = {}
        for index, member in enumerate(members):
            if member.flag_bits & 1:
                raise FileError("this zip archive is encrypted. Unpack it first")
            # The names in an archive are untrusted, so none becomes part of a path.
            is_feedback = member.filename in feedback_names
            member_path = directory / (FEEDBACK_FILE_NAME if is_feedback else str(index))
            if is_feedback and len(feedback_names) > 1:
                raise FileError("this zip archive holds several exports. Unpack it first")
            with archive.open(member) as source, member_path.open("wb") as target:
                shutil.copyfileobj(source, target)
            if not is_feedback:
                paths_by_name[f"{path}, {member.filename}"] = member_path
        return paths_by_name


def _select_members(archive: ZipFile) -> list[ZipInfo]:
    if "[Content_Types].xml" in archive.namelist():
        raise FileError(
            "this is an Office document, which holds no rows. Add it to the knowledge base instead"
        )
    members = [
        member
        for member in archive.infolist()
        if _get_name(member).lower().endswith(_DATA_SUFFIXES)
        and not _get_name(member).startswith(".")  # macOS adds "._NAME" for each file
    ]
    feedback = [member for member in members if _get_name(member) == FEEDBACK_FILE_NAME]
    conversations = [
        member for member in members if _CONVERSATIONS_FILE_NAME.fullmatch(_get_name(member))
    ]
    if len(feedback) == len(members):
        raise FileError("this zip archive holds no CSV, JSON, Parquet or workbook file")
    return conversations + feedback if conversations else members


def _get_name(member: ZipInfo) -> str:
    return PurePosixPath(member.filename).name


def _read_magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _measure_expanded_size(path: Path, max_bytes: int) -> int:
    """Return the uncompressed size of `path`, or any size over `max_bytes` if it is larger."""
    magic = _read_magic(path)
    if magic == PARQUET_MAGIC:
        return get_uncompressed_size(path)
    if magic == ZIP_MAGIC:
        with _open_archive(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    if not magic.startswith(GZIP_MAGIC):
        return path.stat().st_size
    size = 0
    with gzip.open(path) as file:  # its trailer has the size only modulo 4 GiB, and may be false
        while size <= max_bytes and (chunk := file.read(_CHUNK_BYTES)):
            size += len(chunk)
    return size
