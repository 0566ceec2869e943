"""What every parser returns or raises."""

from dataclasses import dataclass


class DocumentError(Exception):
    """A document can't be added. The message names the cause, but not the document."""


@dataclass(frozen=True)
class Page:
    """Markdown that a parser extracted. `number` starts at 1, and is None outside a PDF."""

    markdown: str
    number: int | None = None


@dataclass(frozen=True)
class ExtractedText:
    pages: list[Page]
    title: str | None = None


@dataclass(frozen=True)
class Chunk:
    headings: tuple[str, ...]  # the heading path, outermost first
    text: str  # Markdown
    page: int | None = None


@dataclass(frozen=True)
class ParsedDocument:
    title: str
    chunks: list[Chunk]
