"""Importing CSV, TSV and Excel files."""

import gzip
from datetime import datetime

import pytest
from openpyxl import Workbook

pytestmark = pytest.mark.slow

VALID_CSV = 'prompt,response,score\nHi,"Hello, ""you""\nthere",1\nCafé?,42,-0.5\n'
EXPECTED_REPLIES = [("Hi", 'Hello, "you"\nthere', 1), ("Café?", "42", -0.5)]
CSV_VARIANTS = {
    "semicolons": 'prompt;response;score\nHi;"Hello, ""you""\nthere";1,0\nCafé?;42;-0,5\n',
    "tabs": 'prompt\tresponse\tscore\nHi\t"Hello, ""you""\nthere"\t+1\nCafé?\t42\t\u22120.5\n',
    "windows": "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
    "names": VALID_CSV.replace("prompt,response,score", " Question , Bot Reply ,RATING"),
    "title": "[Draft] Feedback; May\nConversations\n,,\n" + VALID_CSV,
    "separator line": "sep=,\n" + VALID_CSV,
    "blank rows": VALID_CSV.replace("1\nCaf", "1\n\n,,\n  \nCaf") + "\n\n",
    "joined": VALID_CSV.replace("1\nCaf", "1\nprompt,response,score\nCaf"),
    "padded": ',prompt,response,score,\n, Hi , "Hello, ""you""\nthere", 1 \n,Café?,42,-0.5,,\n',
    "gzip": gzip.compress(VALID_CSV.encode()),
}


def build_csv(*scores, column="score"):
    return f"prompt;response;{column}\n" + "".join(
        f"q;a{index};{score}\n" for index, score in enumerate(scores)
    )


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_import_csv_variants_give_the_same_records(store, write_file, variant):
    store.run_import(write_file(CSV_VARIANTS[variant]))
    assert store.list_replies() == EXPECTED_REPLIES
    assert "Nothing was new" in store.run_import(write_file(VALID_CSV))


def test_import_workbook_reads_every_sheet_with_a_header(store, write_file, tmp_path):
    workbook = Workbook()
    workbook.active.append(["Notes for the team"])
    workbook.create_sheet("Empty")
    first = workbook.create_sheet("May")
    second = workbook.create_sheet("June")
    for row in (["Ratings"], [], ["Prompt", "Response", "Score", "Date"]):
        first.append(row)
    first.append([*EXPECTED_REPLIES[0], datetime(2026, 5, 2, 9, 30)])
    second["B3"], second["C3"], second["D3"] = "Prompt", "Response", "Score"
    second["B4"], second["C4"], second["D4"] = "Café?", 42, -0.5
    workbook.save(tmp_path / "ratings.xlsx")
    assert 'Sheet "Sheet" was left out' in store.run_import(tmp_path / "ratings.xlsx")
    assert store.list_replies() == EXPECTED_REPLIES
    assert store.export_rows()[0]["created_at"] == "2026-05-02T09:30:00Z"
    second["B6"] = "No answer"
    workbook.save(tmp_path / "ratings.xlsx")
    assert "sheet June, row 6: it has no response" in store.run_failing_import(
        tmp_path / "ratings.xlsx"
    )


def test_import_tsv_allows_unescaped_quotes(store, write_file):
    store.run_import(
        write_file('prompt\tresponse\tlabel\nHi\t"Sure," he said\t1\nInch?\t5" long\t0\n')
    )
    assert store.list_replies() == [("Hi", '"Sure," he said', 1), ("Inch?", '5" long', -1)]


@pytest.mark.parametrize(
    ("column", "cells", "scores"),
    [
        ("score", [0, 1], [-1, 1]),
        ("score", [-1, 0], [-1, 0]),
        ("score", [0.25, 0.75], [-0.5, 0.5]),
        ("rating", [2, 5], [-0.5, 1]),
        ("rating", [0, 10, 5], [-1, 1, 0]),
        ("stars", [1, 2], [-1, -0.5]),
        ("label", [1], [1]),
        ("Rating (1-9)", [3], [-0.5]),
        ("feedback", ["Thumbs Up", "DOWN", "👎🏽", "TRUE"], [1, -1, -1, 1]),
        ("rating", ["4/5", "2 stars", "★★★☆☆", "25%"], [0.5, -0.5, 0, -0.5]),
    ],
)
def test_infer_scale_unambiguous(store, write_file, column, cells, scores):
    store.run_import(write_file(build_csv(*cells, column=column)))
    assert [score for *_, score in store.list_replies()] == scores


@pytest.mark.parametrize("cells", [[1, 1], [0], [1, 2, 3], [2, 9], [0.6, 0.9], [5]])
def test_infer_scale_ambiguous_suggests_the_option(store, write_file, cells):
    file = write_file(build_csv(*cells))
    assert "--scale=" in store.run_failing_import(file)
    assert "0 (worst) to 10 (best)" in store.run_import(file, "--scale=0:10")
    assert [score for *_, score in store.list_replies()] == pytest.approx(
        [cell / 5 - 1 for cell in cells]
    )


def test_import_explicit_scale_may_descend_and_bounds_ratings(store, write_file):
    assert "line 3: the rating 7 is not" in store.run_failing_import(
        write_file(build_csv(1, 7)), "--scale=6:1"
    )
    store.run_import(write_file(build_csv(1, 6)), "--scale=6:1")
    assert [score for *_, score in store.list_replies()] == [1, -1]


