from datetime import date, datetime, time, timedelta
from io import BytesIO

import pytest
from openpyxl import Workbook

from app.data_io.number_formats import format_number
from app.knowledge.parsers.types import DocumentError
from app.knowledge.reading import read_document
from app.store.database import Database

ACCOUNTING_FORMAT = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'


@pytest.fixture
def read_answers(tmp_path):
    def read_workbook(workbook):
        file = BytesIO()
        workbook.save(file)
        items = read_document(database, "faq.xlsx", file.getvalue()).items
        return {item.text: item.questions for item in items}

    database = Database(tmp_path / "rapport.db")
    yield read_workbook
    database.close()


def build_workbook(answers):
    """The table starts at B3, so that its positions differ from the worksheet's."""
    workbook = Workbook()
    rows = [("Question", "Answer"), *((f"Q{index}?", text) for index, text in enumerate(answers))]
    for row_number, (question, answer) in enumerate(rows, 3):
        workbook.active[f"B{row_number}"] = question
        workbook.active[f"C{row_number}"] = answer
    return workbook


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (1200.0, "General", "1200"),
        (0.1 + 0.2, "General", "0.3"),
        (7, "@", "7"),
        (0.125, "0%", "13%"),
        (0.075, "0.0%", "7.5%"),
        (2134, "00000", "02134"),
        (-1234.5, '"$"#,##0.00', "-$1,234.50"),
        (-3, "0.00;[Red](0.00)", "(3.00)"),
        (49.5, "#,##0.00\\ [$€-407]", "49.50 €"),
        (0.05, '0.0# "kg; net"', "0.05 kg; net"),
        (49.5, ACCOUNTING_FORMAT, "$49.50"),
        (0, ACCOUNTING_FORMAT, "$-"),
        (6175550123, "(000) 000-0000", "(617) 555-0123"),
    ],
)
def test_format_number_matches_display(value, number_format, expected):
    assert format_number(value, number_format) == expected


def test_read_document_workbook_keeps_number_formats_and_links(read_answers):
    workbook = build_workbook([0.15, 49.5, 2134, 12, "Read them here", "example.com/a"])
    sheet = workbook.active
    for address, number_format in {"C4": "0%", "C5": "$0.00", "C6": "00000"}.items():
        sheet[address].number_format = number_format
    sheet["C8"].hyperlink = "https://example.com/terms"
    sheet["C9"] = sheet["C9"].hyperlink = "https://example.com/a"
    assert list(read_answers(workbook)) == [
        "15%",
        "$49.50",
        "02134",
        "12",
        "Read them here (https://example.com/terms)",
        "https://example.com/a",
    ]


def test_read_document_workbook_keeps_date_formats(read_answers):
    cells = {
        "9:05 PM": (time(21, 5), "h:mm AM/PM"),
        "09:00": (time(9), "hh:mm"),
        "Tuesday, March 3, 2026": (date(2026, 3, 3), "[$-F800]dddd\\,\\ mmmm\\ d\\,\\ yyyy"),
        "04.03.26 7:30": (datetime(2026, 3, 4, 7, 30), "dd.mm.yy h:mm;@"),
        "2026-03-05": (date(2026, 3, 5), "mm-dd-yy"),
        "48:00": (timedelta(days=2), "[h]:mm"),
        "TRUE": (True, "General"),
    }
    workbook = build_workbook([value for value, _ in cells.values()])
    for row_number, (_, number_format) in enumerate(cells.values(), 4):
        workbook.active[f"C{row_number}"].number_format = number_format
    assert list(read_answers(workbook)) == list(cells)


def test_read_document_workbook_repeats_merged_answer(read_answers):
    workbook = build_workbook([0.15, None, None, "No."])
    workbook.active["C4"].number_format = "0%"
    workbook.active.merge_cells("C4:C6")
    assert read_answers(workbook) == {"15%": ["Q0?", "Q1?", "Q2?"], "No.": ["Q3?"]}


def test_read_document_workbook_rejects_unsupported_number_format(read_answers):
    workbook = build_workbook([0.5])
    workbook.active["C4"].number_format = "# ?/?"
    with pytest.raises(DocumentError, match=r"row 4: the number format # \?/\? is not supported"):
        read_answers(workbook)
