"""Cuts a Markdown passage into the excerpts that can be sent as replies."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from markdown_it import MarkdownIt

from model.text.words import UNSPACED_RANGES

MAX_PROSE_WORDS = 58

_PARSER = MarkdownIt("commonmark").enable("table").disable("inline")
_TABLE_HEADER_LINES = 2
_BLOCK_TYPES = {"bullet_list_open", "ordered_list_open", "fence", "code_block"}
# Not after an initial or a title, and not before a lowercase letter or a digit, as in "No. 5".
_SENTENCE_BOUNDARY = re.compile(
    r"""(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|vs)\.)(?<!\bv\.)(?:(?<=[.!?])|(?<=[.!?]["')\]]))\s+"""
    r"(?=[^\sa-z\d])|(?<=[\u3002\uff01\uff1f])"
)
# Two characters of an unspaced script are about as long as a word.
_WORD_PATTERN = re.compile(rf"(?:[{UNSPACED_RANGES}]{{1,2}}|[^\s{UNSPACED_RANGES}]+)\s*")


class Excerpt(NamedTuple):
    text: str
    relevance: float  # of its best sentence, or of the whole block
    table_row: str = ""  # the row without the header, if it is one row of a table


def extract_excerpts(text: str, score_text: Callable[[str], float]) -> list[Excerpt]:
    """Return excerpts that cover `text`: prose windows, whole lists and code blocks, table rows."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    excerpts: list[Excerpt] = []
    paragraphs: list[str] = []
    for token in _PARSER.parse("\n".join(lines)):
        if token.level > 0 or token.map is None:
            continue
        block_lines = lines[token.map[0] : token.map[1]]
        block = "\n".join(block_lines).rstrip()
        if token.type == "table_open":
            excerpts += _extract_table_rows(block_lines, score_text)
        elif token.type in _BLOCK_TYPES:
            if paragraphs and count_words(paragraphs[-1]) <= MAX_PROSE_WORDS:
                block = f"{paragraphs.pop()}\n\n{block}"
            elif paragraphs:
                block = f"{split_sentences(paragraphs[-1])[-1].strip()}\n\n{block}"
            excerpts.append(Excerpt(block, score_text(block)))
        else:
            if token.type not in ("heading_open", "hr"):
                paragraphs.append(block)
            continue
        excerpts += _extract_windows(paragraphs, score_text)
        paragraphs = []
    return excerpts + list(_extract_windows(paragraphs, score_text))


def count_words(text: str) -> int:
    return len(_WORD_PATTERN.findall(text))


def _extract_table_rows(lines: list[str], score_text: Callable[[str], float]) -> list[Excerpt]:
    """If the query distinguishes no row, it is about the whole table."""
    header = "\n".join(lines[:_TABLE_HEADER_LINES])
    rows = [
        Excerpt(f"{header}\n{row}", score_text(f"{header}\n{row}"), row)
        for row in lines[_TABLE_HEADER_LINES:]
    ]
    relevances = {row.relevance for row in rows}
    if len(relevances) <= 1:
        table = "\n".join(lines)
        return [Excerpt(table, score_text(table))]
    return [row for row in rows if row.relevance == max(relevances)]


def split_sentences(paragraph: str) -> list[str]:
    """Return parts that join to `paragraph`. A sentence over `MAX_PROSE_WORDS` is cut."""
    ends = [match.end() for match in _SENTENCE_BOUNDARY.finditer(paragraph)]
    parts = []
    for start, end in zip([0, *ends], [*ends, len(paragraph)], strict=True):
        words = _WORD_PATTERN.findall(paragraph[start:end])
        step = MAX_PROSE_WORDS if len(words) <= MAX_PROSE_WORDS else MAX_PROSE_WORDS // 3
        parts += ["".join(words[i : i + step]) for i in range(0, len(words), step)]
    return parts


def _extract_windows(
    paragraphs: list[str], score_text: Callable[[str], float]
) -> Iterator[Excerpt]:
    """Grow a window around each sentence that no better sentence's window has covered."""
    sentences = [part for text in paragraphs for part in split_sentences(f"{text}\n\n")]
    scores = [score_text(sentence) for sentence in sentences]
    lengths = [count_words(sentence) for sentence in sentences]
    covered: set[int] = set()
    for center in sorted(range(len(sentences)), key=lambda i: -scores[i]):
        if center in covered:
            continue
        start, end = center, center + 1
        while neighbors := [
            i
            for i in (end, start - 1)
            if 0 <= i < len(sentences) and sum(lengths[start:end]) + lengths[i] <= MAX_PROSE_WORDS
        ]:
            neighbor = max(neighbors, key=lambda i: (i not in covered, scores[i]))
            start, end = min(start, neighbor), max(end, neighbor + 1)
        covered.update(range(start, end))
        yield Excerpt("".join(sentences[start:end]).strip(), scores[center])
