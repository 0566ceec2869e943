"""Importing the JSON formats of other tools."""

import gzip
import json

import pytest

pytestmark = pytest.mark.slow

USER_TURN, GOOD_REPLY, BAD_REPLY = (
    {"role": role, "content": text}
    for role, text in (("user", "Hi"), ("assistant", "Hello"), ("assistant", "Go away"))
)
SHAREGPT_USER, SHAREGPT_REPLY = {"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}
PREFERENCES = {
    "labelled": [
        {"messages": [USER_TURN, GOOD_REPLY], "label": True},
        {"messages": [USER_TURN, BAD_REPLY], "label": False},
    ],
    "unpaired": [
        {"prompt": "Hi", "completion": " Hello", "label": True},
        {"prompt": [USER_TURN], "completion": [BAD_REPLY], "label": False},
    ],
    "paired": [{"prompt": "Hi", "chosen": "Hello", "rejected": "Go away"}],
    "paired messages": [{"prompt": [USER_TURN], "chosen": [GOOD_REPLY], "rejected": [BAD_REPLY]}],
    "implicit prompt": [{"chosen": [USER_TURN, GOOD_REPLY], "rejected": [USER_TURN, BAD_REPLY]}],
    "repeated prompt": [
        {
            "prompt": "Hi",
            "messages": [USER_TURN, GOOD_REPLY],
            "chosen": [USER_TURN, GOOD_REPLY],
            "rejected": [USER_TURN, BAD_REPLY],
        }
    ],
    "transcripts": [
        {
            "chosen": "\n\nHuman: Hi\n\nAssistant: Hello",
            "rejected": "\n\nHuman: Hi\n\nAssistant: Go away",
        }
    ],
    "sharegpt": [
        {
            "conversations": [SHAREGPT_USER],
            "chosen": SHAREGPT_REPLY,
            "rejected": SHAREGPT_REPLY | {"value": "Go away"},
        }
    ],
    "openai": [
        {
            "input": {"messages": [USER_TURN]},
            "preferred_output": [GOOD_REPLY],
            "non_preferred_output": [BAD_REPLY],
        }
    ],
}
ROWS = PREFERENCES["labelled"]
LAYOUTS = {
    "list": json.dumps(ROWS, indent=2),
    "one line": "\ufeff" + json.dumps(ROWS),
    "wrapped": json.dumps({"data": ROWS}),
    "one after another": "\r\n\r\n".join(json.dumps(row, indent=1) for row in ROWS),
    "capitals": json.dumps(ROWS)
    .replace('"label": true', '"Label": "TRUE"')
    .replace("user", "User"),
    "gzip": gzip.compress(json.dumps(ROWS).encode()),
}


@pytest.mark.parametrize("content", [*PREFERENCES.values(), *LAYOUTS.values()])
def test_import_rated_formats_give_the_same_ratings(store, write_file, content):
    store.run_import(write_file(content))
    assert store.list_replies() == [("Hi", "Hello", 1), ("Hi", "Go away", -1)]
    assert [len(line["messages"]) for line in store.export_rows()] == [1, 1]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [USER_TURN, GOOD_REPLY | {"weight": 1}]},
        {"messages": [USER_TURN | {"content": [{"type": "text", "text": "Hi"}]}, GOOD_REPLY]},
        {"id": "identity_0", "conversations": [SHAREGPT_USER, SHAREGPT_REPLY]},
        {"prompt": "Hi", "completion": "Hello"},
        {"instruction": "Hi", "input": "", "output": "Hello"},
        {"instruction": "Hi", "context": float("nan"), "response": "Hello"},
        {"prompt": str([USER_TURN]), "completion": json.dumps([GOOD_REPLY])},
    ],
)
def test_import_unrated_dialogue_is_a_demonstration(store, write_file, row):
    store.run_import(write_file([row]))
    assert store.export_rows() == [{"type": "demonstration", "messages": [USER_TURN, GOOD_REPLY]}]


def test_import_counts_and_skips_unusable_rows(store, write_file):
    image_turn = USER_TURN | {"content": [{"type": "image_url", "image_url": {"url": "cat.png"}}]}
    tool = {"role": "tool", "content": "12 degrees"}
    dialogues = (
        [USER_TURN, GOOD_REPLY],
        [USER_TURN, tool, GOOD_REPLY],
        [image_turn, GOOD_REPLY],
        [USER_TURN, GOOD_REPLY | {"weight": 0}],
    )
    image_row = {"messages": [USER_TURN, BAD_REPLY], "images": ["cat.png"]}
    output = store.run_import(
        write_file([*({"messages": messages} for messages in dialogues), image_row])
    )
    for reason in ("use tools: 1", "pictures, sound or files: 2", "no reply to a user: 1"):
        assert reason in output
    assert len(store.export_rows()) == 1


