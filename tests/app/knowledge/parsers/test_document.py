from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import docx
import pytest
from fpdf import FPDF

from app.knowledge.parsers.chunking import MAX_CHUNK_WORDS
from app.knowledge.parsers.document import MAX_DOCUMENT_BYTES, parse_document
from app.knowledge.parsers.pdf import _unwrap_lines
from app.knowledge.parsers.types import DocumentError

RETURNS = "You need:\n\n- the receipt\n- the box"
PRICES = "| Country | Price |\n| --- | --- |\n| Sweden | 34 |"


def list_chunks(name, data, url=None):
    data = data.encode() if isinstance(data, str) else bytes(data)
    return [(chunk.headings, chunk.text) for chunk in parse_document(name, data, url).chunks]


@pytest.mark.parametrize(
    "question",
    [
        "**Is there parking?**\n",
        "**Is there parking?**",
        "__Is there parking?__  ",
        "<h3>Is there parking?</h3>\n",
        "Is there parking?\n-----\n",
        "## Is there `parking`? {#parking}",
    ],
)
def test_parse_document_takes_question_as_heading(question):
    chunks = list_chunks("faq.md", f"# FAQ\n\n{question}\nSix spaces.\n")
    assert chunks == [(("FAQ", "Is there parking?"), "Six spaces.")]


@pytest.mark.parametrize(
    "text",
    [
        "**Never open the battery.**",
        "**Never open the battery.**\n\nIt may ignite.",
        "**Phone: 555-0142**\n\n**Mail: help@shop.test**\n\nWe answer daily.",
        "**Only $5 a day**\nBook online.",
        "**Closed on Sundays**",
    ],
)
def test_parse_document_keeps_bold_statement_as_text(text):
    chunks = list_chunks("a.md", f"# Shop\n{text}\n# Hire\nAsk us.")
    assert chunks == [(("Shop",), text), (("Hire",), "Ask us.")]


def test_parse_document_keeps_lead_ins_and_line_breaks():
    code = "Run:\n\n```sh\n# stop first\nbikectl stop\n```"
    markdown = f"# Shop\r\n## Returns\n{RETURNS}\n\n### Abroad\nAsk us.\n## Firmware\n{code}\n"
    assert list_chunks("SHOP.MD", f"\ufeff{markdown}") == [
        (("Shop", "Returns"), RETURNS),
        (("Shop", "Returns", "Abroad"), "Ask us."),
        (("Shop", "Firmware"), code),
    ]


def test_parse_document_drops_front_matter_and_table_of_contents():
    markdown = "---\ntitle: 'Hire'\nslug: x\n---\n## Contents\n- [A](#a)\n\n![logo](a.png)\n\n$40."
    assert list_chunks("a.md", markdown) == [(("Hire",), "$40.")]


@pytest.mark.parametrize(
    ("prefix", "line"),
    [
        ("Prices:\n\n| Country | Price |\n| --- | --- |\n", "| Country{} | 5 |"),
        ("Bring these:\n\n", "- item number{}"),
        ("```\n", "command --flag{}"),
        ("", "This is sentence{}."),
    ],
)
def test_parse_document_splits_long_block_and_repeats_its_prefix(prefix, line):
    lines = [line.format(index) for index in range(400)]
    texts = [text for _, text in list_chunks("a.md", prefix + "\n".join(lines))]
    assert len(texts) > 1
    assert all(text.startswith(prefix) for text in texts)
    assert max(len(text.split()) for text in texts) <= MAX_CHUNK_WORDS + len(prefix.split()) + 1
    assert [row for text in texts for row in text.split("\n") if row in lines] == lines


def test_parse_document_html_drops_navigation():
    html = """<title>Shop</title><header>Sale!</header><nav><a href="/">Home</a></nav>
    <h1>Help<a class="headerlink" href="#h">#</a></h1><script>track()</script>
    <h2>Returns</h2><p>You need:</p><ul><li>the receipt<li>the box</ul>
    <h2>Prices</h2><table><tr><td>Country<td>Price<tr><td>Sweden<td>34</table>
    <details><summary>Is there a form?</summary><p>See <a href="form">this</a>.</details>
    <div role="dialog">Accept cookies?</div><footer>Copyright</footer>"""
    assert list_chunks("a.html", html, "http://shop.test/help/") == [
        (("Help", "Returns"), RETURNS),
        (("Help", "Prices"), PRICES),
        (("Help", "Prices", "Is there a form?"), "See [this](http://shop.test/help/form)."),
    ]


