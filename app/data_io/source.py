"""Streams the rows of a file. Its format is detected from its content, not from its name."""

import gzip
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from io import TextIOWrapper
from pathlib import Path

from app.data_io.archives import GZIP_MAGIC, PARQUET_MAGIC, ZIP_MAGIC, translate_read_errors
from app.data_io.columns import ColumnMapper
from app.data_io.errors import FileError
from app.data_io.json_rows import iter_json_rows
from app.data_io.parquet import iter_parquet_rows
from app.data_io.tabular import iter_csv_rows, iter_workbook_rows

_WORKBOOK_MAGICS = (ZIP_MAGIC, b"\xd0\xcf\x11\xe0")
_UNPACK_ADVICE = "Unpack it, and import its files"
_CAUSE_BY_SIGNATURE = {
    rb"%PDF-": "this is a PDF document. Add it to the knowledge base instead",
    rb"SQLite format 3\0": "this is an SQLite database. Export its rows as CSV or JSON",
    rb"ARROW1\0|\xff{4}": "this is an Arrow file. Save it as Parquet",
    rb"version https://git-lfs": "this is a Git LFS pointer. Download the file that it refers to",
    rb"(?s:.{257})ustar[ \0]": f"this is a tar archive. {_UNPACK_ADVICE}",
    rb"7z\xbc\xaf|Rar!\x1a": f"this is a 7z or RAR archive. {_UNPACK_ADVICE}",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "this is a bzip2, xz or zstd file. Decompress it",
    rb"PK\x03\x04|PAR1.*\0|\x1f\x8b": "this gzip file holds another binary file. Decompress it",
    rb"\xff\xfe|\xfe\xff": "this is UTF-16 text, not UTF-8. Save it as UTF-8",
}
# A CSV's title can start with a bracket too, so the next token must also be JSON. Leading comments
# are allowed, so that such a file is reported as invalid JSON.
_JSON_PREFIX = re.compile(r"\s*((#|//|```).*\n\s*)*(\{\s*[\"'}]|\[\s*[\[{\]])")
_SNIFFED_BYTES = 4096


@dataclass(frozen=True)
class SourceFile:
    path: Path
    columns: ColumnMapper
    skipped_sheets: set[str] = field(default_factory=set)

    def iter_rows(
        self, on_progress: Callable[[float], None] = lambda fraction: None
    ) -> Iterator[tuple[str, object]]:
        """Yield each row's location and value. A malformed row's value is a `RowError`."""
        with translate_read_errors():
            yield from self._read_rows(on_progress)

    def _read_rows(self, on_progress: Callable[[float], None]) -> Iterator[tuple[str, object]]:
        file_size = self.path.stat().st_size
        with self.path.open("rb") as file:
            magic = file.peek()[:4]
            if magic in _WORKBOOK_MAGICS:
                yield from iter_workbook_rows(
                    self.path, self.columns, self.skipped_sheets, on_progress
                )
                return
            if magic == PARQUET_MAGIC:
                yield from iter_parquet_rows(self.path, on_progress)
                return
            byte_stream = gzip.GzipFile(fileobj=file) if magic.startswith(GZIP_MAGIC) else file
            head = byte_stream.read(_SNIFFED_BYTES)
            byte_stream.seek(0)
            for signature, cause in _CAUSE_BY_SIGNATURE.items():
                if re.match(signature, head):
                    raise FileError(cause)
            prefix = head.decode("utf-8-sig", errors="replace")
            if not prefix.strip():
                return
            is_json = bool(_JSON_PREFIX.match(prefix))
            # Universal newlines also apply inside cells, so records don't depend on the platform.
            with TextIOWrapper(byte_stream, encoding="utf-8-sig") as stream:
                try:
                    for row in (
                        iter_json_rows(stream) if is_json else iter_csv_rows(stream, self.columns)
                    ):
                        on_progress(file.tell() / file_size)
                        yield row
                except UnicodeDecodeError as error:
                    raise FileError(_describe_encoding_error(head, is_json=is_json)) from error


def _describe_encoding_error(head: bytes, *, is_json: bool) -> str:
    if b"\0" in head:
        return "this is a binary file, and not CSV, JSON, Parquet, a workbook or a zip archive"
    advice = "Save it as UTF-8" if is_json else 'In Excel, save as "CSV UTF-8"'
    return f"this is not UTF-8 text. {advice}"
