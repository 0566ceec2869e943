"""Chooses the parser for a file, and chunks what it extracts."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath

from app.knowledge.parsers.types import DocumentError, ExtractedText, Page, ParsedDocument
lazy from app.knowledge.parsers.chunking import split_into_chunks
lazy from app.knowledge.parsers.docx import parse_docx
lazy from app.knowledge.parsers.html import parse_html
lazy from app.knowledge.parsers.pdf import parse_pdf

MAX_DOCUMENT_BYTES = 50 << 20

_FRONT_MATTER = re.compile(r"(---|\+\+\+)\n(\w[\w-]*\s*[:=].*?)\n\1[ \t]*(?:\n|$)", re.DOTALL)
_FRONT_MATTER_TITLE = re.compile(r"""^title\s*[:=]\s*["']?(.+?)["']?\s*$""", re.MULTILINE)


def _parse_markdown(data: bytes) -> ExtractedText:
    """Return `data` without its YAML or TOML front matter, of which only the title is used."""
    try:
        markdown = data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise DocumentError(f"Byte {error.start} is not UTF-8. Save it as UTF-8.") from error
    front_matter = _FRONT_MATTER.match(markdown)
    if front_matter is None:
        return ExtractedText([Page(markdown)])
    title = _FRONT_MATTER_TITLE.search(front_matter[2])
    return ExtractedText([Page(markdown[front_matter.end() :])], title[1] if title else None)


# Each takes the content and its URL. The lambdas keep the imports of their libraries lazy.
_PARSERS: dict[str, Callable[[bytes, str | None], ExtractedText]] = {
    **dict.fromkeys([".md", ".markdown", ".mdx", ".txt"], lambda data, _: _parse_markdown(data)),
    **dict.fromkeys([".html", ".htm"], lambda data, url: parse_html(data, url)),
    ".pdf": lambda data, _: parse_pdf(data),
    ".docx": lambda data, _: parse_docx(data),
}
DOCUMENT_SUFFIXES = frozenset(_PARSERS)


def parse_document(name: str, data: bytes, url: str | None = None) -> ParsedDocument:
    """Return the chunks of the file `name`, whose suffix tells the format of `data`.

    Relative links in HTML are resolved against `url`. Raise DocumentError if it has no text.
    """
    path = PurePath(name)
    parser = _PARSERS.get(path.suffix.lower())
    if parser is None:
        supported = ", ".join(sorted(_PARSERS))
        raise DocumentError(f"Its suffix {path.suffix!r} is not one of {supported}.")
    check_document_size(len(data))
    try:
        extracted = parser(data, url)
        chunks = split_into_chunks(extracted.pages)
    except RecursionError as error:
        raise DocumentError("Its elements are nested too deeply.") from error
    if not chunks:
        raise DocumentError("It contains no text, apart from headings and navigation.")
    top_headings = {chunk.headings[0] for chunk in chunks if chunk.headings}
    if len(top_headings) == 1:
        return ParsedDocument(top_headings.pop(), chunks)
    if extracted.title:  # it is the only statement of the subject, so search needs it
        chunks = [replace(chunk, headings=(extracted.title, *chunk.headings)) for chunk in chunks]
    return ParsedDocument(extracted.title or path.stem, chunks)


def check_document_size(byte_count: int) -> None:
    if byte_count > MAX_DOCUMENT_BYTES:
        raise DocumentError(f"It is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB. Split it.")
