"""PDFs as Markdown. A PDF stores only positioned glyphs, so the structure comes from the layout."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from io import BytesIO

import pdfplumber
from pdfminer.pdfdocument import PDFEncryptionError
from pdfplumber.page import Page as PdfPage

from app.knowledge.parsers.types import DocumentError, ExtractedText, Page
from model.text.words import UNSPACED_RANGES

MAX_PAGE_COUNT = 2000

_HEADING_SIZE_RATIO = 1.15  # of the body's font size
_PARAGRAPH_GAP_RATIO = 0.6  # of the font size, between two lines
_MARGIN_FRACTION = 0.1  # of the page's height, where running headers and footers are
_BULLET = re.compile(r"[\u2022\u25e6\u25aa\u25cf\uf0b7\u00b7]\s*")
_LIST_ITEM = re.compile(r"(-|\d{1,2}[.)])\s")
# A line that wraps after a hyphen, or within an unspaced script, does so without a space.
_UNSPACED_CHARACTER = f"[{UNSPACED_RANGES}\u3001-\u303f\uff01-\uff60]"
_UNSPACED_WRAP = re.compile(rf"\w-\n\w|{_UNSPACED_CHARACTER}\n{_UNSPACED_CHARACTER}")
_BLOCK_MARKUP = re.compile(r"^(?=[#<>]|```|~~~)")  # that would make a paragraph something else
_MONOSPACE_FONT = re.compile("mon[ol]|courier|consol|cmtt", re.IGNORECASE)


@dataclass(frozen=True)
class _Line:
    """A line of text, or a whole table if `font_size` is 0. Positions are in points."""

    text: str
    top: float
    bottom: float
    font_size: int = 0
    is_bold: bool = False
    is_code: bool = False
    is_in_margin: bool = False

    @property
    def style(self) -> tuple[int, bool, bool]:
        return self.font_size, self.is_bold, self.is_code


def parse_pdf(data: bytes) -> ExtractedText:
    """Return each page of the PDF `data`, without running headers and footers."""
    try:
        with pdfplumber.open(BytesIO(data)) as pdf:
            if len(pdf.pages) > MAX_PAGE_COUNT:
                raise DocumentError(
                    f"It has {len(pdf.pages)} pages, over the limit of {MAX_PAGE_COUNT}. Split it."
                )
            pages = [_read_lines(page) for page in pdf.pages]
    except DocumentError:
        raise
    except Exception as error:  # pdfplumber also raises built-in errors on a damaged file
        if any(isinstance(cause, PDFEncryptionError) for cause in error.args):
            raise DocumentError("It is encrypted. Save a copy without a password.") from error
        raise DocumentError("It is damaged, or is not a PDF.") from error
    if not any(pages):
        raise DocumentError("It has no text layer, as in a scanned document. Run OCR on it first.")
    pages = _drop_running_lines(pages)
    heading_sizes = _find_heading_sizes(pages)
    return ExtractedText(
        [
            Page("\n\n".join(_format_blocks(lines, heading_sizes)), number)
            for number, lines in enumerate(pages, 1)
        ]
    )


def _read_lines(page: PdfPage) -> list[_Line]:
    """Return the lines and tables of `page`, in the order in which its text is stored."""
    text_area = page
    tables = []
    for table in page.find_tables():
        if len(table.rows) > 1 and len(table.columns) > 1:  # and not a frame around text
            text_area = text_area.outside_bbox(table.bbox, strict=False)
            tables.append(_Line(_format_table(table.extract()), table.bbox[1], table.bbox[3]))
    margin = _MARGIN_FRACTION * page.height
    lines = []
    # With `use_text_flow`, two columns are read in turn, and not across.
    for line in text_area.extract_text_lines(use_text_flow=True, x_tolerance_ratio=0.15):
        fonts = {character["fontname"] for character in line["chars"]}
        sizes = Counter(round(character["size"]) for character in line["chars"])
        lines.append(
            _Line(
                line["text"],
                line["top"],
                line["bottom"],
                font_size=sizes.most_common(1)[0][0],
                is_bold=all("bold" in font.lower() for font in fonts),
                is_code=all(_MONOSPACE_FONT.search(font) for font in fonts),
                is_in_margin=line["bottom"] < margin or line["top"] > page.height - margin,
            )
        )
    for table_line in tables:
        below = (index for index, line in enumerate(lines) if line.top > table_line.top)
        lines.insert(next(below, len(lines)), table_line)
    page.close()  # frees its cached glyphs
    return lines


def _format_table(rows: Sequence[Sequence[str | None]]) -> str:
    cells = [[" ".join((cell or "").replace("|", r"\|").split()) for cell in row] for row in rows]
    cells.insert(1, ["---"] * len(cells[0]))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _drop_running_lines(pages: list[list[_Line]]) -> list[list[_Line]]:
    """Return `pages` without margin lines that recur, apart from numbers, on over half of them."""

    def get_key(line: _Line) -> str | None:
        return re.sub(r"\d+", "0", line.text) if line.is_in_margin else None

    page_counts = Counter(key for lines in pages for key in set(map(get_key, lines)) if key)
    running = {key for key, count in page_counts.items() if count > max(1, len(pages) / 2)}
    return [[line for line in lines if get_key(line) not in running] for lines in pages]


def _find_heading_sizes(pages: list[list[_Line]]) -> list[int]:
    """Return the font sizes that are clearly over the most common one, largest first."""
    character_counts = Counter[int]()
    for line in (line for lines in pages for line in lines if line.font_size):
        character_counts[line.font_size] += len(line.text)
    body_size = max(character_counts, key=character_counts.__getitem__, default=0)
    sizes = (size for size in character_counts if size >= _HEADING_SIZE_RATIO * body_size)
    return sorted(sizes, reverse=True)


def _format_blocks(lines: list[_Line], heading_sizes: list[int]) -> Iterator[str]:
    """Yield the Markdown of each run of `lines` that have one style and no gap between them."""
    blocks: list[list[_Line]] = []
    for previous, line in zip([None, *lines], lines, strict=False):
        max_gap = _PARAGRAPH_GAP_RATIO * line.font_size
        if previous and previous.style == line.style and line.top - previous.bottom < max_gap:
            blocks[-1].append(line)
        else:
            blocks.append([line])
    for block in blocks:
        first_line = block[0]
        texts = [line.text for line in block]
        if first_line.font_size in heading_sizes:
            level = min(heading_sizes.index(first_line.font_size) + 1, 6)
            yield f"{'#' * level} {reduce(_join_lines, texts)}"
        elif first_line.is_code:
            yield "\n".join(["```", *texts, "```"])
        elif first_line.is_bold:
            yield f"**{reduce(_join_lines, texts)}**"
        else:
            yield _unwrap_lines(texts)


def _unwrap_lines(texts: list[str]) -> str:
    """Return `texts` joined into one line, but with each list item on a line of its own."""
    markdown = ""
    for text in texts:
        if bullet := _BULLET.match(text):
            text = f"- {text[bullet.end() :]}"
        markdown = f"{markdown}\n{text}" if _LIST_ITEM.match(text) else _join_lines(markdown, text)
    return _BLOCK_MARKUP.sub(r"\\", markdown.lstrip())


def _join_lines(first: str, second: str) -> str:
    separator = "" if _UNSPACED_WRAP.search(f"{first[-2:]}\n{second[:1]}") else " "
    return f"{first}{separator}{second}"
