"""Importing the exports of chat products, Parquet files and archives."""

import gzip
import json
import re
from datetime import UTC, datetime
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import pyarrow
import pyarrow.parquet
import pytest
from openpyxl import Workbook

from app.data_io.errors import DataIOError
from app.data_io.importer import ImportSummary
from tests.support.export_files import (
    EXPORT_NAMES,
    Exchange,
    build_chatgpt_row,
    build_claude_row,
    build_langfuse_row,
    build_librechat_row,
    build_open_webui_row,
    write_export,
)

GOOD = Exchange("Café?", 'Yes, "upstairs".\nIt opens at nine.', 1)
BAD = Exchange("Parking?", "I like turtles.", -1)
UNRATED = GOOD._replace(thumb=None)
CSV_TEXT = "prompt,response\nHi,Hello\n"


def build_zip(content_by_name):
    with ZipFile(file := BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, content in content_by_name.items():
            archive.writestr(name, content)
    return file.getvalue()


def build_parquet(columns, **options):
    pyarrow.parquet.write_table(pyarrow.table(columns), file := BytesIO(), **options)
    return file.getvalue()


def list_texts(record):
    return [turn["content"] for turn in record.messages]


@pytest.mark.parametrize("name", [name for name in EXPORT_NAMES if name != "claude.json"])
def test_read_file_rated_exports_give_the_same_records(read_records, write_file, tmp_path, name):
    rows = [
        {"prompt": prompt, "response": reply, "score": thumb, "date": "2026-03-03 09:12:44"}
        for prompt, reply, thumb in (GOOD, BAD)
    ]
    expected = [record.model_dump(exclude={"id"}) for record in read_records(write_file(rows))]
    records = read_records(write_export(tmp_path / name, [GOOD, BAD]))
    assert [record.model_dump(exclude={"id"}) for record in records] == expected


@pytest.mark.parametrize("name", EXPORT_NAMES)
def test_read_file_unrated_exports_give_demonstrations(read_records, tmp_path, name):
    (record,) = read_records(write_export(tmp_path / name, [UNRATED]))
    assert record.model_dump()["type"] == "demonstration"
    assert record.messages == [
        {"role": "user", "content": GOOD.prompt},
        {"role": "assistant", "content": GOOD.reply},
    ]


@pytest.mark.parametrize("name", ["chatgpt.zip", "librechat.jsonl", "open-webui.json"])
def test_parse_chat_unrated_among_rated_is_no_demonstration(read_records, tmp_path, name):
    records = read_records(write_export(tmp_path / name, [UNRATED, BAD]))
    assert [(record.type, len(record.ratings)) for record in records] == [
        ("reply", 0),
        ("reply", 1),
    ]


def test_chatgpt_reader_follows_the_displayed_branch(read_records, write_file):
    row = build_chatgpt_row("1", UNRATED)
    nodes = row["mapping"]
    thoughts = {"author": {"role": "assistant"}, "content": {"content_type": "thoughts"}}
    nodes["thoughts"] = {"parent": "prompt", "message": thoughts}
    nodes["reply"]["parent"] = "thoughts"
    nodes["regenerated"] = build_chatgpt_row("1", BAD)["mapping"]["reply"]
    searched = build_chatgpt_row("2", UNRATED)
    searched["mapping"]["system"]["message"]["author"]["role"] = "tool"
    stopped = build_chatgpt_row("3", UNRATED)
    stopped["mapping"]["reply"]["message"]["status"] = "in_progress"
    (record,) = read_records(write_file([row, searched, stopped]), summary := ImportSummary())
    assert list_texts(record) == [GOOD.prompt, GOOD.reply]
    assert summary.unusable_counts == {"use tools": 1, "have no reply to a user": 1}


def test_chatgpt_reader_skips_a_chat_whose_thumb_names_no_message(read_records, write_file):
    feedback = [{"id": "other", "conversation_id": "1", "rating": "thumbs_down"}]
    write_file(json.dumps(feedback), "message_feedback.json")
    assert read_records(write_file([build_chatgpt_row("1", BAD)])) == []


def test_claude_reader_drops_reasoning_and_abandoned_branches(read_records, write_file):
    row = build_claude_row("1", BAD)
    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Outside."}]
    retry = {"uuid": "retry", "parent_message_uuid": "1-human", "sender": "assistant"}
    row["chat_messages"].append(retry | {"text": "Hm. Outside.", "content": blocks})
    (record,) = read_records(write_file([row]))
    assert list_texts(record) == [BAD.prompt, "Outside."]


def test_librechat_reader_reads_every_rated_branch_of_a_tree(read_records, write_file):
    prompt, bad_reply = build_librechat_row("1", BAD)["messages"]
    bad_reply["feedback"] |= {"tag": {"key": "not_matched"}, "text": "Off topic"}
    good_reply = build_librechat_row("1", GOOD)["messages"][1] | {"messageId": "retry"}
    row = {"messagesTree": [prompt | {"children": [bad_reply, good_reply]}]}
    records = read_records(write_file([row]))
    assert [(list_texts(record), record.ratings[0].score) for record in records] == [
        ([BAD.prompt], -1),
        ([BAD.prompt], 1),
    ]
    assert records[0].ratings[0].comment == "not matched: Off topic"


def test_open_webui_reader_shares_ids_with_the_feedback_export(read_records, write_file):
    row = build_open_webui_row("c1", BAD) | {"user_id": "u1"}
    feedback = {
        "user_id": "u1",
        "type": "rating",
        "data": {"rating": -1},
        "meta": {"chat_id": "c1", "message_id": "reply"},
        "snapshot": {"chat": row},
        "updated_at": row["updated_at"],
    }
    from_chat, from_feedback = read_records(write_file([row, feedback]))
    assert from_chat == from_feedback


@pytest.mark.parametrize(
    ("request_body", "response_body"),
    [
        ({"args": [], "kwargs": {"question": "Hi"}}, {"answer": "Hello", "sources": []}),
        ({"args": ["Hi"], "kwargs": {}}, "Hello"),
        ("Hi", {"choices": [{"message": {"role": "assistant", "content": "Hello"}}]}),
        (
            {"messages": [{"type": "human", "content": "Hi"}]},
            {"messages": [{"type": "human", "content": "Hi"}, {"type": "ai", "content": "Hello"}]},
        ),
    ],
)
def test_langfuse_reader_unwraps_payloads(read_records, write_file, request_body, response_body):
    row = build_langfuse_row("1", UNRATED)
    rows = [
        row | {"input": json.dumps(request_body), "output": json.dumps(response_body)},
        row | {"input": {"document_id": 7}},
        row | {"output": None},
    ]
    (record,) = read_records(write_file(rows))
    assert list_texts(record) == ["Hi", "Hello"]


def test_langfuse_reader_score_of_another_name_must_be_assigned(read_records, write_file):
    rows = [
        build_langfuse_row("1", UNRATED) | {"accuracy": values} for values in ([0], [1, 0], [1])
    ]
    with pytest.raises(DataIOError, match="score=accuracy"):
        read_records(write_file(rows))
    records = read_records(write_file(rows), columns={"score": "accuracy"})
    assert [record.ratings[0].score for record in records] == [-1, 0, 1]


def test_iter_parquet_rows_reads_nanoseconds_and_bytes(read_records, write_file):
    timestamps = pyarrow.array([1_772_529_164_000_000_123], pyarrow.timestamp("ns"))
    columns = {"prompt": [b"Hi"], "response": ["Hello"], "label": [True], "date": timestamps}
    (record,) = read_records(write_file(build_parquet(columns)))
    assert list_texts(record) == ["Hi"]
    assert record.created_at == datetime(2026, 3, 3, 9, 12, 44, tzinfo=UTC)


def test_iter_parquet_rows_reads_class_labels_by_name(read_records, write_file):
    features = {"label": {"_type": "ClassLabel", "names": ["good", "bad"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    columns = {"prompt": ["Hi"] * 3, "response": ["a", "b", "c"], "label": [0, 1, -1]}
    records = read_records(write_file(build_parquet(pyarrow.table(columns, metadata=metadata))))
    assert [[rating.score for rating in record.ratings] for record in records] == [[1], [-1], []]


def build_labelled_parquet(column, names):
    features = {column: {"_type": "ClassLabel", "names": names}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    columns = {"prompt": ["Hi"] * 2, "response": ["a", "b"], column: [0, 1]}
    return build_parquet(pyarrow.table(columns, metadata=metadata))


def test_iter_parquet_rows_unknown_class_labels_are_no_demonstrations(read_records, write_file):
    with pytest.raises(DataIOError, match="safety"):
        read_records(write_file(build_labelled_parquet("safety", ["safe", "unsafe"])))


def test_iter_parquet_rows_reads_unnamed_class_labels_by_index(read_records, write_file):
    records = read_records(write_file(build_labelled_parquet("label", ["LABEL_0", "LABEL_1"])))
    assert [record.ratings[0].score for record in records] == [-1, 1]


def test_iter_parquet_rows_counts_a_dictionary_once(read_records, write_file, monkeypatch):
    monkeypatch.setattr("app.data_io.parquet.get_expansion_limit", lambda _: 300_000)
    texts = pyarrow.array([f"{index:040}" for index in range(2560)]).dictionary_encode()
    table = pyarrow.table({"prompt": texts, "response": texts})
    assert len(read_records(write_file(build_parquet(table)))) == len(texts)


def test_langfuse_reader_finds_a_score_after_many_unscored_rows(read_records, write_file):
    rows = [build_langfuse_row("1", UNRATED) | {"accuracy": None}] * 1001
    with pytest.raises(DataIOError, match="score=accuracy"):
        read_records(write_file([*rows, rows[0] | {"accuracy": [0]}]))


def test_parse_row_nested_label_is_no_demonstration(read_records, write_file):
    row = {"prompt": "Hi", "response": "Go away"}
    with pytest.raises(DataIOError, match=r"score=extra_info\.kto_labels"):
        read_records(write_file([row | {"extra_info": '{"kto_labels": false}'}]))
    (record,) = read_records(write_file([row | {"metadata": {"label": "billing"}}]))
    assert record.type == "demonstration"


def test_anythingllm_reader_skips_a_stopped_reply(read_records, tmp_path):
    path = write_export(tmp_path / "anythingllm.csv", [BAD._replace(reply=""), GOOD])
    assert [record.text for record in read_records(path)] == [GOOD.reply]


def build_formula_workbook(formula):
    """openpyxl stores no formula's result, so this inserts one."""
    workbook = Workbook()
    for row in (("prompt", "response"), ("Terms?", formula)):
        workbook.active.append(row)
    workbook.save(file := BytesIO())
    with ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    sheet = members["xl/worksheets/sheet1.xml"].replace(b'<c r="B2">', b'<c r="B2" t="str">')
    sheet = re.sub(rb"<v ?/>|<v></v>", b"<v>Here</v>", sheet)
    return build_zip(members | {"xl/worksheets/sheet1.xml": sheet})


def test_worksheet_reads_the_address_of_a_link_formula(read_records, write_file):
    workbook = build_formula_workbook('=HYPERLINK("https://shop.example/terms","Here")')
    (record,) = read_records(write_file(workbook))
    assert list_texts(record) == ["Terms?", "Here (https://shop.example/terms)"]
    with pytest.raises(DataIOError, match="row 2: the address of a HYPERLINK formula is computed"):
        read_records(write_file(build_formula_workbook('=HYPERLINK("https://"&C2,"Here")')))


def test_worksheet_rejects_a_number_whose_format_is_unknown(read_records, write_file):
    def build_ods(last_cell):
        *cells, prompt = (
            f'<table:table-cell office:value-type="string"><text:p>{text}</text:p>'
            "</table:table-cell>"
            for text in ("prompt", "response", "Discount?")
        )
        rows = "".join(
            f"<table:table-row>{row}</table:table-row>"
            for row in ("".join(cells), prompt + last_cell(prompt))
        )
        members = {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": f'<table:table table:name="FAQ">{rows}</table:table>',
        }
        return write_file(build_zip(members))

    assert len(read_records(build_ods(lambda text_cell: text_cell))) == 1
    number_cell = '<table:table-cell office:value-type="percentage" office:value="0.15"/>'
    with pytest.raises(DataIOError, match=r"row 2: .* Save as xlsx"):
        read_records(build_ods(lambda _: number_cell))


def test_unpack_file_reads_each_data_file(read_records, write_file, tmp_path):
    members = {
        "../../escaped.csv": CSV_TEXT,
        "data/b.parquet": build_parquet({"prompt": ["Bye"], "response": ["Goodbye"]}),
        "__MACOSX/._a.csv": b"\0\5",
        "README.md": "Notes",
    }
    records = read_records(write_file(build_zip(members)))
    assert list(map(list_texts, records)) == [["Hi", "Hello"], ["Bye", "Goodbye"]]


def build_padded_workbook(padding):
    workbook = Workbook()
    workbook.save(file := BytesIO())
    with ZipFile(file, "a", ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", padding)
    return file.getvalue()


@pytest.mark.parametrize(
    "compress",
    [
        gzip.compress,
        build_padded_workbook,
        lambda data: build_zip({"a.csv": data}),
        lambda data: build_zip({"a.csv.gz": gzip.compress(data)}),
        lambda data: build_parquet({"a": [data]}, compression="zstd", write_statistics=False),
        lambda data: build_parquet(  # the file holds the repeated value once
            {"prompt": ["Hi"] * 4096, "response": [b"a" + data[:1024]] * 4096}
        ),
    ],
)
def test_unpack_file_rejects_excessive_expansion(read_records, write_file, monkeypatch, compress):
    monkeypatch.setattr("app.data_io.expansion.MIN_EXPANSION_LIMIT_BYTES", 1 << 20)
    with pytest.raises(DataIOError, match=r"expands to over \d MiB. The limit is 200 times"):
        read_records(write_file(compress(b" " * (4 << 20))))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PAR1\x15\x04\xff truncated", "Parquet file is damaged"),
        (build_zip({"a.csv": CSV_TEXT})[:-30], "zip archive or workbook is damaged"),
        (build_zip({"photo.png": "x"}), "holds no CSV"),
        (build_zip({"a.csv": CSV_TEXT + "Why,\n"}), "a.csv, line 3: it has no response"),
        (build_zip({"[Content_Types].xml": "", "word/document.xml": ""}), "Office document"),
        (b"%PDF-1.7\n\xe2\xe3", "PDF document"),
        (b"SQLite format 3\0\xff", "SQLite database"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (gzip.compress(b"a.csv".ljust(257, b"\0") + b"ustar\0"), "tar archive"),
        (b"\x89PNG\r\n\x1a\n\0\0", "binary file"),
        (CSV_TEXT.encode("utf-16"), "UTF-16"),
        ('{"prompt": "é"}'.encode("cp1252"), "Save it as UTF-8"),
        ("sender,text,isCreatedByUser\nUser,Hi,true\n", "LibreChat's CSV"),
        ([{"mapping": {"a": {"message": 7}}, "title": ""}], "mapping.a.message"),
        ("prompt,reply,score\nq,a,1\nq,b,minus one\n", 'line 3: "minus one" is not a rating'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_file_names_the_cause(read_records, write_file, content, cause):
    with pytest.raises(DataIOError, match=cause):
        read_records(write_file(content))


@pytest.mark.slow
def test_import_without_usable_rows_fails(store, write_file):
    rows = [{"prompt": "Hi", "response": "Hello", "images": ["cat.png"]}]
    assert "pictures, sound or files: 1" in store.run_failing_import(write_file(rows))