def test_parse_document_docx_keeps_structure():
    document = docx.Document()
    document.add_heading("Returns", 1)
    document.add_paragraph("You need:")
    for item in ("the receipt", "the box"):
        document.add_paragraph(item, "List Bullet")
    document.add_heading("Prices", 1)
    cells = [cell for row in document.add_table(2, 2).rows for cell in row.cells]
    for cell, text in zip(cells, ["Country", "Price", "Sweden", "34"], strict=True):
        cell.text = text
    document.save(file := BytesIO())
    assert list_chunks("a.docx", file.getvalue()) == [
        (("Returns",), RETURNS),
        (("Prices",), PRICES),
    ]


class PdfWithFooter(FPDF):
    def footer(self):
        self.set_font("helvetica", size=8)
        self.text(10, 290, f"Bike shop, page {self.page_no()}")


def test_parse_document_pdf_keeps_structure_and_pages():
    sentence = "A returned bicycle is checked by our mechanics, and refunded within ten days. "
    pdf = PdfWithFooter()
    pdf.add_page()
    pdf.write_html(f"<h1>Returns</h1><p>{sentence * 3}</p>")
    pdf.add_page()
    pdf.write_html("<h1>Prices</h1>")
    pdf.set_font("helvetica", size=12)
    with pdf.table([["Country", "Price"], ["Sweden", "34"]]):
        pass
    chunks = parse_document("a.pdf", bytes(pdf.output())).chunks
    assert [(chunk.headings, chunk.text, chunk.page) for chunk in chunks] == [
        (("Returns",), (sentence * 3).strip(), 1),
        (("Prices",), PRICES, 2),
    ]


def test_parse_document_pdf_escapes_text_that_resembles_heading():
    pdf = PdfWithFooter()
    pdf.add_page()
    pdf.write_html("<p># of gears is printed on the frame of each bicycle.</p>")
    assert list_chunks("a.pdf", pdf.output())[0][1].startswith(r"\# of gears")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["Call 555-", "0142 or", "write -", "soon."], "Call 555-0142 or write - soon."),
        (["七天内可以退", "货\uff0c", "运费十元"], "七天内可以退货\uff0c运费十元"),
    ],
)
def test_unwrap_lines_adds_no_space_within_word(lines, expected):
    assert _unwrap_lines(lines) == expected


def create_pdf_without_text(password=None):
    pdf = FPDF()
    pdf.add_page()
    pdf.rect(10, 10, 50, 50)
    if password:
        pdf.set_encryption(password, password)
    return pdf.output()


def create_pdf_without_page_size():
    return bytes(create_pdf_without_text()).replace(b"/MediaBox", b"/Missing_")


def create_corrupt_docx():
    with ZipFile(file := BytesIO(), "w", ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", "<a/>" * 100)
    data = bytearray(file.getvalue())
    data[30 + len("word/document.xml")] = 0xFF  # an invalid type of deflate block
    return data


def create_expanding_docx():
    with ZipFile(file := BytesIO(), "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/document.xml", bytes(101 << 20))
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "create_data", "cause"),
    [
        ("a.pdf", create_pdf_without_text, "scanned"),
        ("a.pdf", lambda: create_pdf_without_text("secret"), "encrypted"),
        ("a.pdf", lambda: b"hello", "not a PDF"),
        ("a.docx", lambda: b"\xd0\xcf\x11\xe0....", "encrypted"),
        ("a.docx", lambda: b"hello", "not a Word document"),
        ("a.pdf", create_pdf_without_page_size, "damaged"),
        ("a.docx", create_corrupt_docx, "damaged"),
        ("a.docx", create_expanding_docx, "expands to 101 MiB"),
        ("a.md", lambda: "café".encode("latin-1"), "Byte 3 is not UTF-8"),
        ("a.md", lambda: b"# Only a heading", "no text"),
        ("a.txt", lambda: bytes(MAX_DOCUMENT_BYTES + 1), "over the limit of 50 MiB"),
        ("a.png", lambda: b"", "'.png' is not one of"),
    ],
)
def test_parse_document_names_cause_of_failure(name, create_data, cause):
    with pytest.raises(DocumentError, match=cause):
        list_chunks(name, create_data())
