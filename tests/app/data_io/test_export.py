"""`rapport export`, and round trips through `rapport import`."""

import csv
import gzip
import json

import pytest
import torch
from peft import PeftModel
from sqlalchemy import select
from transformers import AutoModelForCausalLM, AutoTokenizer

from app.store.database import Database
from app.store.tables import Conversation, Demonstration, Rater, Rating, Reply

FORMULAS = ["=1+1", "+1", "-a", "@SUM(A1)", " =2", "'quoted", "'=3", "007", "1/2"]


def dump_tables(database):
    """Return every row, without the columns whose values are specific to one store."""
    local_columns = {"number", "imported", "unlearned"}
    with database.read() as session:
        return {
            table: sorted(
                repr(
                    [
                        value
                        for name, value in row._asdict().items()
                        if name not in local_columns | skipped_columns
                    ]
                )
                for row in session.execute(select(table.__table__))
            )
            for table, skipped_columns in [
                *((table, set()) for table in (Conversation, Reply, Rater)),
                (Rating, {"id"}),
                (Demonstration, {"created_at"}),
            ]
        }


def populate_store(service, store, write_file):
    """Return the id of a conversation that has every type of record."""
    first = service.send_chat('Hi, "you"\nthere 😀', user="ann")
    conversation = {"conversation_id": first["conversation_id"], "user": "ann"}
    service.send_rating(reply_id=first["id"], user="ann", score=1, comment="fine")
    service.send_rating(reply_id=first["id"], user="ann", stars=2, correction="Better.")
    service.admin.post("/v1/admin/corrections/2/approve").raise_for_status()
    service.send_chat("more", **conversation)
    service.post_json(f"/v1/conversations/{first['conversation_id']}/regenerate", user="ann")
    service.send_rating(score=1, **conversation)
    service.send_rating(reply_id=service.send_chat("secret", learn=False)["id"], score=1)
    service.send_rating(
        reply_id=service.send_completion("spam", user="bob")["id"], user="bob", score=1
    )
    service.admin.post("/v1/admin/raters", json={"user": "bob", "standing": "blocked"})
    store.run_import(write_file([{"prompt": "Who?", "response": "Me."}]))
    return first["conversation_id"]


@pytest.fixture
def populated_store(start_service, get_store, write_file):
    service = start_service()
    populate_store(service, get_store(service), write_file)
    return get_store(service)


@pytest.mark.slow
def test_export_jsonl_round_trips_every_table(
    service_on_each_database, get_store, store, write_file, tmp_path
):
    service = service_on_each_database
    source = get_store(service)
    file = tmp_path / "all.jsonl.gz"
    conversation = populate_store(service, source, write_file)

    def assert_round_trip():
        source.run_command("export", file, "--force")
        store.run_import(file)
        copy = Database(store.data_dir / "rapport.db")
        assert dump_tables(copy) == dump_tables(service.services.database)
        copy.close()
        assert "Nothing was new" in store.run_import(file)
        assert "Nothing was new" in source.run_import(file)

    assert_round_trip()
    assert b"secret" in gzip.decompress(file.read_bytes())
    service.post_json(f"/v1/conversations/{conversation}/regenerate", user="ann")
    service.send_rating(conversation_id=conversation, user="ann", score=-1)
    assert_round_trip()


@pytest.mark.slow
def test_export_csv_round_trips_texts_and_current_ratings(populated_store, store, tmp_path):
    populated_store.run_command("export", tmp_path / "first.csv")
    store.run_import(tmp_path / "first.csv")
    store.run_command("export", tmp_path / "second.csv")
    first, second = ((tmp_path / name).read_text() for name in ("first.csv", "second.csv"))
    assert first == second
    assert "Better." in first
    assert "fine" not in first  # it was replaced
    assert "secret" not in json.dumps(store.export_rows("--format", "trl"))
    assert "Nothing was new" in populated_store.run_import(tmp_path / "first.csv")


@pytest.mark.slow
def test_import_reordered_csv_keeps_conversation_order(populated_store, store, tmp_path):
    populated_store.run_command("export", file := tmp_path / "out.csv")
    with file.open(encoding="utf-8-sig", newline="") as text:
        header, *rows = csv.reader(text)
    with file.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows([header, *reversed(rows)])
    store.run_import(file)
    assert [row[0] for row in store.list_replies()] == [
        row[0] for row in populated_store.list_replies()
    ]


