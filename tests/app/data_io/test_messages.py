"""Masks, reasoning blocks and JSON cells, in every dialogue format."""

import csv
import json
from io import StringIO

import pytest

from app.data_io.errors import DataIOError
from app.data_io.reasoning import strip_reasoning
from app.data_io.timestamps import parse_timestamp
from app.store.demonstrations import get_trainable_turn_indices

USER_TURN = {"role": "user", "content": "Hi"}
REPLY = {"role": "assistant", "content": "Hello"}
THINKING_TEXT = "<think>\nHm.\n</think>\n\nHello"


def build_csv(*rows):
    csv.writer(text := StringIO()).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("fields", "target_indices"),
    [
        *(({flag: False}, [3]) for flag in ("loss", "train", "training", "Trainable", "label")),
        ({"train": "no"}, [3]),
        ({"train_detail": [{"begin_offset": 0, "end_offset": 2, "train": False}]}, [3]),
        *(({flag: 0}, [3]) for flag in ("weight", "loss_weight", "loss_mask", "step_loss_mask")),
        ({"loss": "False"}, [3]),
        ({"masked": True}, [3]),
        ({"content": [{"type": "text", "text": "Hello", "train": False}]}, [3]),
        ({"feedback": {"rating": "thumbsDown"}}, [3]),
        ({"rating": 1}, [3]),
        ({"rating": "up"}, [1, 3]),
        ({"loss_weight": 0.5, "train": True, "loss": None, "mask": False}, [1, 3]),
    ],
)
def test_parse_turns_honors_masks(read_records, write_file, fields, target_indices):
    messages = [USER_TURN, REPLY | fields, USER_TURN, REPLY]
    for content in [{"messages": messages}], build_csv(["messages"], [json.dumps(messages)]):
        (record,) = read_records(write_file(content))
        assert get_trainable_turn_indices(record.messages) == target_indices


def test_parse_row_masked_final_reply_is_not_learned(read_records, write_file):
    messages = [USER_TURN, REPLY | {"loss": False}]
    rows = [{"messages": messages, "label": label} for label in (True, False)]
    assert [record.learn for record in read_records(write_file(rows))] == [False, True]


def test_parse_row_skips_a_reply_to_a_blank_message(read_records, write_file):
    assert read_records(write_file([{"messages": [USER_TURN | {"content": None}, REPLY]}])) == []


def test_parse_row_skips_a_masked_row(read_records, write_file):
    (record,) = read_records(write_file("prompt,response,train\nHi,Wrong,FALSE\nHi,Hello,TRUE\n"))
    assert record.messages == [USER_TURN, REPLY]


@pytest.mark.parametrize(
    "text",
    [
        THINKING_TEXT,
        "<THINKING>Hm.</THINKING><reasoning>So.</reasoning> Hello",
        "Hm.\n</think>\n\nHello",
        "Hm.</think>Hello",
        "Hm. </think>  Hello",
        "<|channel>thought\nHm.<channel|>Hello",
        "<|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>Hello<|END_RESPONSE|>",
        "<think>Hm.</think>\n<answer>Hello</answer>",
        "<|begin_of_thought|>Hm.<|end_of_thought|><|begin_of_solution|>Hello<|end_of_solution|>",
        "<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>Hello<|return|>",
        "[THINK]Hm.[/THINK]Hello",
        '<details type="reasoning" done="true">Hm.</details>\nHello',
        ":::thinking\nHm.\n:::\nHello",
    ],
)
def test_strip_reasoning_leaves_the_reply(text):
    assert strip_reasoning(text) == "Hello"


@pytest.mark.parametrize(
    "text", ["It ends at `</think>`.", "Put </think> last.", "Write:\n<think>\n</think>\nfirst."]
)
def test_strip_reasoning_keeps_a_reply_about_the_tags(text):
    assert strip_reasoning(text) == text


@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "Hi", "output": THINKING_TEXT},
        {"conversation": f"Human: Hi\n\nAssistant: {THINKING_TEXT}"},
        {
            "conversations": [
                {"from": "human", "value": "Hi"},
                {"from": "gpt", "value": THINKING_TEXT},
            ]
        },
        {"messages": [USER_TURN, REPLY | {"reasoning_content": "Hm."}]},
        {
            "messages": [
                USER_TURN,
                REPLY | {"content": [{"type": "reasoning", "value": "Hm."}, "Hello"]},
            ]
        },
    ],
)
def test_parse_row_drops_reasoning(read_records, write_file, row):
    truncated_row = {"prompt": "Hi", "response": "<think>Hm, let me"}
    (record,) = read_records(write_file([row, truncated_row]))
    assert record.messages == [USER_TURN, REPLY]


def test_parse_row_reads_llama_factory_preference_pairs(read_records, write_file):
    row = {
        f"{name}_messages": [USER_TURN, REPLY | {"content": [{"type": "text", "value": name}]}]
        for name in ("chosen", "rejected")
    }
    records = read_records(write_file([row]))
    scores = {record.text: record.ratings[0].score for record in records}
    assert scores == {"chosen": 1, "rejected": -1}


@pytest.mark.parametrize(
    "cells",
    [
        ({"messages": [USER_TURN]}, REPLY),
        ("Hi", "Hello"),
        ({"question": "Hi"}, {"answer": "Hello", "score": 0.2}),
    ],
)
def test_parse_row_decodes_json_cells(read_records, write_file, cells):
    (record,) = read_records(write_file(build_csv(["input", "output"], map(json.dumps, cells))))
    assert record.messages == [USER_TURN, REPLY]


@pytest.mark.parametrize(
    "answer", ['"Ride on"', '{"result": "ok"}', "[1, 2]", json.dumps({"messages": [USER_TURN]})]
)
def test_parse_row_keeps_an_answer_that_is_json(read_records, write_file, answer):
    (record,) = read_records(write_file(build_csv(["question", "answer"], ["Show it", answer])))
    assert record.messages[-1]["content"] == answer


def test_parse_row_rating_in_a_json_cell_is_not_advised_away(read_records, write_file):
    file = write_file(build_csv(["prompt", "reply", "meta"], ["Hi", "Go", '{"thumb": "down"}']))
    with pytest.raises(DataIOError, match=r"score=meta\.thumb") as raised:
        read_records(file)
    assert "--column score=" not in raised.value.option_advice
    (record,) = read_records(file, columns={"score": "meta.thumb"})
    assert record.ratings[0].score == -1


def test_parse_rating_lists_and_accounting_notation(read_records, write_file):
    records = read_records(write_file("prompt,reply,score\nq,a,[1]\nq,b,(1)\nq,c,0\n"))
    assert [record.ratings[0].score for record in records] == [1, -1, 0]


@pytest.mark.parametrize("text", ["3 Mar 2026 10:00 GMT+1", "Mar 3, 2026 04:00 UTC-05:00"])
def test_parse_timestamp_offset_after_a_zone_name(text):
    assert parse_timestamp(text, None).isoformat() == "2026-03-03T09:00:00+00:00"
