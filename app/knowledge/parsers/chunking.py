"""Splits Markdown into chunks along its structure."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from app.knowledge.parsers.html import convert_html
from app.knowledge.parsers.types import Chunk, Page
from model.policies.selector.excerpts import MAX_PROSE_WORDS, count_words, split_sentences

MAX_CHUNK_WORDS = 300

_PARSER = MarkdownIt("commonmark").enable("table")
_TABLE_HEADER_LINES = 2
_MAX_BOLD_HEADING_WORDS = 30
_BOLD_HEADING_LEVEL = 7  # below every real heading
_BOLD_FIRST_LINE = re.compile(r"(\*\*|__)((?:(?!\1).)+)\1[ \t]*:?[ \t\\]*(?:\n|$)")
# A sentence, such as a warning, or a value, as in "Phone: 555-0142" and "Only $5".
_STATEMENT = re.compile(r"(?:[.!\u3002\uff01]|(?:[:\uff1a].*[\d@]|[$€£¥])[^?\uff1f]*)$")
_HEADING_ANCHOR = re.compile(r"\s*\{#[\w-]+\}$")
_LISTS = ("bullet_list", "ordered_list")


@dataclass(frozen=True)
class _Heading:
    level: int
    text: str


@dataclass(frozen=True)
class _Block:
    """A paragraph, list, table or code block. Too long a block is split between its `parts`."""

    parts: Sequence[str]
    separator: str = "\n"
    prefix: str = ""  # repeated in each chunk: a table's header, or an opening fence
    suffix: str = ""
    is_paragraph: bool = False

    def join_parts(self, parts: Sequence[str]) -> str:
        return f"{self.prefix}{self.separator.join(parts)}{self.suffix}".rstrip()


def split_into_chunks(pages: Iterable[Page]) -> list[Chunk]:
    """Return the chunks of `pages`. A section can continue on the next page, but a chunk can't."""
    chunks: list[Chunk] = []
    heading_stack: list[_Heading] = []
    for page in pages:
        section: list[_Block] = []
        for element in [*_parse_elements(page.markdown), None]:
            if isinstance(element, _Block):
                section.append(element)
                continue
            headings = tuple(heading.text for heading in heading_stack)
            chunks += [Chunk(headings, text, page.number) for text in _split_section(section)]
            section = []
            if element:
                parents = [heading for heading in heading_stack if heading.level < element.level]
                heading_stack = [*parents, element]
    return chunks


def _split_section(blocks: Sequence[_Block]) -> Iterator[str]:
    """Yield each chunk's text. Short paragraphs are joined, and lead in to the block after them."""
    pending_text = ""
    for block in blocks:
        texts = [block.join_parts(parts) for parts in _group_parts(block.parts)]
        if block.is_paragraph:
            for text in texts:
                if pending_text and count_words(f"{pending_text} {text}") > MAX_PROSE_WORDS:
                    yield pending_text
                    pending_text = ""
                pending_text = f"{pending_text}\n\n{text}".lstrip()
            continue
        lead_in = pending_text
        if count_words(lead_in) > MAX_PROSE_WORDS:
            yield lead_in
            lead_in = split_sentences(lead_in)[-1]
        yield from (f"{lead_in}\n\n{text}".lstrip("\n") for text in texts)
        pending_text = ""
    if pending_text:
        yield pending_text


def _group_parts(parts: Iterable[str]) -> Iterator[list[str]]:
    """Yield runs of `parts` that have at most MAX_CHUNK_WORDS words, or a single longer part."""
    group: list[str] = []
    group_word_count = 0
    for part in parts:
        word_count = count_words(part)
        if group and group_word_count + word_count > MAX_CHUNK_WORDS:
            yield group
            group = []
            group_word_count = 0
        group.append(part)
        group_word_count += word_count
    if group:
        yield group


def _parse_elements(markdown: str, *, converts_html: bool = True) -> Iterator[_Heading | _Block]:
    lines = re.split(r"\r\n?|\n", markdown)

    def get_lines(node: SyntaxTreeNode) -> list[str]:
        return lines[slice(*node.map)] if node.map else []

    for node in _drop_tables_of_contents(SyntaxTreeNode(_PARSER.parse(markdown)).children):
        source = "\n".join(get_lines(node)).rstrip()
        if node.type == "heading":
            if text := _HEADING_ANCHOR.sub("", _get_plain_text(node)):
                yield _Heading(int(node.tag[1]), text)
        elif node.type == "html_block" and converts_html:
            yield from _parse_elements(convert_html(source), converts_html=False)
        elif node.type == "table":
            header = "\n".join(get_lines(node)[:_TABLE_HEADER_LINES])
            yield _Block(get_lines(node)[_TABLE_HEADER_LINES:], prefix=f"{header}\n")
        elif node.type == "fence":
            opening = f"{node.markup}{node.info}\n"
            yield _Block(node.content.splitlines(), prefix=opening, suffix=f"\n{node.markup}")
        elif node.type == "code_block":
            yield _Block(get_lines(node))
        elif node.type in _LISTS:
            yield _Block(["\n".join(get_lines(item)) for item in node.children])
        elif _get_plain_text(node) or node.type == "html_block":
            is_last = node.next_sibling is None or node.next_sibling.type == "heading"
            yield from _parse_paragraph(source, is_last_in_section=is_last)


def _parse_paragraph(source: str, *, is_last_in_section: bool) -> Iterator[_Heading | _Block]:
    """A first line that is all bold is a heading, as the questions of many FAQ pages are."""
    bold_line = _BOLD_FIRST_LINE.match(source)
    if bold_line and _is_heading(bold_line[2], bold_line[0] != source or not is_last_in_section):
        yield _Heading(_BOLD_HEADING_LEVEL, bold_line[2].rstrip(": "))
        source = source[bold_line.end() :]
    if source.strip():
        yield _Block(split_sentences(source), separator="", is_paragraph=True)


def _is_heading(bold_text: str, has_body: bool) -> bool:
    """A heading is never sent as a reply, so a bold line that states something must stay text."""
    if _STATEMENT.search(bold_text) or count_words(bold_text) > _MAX_BOLD_HEADING_WORDS:
        return False
    return has_body or bold_text.endswith(("?", "\uff1f", ":"))  # a page may end after it


def _get_plain_text(node: SyntaxTreeNode) -> str:
    """Return the text under `node` without markup. An image has none."""
    if node.type in ("text", "code_inline", "fence", "code_block"):
        return node.content
    if node.type == "softbreak":
        return " "
    return "" if node.type == "image" else "".join(map(_get_plain_text, node.children))


def _drop_tables_of_contents(nodes: Sequence[SyntaxTreeNode]) -> list[SyntaxTreeNode]:
    """Return `nodes` without tables of contents and their subheadings."""
    content_nodes: list[SyntaxTreeNode] = []
    for node in nodes:
        if node.type not in _LISTS or not _is_table_of_contents(node):
            content_nodes.append(node)
        elif (
            content_nodes and content_nodes[-1].type == "heading" and content_nodes[-1].tag != "h1"
        ):
            content_nodes.pop()
    return content_nodes


def _is_table_of_contents(list_node: SyntaxTreeNode) -> bool:
    """Return whether all the text of `list_node` is in links within the same document."""
    link_texts = [
        _get_plain_text(node)
        for node in list_node.walk()
        if node.type == "link" and str(node.attrs["href"]).startswith("#")
    ]
    return "".join(link_texts) == _get_plain_text(list_node)