def test_export_csv_escapes_formulas(create_store, write_file, tmp_path):
    source = create_store()
    copy = create_store()
    ratings = [{"user": text, "score": -1, "comment": text} for text in FORMULAS]
    replies = [
        {"type": "reply", "id": text, "user": text, "text": text, "ratings": [rating]}
        | {"messages": [{"role": "user", "content": text}]}
        for text, rating in zip(FORMULAS, ratings, strict=True)
    ]
    source.run_import(write_file(replies))
    source.run_command("export", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row.pop("score") for row in rows} == {"-1.0"}
    assert not [cell for row in rows for cell in row.values() if cell.strip()[:1] in list("=+-@")]
    assert rows[-1]["response"] == "'1/2"
    copy.run_import(tmp_path / "out.csv")
    assert copy.list_replies() == [(text, text, -1) for text in FORMULAS]


@pytest.mark.slow
def test_export_training_formats_hold_only_trainable_data(populated_store):
    unpaired, paired, openai = (
        populated_store.export_rows("--format", name) for name in ("trl", "trl-paired", "openai")
    )
    prompt = 'Hi, "you"\nthere 😀'
    labels = [(row["prompt"][-1]["content"], row["label"]) for row in unpaired]
    assert labels == [(prompt, False), ("more", True), (prompt, True)]
    (pair,) = paired
    assert pair["chosen"] == [{"role": "assistant", "content": "Better."}]
    assert pair["rejected"] == unpaired[0]["completion"]
    assert [row["messages"][-2]["content"] for row in openai] == ["Who?", "more", prompt]
    assert [turn.get("weight") for turn in openai[1]["messages"]] == [None, None, 0, None, None]


@pytest.mark.parametrize("export_format", ["peft", "merged", "gguf"])
@pytest.mark.slow
def test_export_version_matches_served_logprobs(bot, get_store, tmp_path, export_format):
    bot.add_rated_reply()
    assert bot.run_round()["version"] == 1
    reply = bot.service.get_logged_reply(bot.service.send_chat(temperature=1)["id"])
    get_store(bot.service).run_command("export", tmp_path / "out", "--format", export_format)
    base = AutoModelForCausalLM.from_pretrained(bot.runner.settings.model, dtype=torch.float32)

    def compute_max_error(model):
        logits = model(torch.tensor([reply.prompt_ids + reply.token_ids[:-1]])).logits[0]
        token_ids = reply.token_ids
        logprobs = logits[-len(token_ids) :].log_softmax(-1)[range(len(token_ids)), token_ids]
        return (logprobs - torch.tensor(reply.policy_logprobs)).abs().max()

    assert compute_max_error(base) > 0.01
    if export_format == "peft":
        assert compute_max_error(PeftModel.from_pretrained(base, tmp_path / "out")) < 1e-4
    elif export_format == "gguf":
        exported = AutoModelForCausalLM.from_pretrained(tmp_path / "out", gguf_file="model.gguf")
        assert compute_max_error(exported) < 0.005
        assert bot.runner.settings.system_prompt in (tmp_path / "out" / "Modelfile").read_text()
    else:
        assert compute_max_error(AutoModelForCausalLM.from_pretrained(tmp_path / "out")) < 1e-4
        assert AutoTokenizer.from_pretrained(tmp_path / "out").chat_template


@pytest.mark.slow
def test_export_invalid_arguments_write_nothing(
    populated_store, create_store, write_file, tmp_path
):
    existing_file = write_file("mine", "existing.jsonl")
    new_path = tmp_path / "new"
    for arguments, expected_text in [
        ([existing_file], "--force"),
        ([tmp_path, "--format", "merged"], "an empty directory"),
        ([new_path, "--version", "9"], "no version 9"),
        ([new_path, "--format", "peft"], "has no adapter"),
        ([tmp_path / "bot.gguf"], "give --format gguf"),
        ([new_path / "deeper.csv"], "No such file"),
    ]:
        assert (
            expected_text in populated_store.run_command("export", *arguments, exit_code=1).output
        )
    assert "no store" in create_store().run_command("export", new_path, exit_code=1).output
    assert existing_file.read_text() == "mine"
    assert not new_path.exists()
    assert not list(tmp_path.glob(".*"))