def test_import_blank_score_is_an_unrated_reply(store, write_file):
    store.run_import(write_file(build_csv("up", "", "N/A")))
    assert store.list_replies() == [("q", "a0", 1), ("q", "a1"), ("q", "a2")]
    assert len(store.export_rows()) == 3


def test_import_unmapped_rating_column_is_rejected(create_store, write_file):
    file = write_file(build_csv(1, 5, column="Bewertung"))
    store = create_store()
    assert '--column "score=Bewertung"' in store.run_failing_import(file)
    assert 'no column "Note"' in store.run_failing_import(file, "--column", "score=Note")
    assert "ratings 2 2" in store.run_import(file, "--column", "score=Bewertung")
    assert "demonstrations 2 2" in store.run_import(file, "--column", "score=")
    assert "demonstrations 2 2" in create_store().run_import(
        write_file(build_csv(1, 2, column="ID"))
    )


@pytest.mark.parametrize(
    "dates",
    [
        ("2026-02-01", "2026-03-25"),
        ("01/02/2026", "25/03/2026"),
        ("2/1/26 12:00 AM", "3/25/26"),
        ("01.02.2026", "1774396800"),
        ("Feb 1, 2026", "2026-03-25T02:00:00+02:00"),
        ("46054", "1774396800000"),
    ],
)
def test_parse_timestamp_common_formats(store, write_file, dates):
    store.run_import(
        write_file("prompt;reply;thumb;date\n" + "".join(f"q;a;up;{date}\n" for date in dates))
    )
    timestamps = [line["ratings"][0]["created_at"] for line in store.export_rows()]
    assert timestamps == ["2026-02-01T00:00:00Z", "2026-03-25T00:00:00Z"]


def test_import_ambiguous_date_is_rejected(store, write_file):
    file = write_file("prompt,reply,thumb,date\nq,a,up,01/02/2026\n")
    assert "--day-first" in store.run_failing_import(file)
    store.run_import(file, "--month-first")
    assert store.export_rows()[0]["created_at"].startswith("2026-01-02")


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (VALID_CSV + "Why,Well, because,1\n", "data.txt, line 5: it has 4 cells"),
        (VALID_CSV + 'Why,"Because,1\nHow,So,1\n', "line 5: a quotation mark"),
        (VALID_CSV + "Why,Because,great-ish\n", 'line 5: "great-ish" is not a rating'),
        (VALID_CSV + ",Because,1\n", "line 5: it has no prompt"),
        (VALID_CSV + "Average,,0.25\n", "line 5: it has no response"),
        ("prompt,reply,thumb,date\nq,a,up,2099-01-01\n", "in the future"),
        (build_csv(1, 5, column="Rating (1=best, 5=worst)"), "--scale=WORST:BEST"),
        (build_csv(5, 1, "?", column="Wert"), "score=Wert"),
        (build_csv(95, 5, column="Quality Score"), "score=Quality Score"),
        (build_csv("Right", "Off", column="Verdict"), "score=Verdict"),
        (build_csv(1, 5, column="Note"), "score=Note"),
        (build_csv("TRUE", "FALSE", column="rejected"), "--scale=1:0"),
        ("Kysymys,Vastaus\nWer?,Ich\n", "--column prompt="),
        ("prompt,reply,score,rating\nq,a,1,5\n", 'both "score" and "rating"'),
        ("prompt,response,score\n", "no rows"),
        ("", "no rows"),
        (VALID_CSV.encode("cp1252"), "not UTF-8"),
        (gzip.compress(VALID_CSV.encode())[:-9], "gzip file is damaged"),
        (b"PK\x03\x04 and no more", "zip archive or workbook is damaged"),
    ],
)
def test_import_invalid_table_names_the_error(store, write_file, content, expected_text):
    assert expected_text in store.run_failing_import(
        write_file(VALID_CSV, "valid.csv"), write_file(content)
    )


def test_import_skip_bad_rows_reports_them(store, write_file):
    output = store.run_import(write_file(VALID_CSV + "Average,,0.25\n"), "--skip-bad-rows")
    assert "Bad rows left out: 1" in output
    assert "line 5" in output
    assert store.list_replies() == EXPECTED_REPLIES


def test_import_inverted_flag_column(store, write_file):
    store.run_import(
        write_file(build_csv("TRUE", "no", column="spam")), "--column=score=spam", "--scale=1:0"
    )
    assert store.list_replies() == [("q", "a0", -1), ("q", "a1", 1)]


def test_import_combines_up_and_down_counts(store, write_file):
    store.run_import(
        write_file(build_csv("1;0", "0;1", "0;0", "3;1", column="thumbs_up;thumbs_down"))
    )
    assert [scores for _, _, *scores in store.list_replies()] == [[1], [-1], [], [0.5]]


def test_import_correction_without_score_is_negative(store, write_file):
    store.run_import(write_file(build_csv("Canberra", "", column="correction")))
    assert store.list_replies() == [("q", "a0", -1), ("q", "a1")]
    assert store.export_rows()[0]["ratings"][0]["correction"] == "Canberra"
    assert [row["label"] for row in store.export_rows("--format", "trl")] == [
        False
    ]  # not yet reviewed


def test_import_with_another_scale_revises_ratings(store, write_file):
    store.run_import(write_file(build_csv(1, 5)))
    assert "replies 2 0 ratings 2 2" in store.run_import(write_file(build_csv(1, 5)), "--scale=5:1")
    assert store.list_replies() == [("q", "a0", -1, 1), ("q", "a1", 1, -1)]