def test_import_is_idempotent(create_store, write_file, database_url):
    store = create_store(RAPPORT_DATABASE_URL=database_url)
    # Two people gave the first reply the same thumb.
    files = (
        write_file([*ROWS, ROWS[0]], "rated.jsonl"),
        write_file([{"messages": [USER_TURN, GOOD_REPLY]}], "plain.jsonl"),
    )
    assert "ratings 3 3 demonstrations 1 1" in store.run_import(*files, "--dry-run")
    assert store.export_rows() == []
    assert "ratings 6 3" in store.run_import(*files, files[0])
    rows_before = store.export_rows()
    assert "replies 3 0 ratings 3 0 demonstrations 1 0" in store.run_import(*files)
    assert store.export_rows() == rows_before
    assert "ratings 4 1" in store.run_import(write_file([ROWS[1], *ROWS, ROWS[0]]))


def test_import_sanitizes_unstorable_text(create_store, write_file, database_url):
    store = create_store(RAPPORT_DATABASE_URL=database_url)
    store.run_import(
        write_file([{"prompt": "a\0", "response": "b\ud800", "thumb": "up", "comment": "\0"}])
    )
    assert store.list_replies() == [("a\ufffd", "b\ufffd", 1)]


def test_import_interrupted_while_storing_changes_nothing(store, write_file, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("app.store.merging.insert_rating_revisions", raise_interrupt)
    store.run_command("import", write_file(ROWS), exit_code=130)
    assert store.export_rows() == []


@pytest.mark.parametrize("indent", [None, 1])
def test_iter_json_rows_spans_chunk_boundaries(store, write_file, monkeypatch, indent):
    monkeypatch.setattr("app.data_io.json_rows._CHUNK_CHARACTERS", 7)
    rows = [
        {"prompt": "é" * index + "?", "response": "a", "label": index % 2 > 0}
        for index in range(40)
    ]
    text = json.dumps([*rows, {"prompt": "last"}], indent=indent)
    line = text.count("\n", 0, text.rindex("{")) + 1
    assert f"line {line}, item 41:" in store.run_failing_import(write_file(text))
    assert "ratings 40 40" in store.run_import(write_file(json.dumps(rows, indent=indent)))


VALID_LINE = json.dumps(ROWS[0]) + "\n"


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (VALID_LINE + '{"messages": [}\n' + VALID_LINE, "data.txt, line 2: this is not valid JSON"),
        (VALID_LINE + '{"messages": []\n' + VALID_LINE, "line 2: this is not valid JSON"),
        (f"```json\n{VALID_LINE}```", "line 1: this is not valid JSON"),
        (f"[{VALID_LINE}", "ends inside its list"),
        (VALID_LINE + "\n7\n", "line 3: it is not an object"),
        (VALID_LINE + '{"text": "Hi"}', "Its keys are: text"),
        (VALID_LINE + '{"messages": ' + "[" * 100_000, "nested too deeply"),
        ([{"messages": [USER_TURN], "label": True}], "line 1: it has no response"),
        ([{"messages": [USER_TURN | {"role": "narrator"}, GOOD_REPLY]}], 'the role "narrator"'),
        ([{"messages": ["Hi", "Hello"]}], "lacks its role"),
        ([{"chosen": "The sky is blue.", "rejected": "It is green."}], "plain text where"),
        ([{"prompt": {"0": "Hi"}, "response": {"0": "Hello"}}], 'orient="records"'),
        ([{"messages": [USER_TURN, GOOD_REPLY | {"rating": -1}]}], "score=messages.rating"),
        ([{"messages": [USER_TURN, GOOD_REPLY], "metadata": {"score": 0}}], "score=metadata.score"),
        ([ROWS[0] | {"user_id": "a\nb"}], "user:"),
    ],
)
def test_import_invalid_json_names_the_error(store, write_file, content, expected_text):
    assert expected_text in store.run_failing_import(write_file(content))


def test_iter_json_rows_rejects_an_oversized_row(store, write_file, monkeypatch):
    monkeypatch.setattr("app.data_io.json_rows.MAX_ROW_CHARACTERS", 1000)
    assert "over 1,000 characters" in store.run_failing_import(
        write_file([{"prompt": "x" * 3_000_000}])
    )


def test_import_skip_bad_rows_skips_a_truncated_line(store, write_file, monkeypatch):
    monkeypatch.setattr("app.data_io.json_rows._CHUNK_CHARACTERS", 7)
    file = write_file(
        VALID_LINE + VALID_LINE[:14] + "\n" + json.dumps(ROWS[1]) + "\n" + VALID_LINE[:30]
    )
    output = store.run_import(file, "--skip-bad-rows")
    assert all(
        expected_text in output for expected_text in ("left out: 2", "line 2: this", "line 4: this")
    )
    assert store.list_replies() == [("Hi", "Hello", 1), ("Hi", "Go away", -1)]


def test_import_undo_removes_the_added_rows(create_store, write_file, database_url):
    store = create_store(RAPPORT_DATABASE_URL=database_url)
    store.run_import(write_file([ROWS[0]]))
    rows_before = store.export_rows()
    files = (
        write_file([ROWS[1]], "rated.jsonl"),
        write_file([{"messages": [USER_TURN, BAD_REPLY]}], "plain.jsonl"),
    )
    store.run_import(*files)
    assert "removed replies 1 1 demonstrations 1 1" in store.run_import(*files, "--undo")
    assert store.export_rows() == rows_before
