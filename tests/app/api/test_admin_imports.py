"""Previewing, importing and undoing a file over HTTP."""

import json
import tempfile

import pytest

from app.api import middleware
from app.api.routes import admin_imports
from app.data_io import import_process
from app.data_io.importer import ImportOptions, import_files
from app.store.tables import Conversation, Demonstration, Rating, Reply
from tests.support.service import parse_events

pytestmark = pytest.mark.slow

RATED_CSV = "prompt,response,thumbs\nHi,Hello,up\nHi,Go away,down\n"


def post_file(service, text, route="", name="log.csv", **fields):
    return service.admin.post(
        f"/v1/admin/imports{route}", files={"file": (name, text)}, data=fields
    )


def import_file(service, text, **fields):
    return post_file(service, text, **fields).raise_for_status().json()


def undo_import(service, import_id):
    return service.admin.post(f"/v1/admin/imports/{import_id}/undo")


def list_imports(service):
    return service.admin.get("/v1/admin/imports").json()["data"]


def list_scores(service):
    rows = service.admin.get("/v1/admin/ratings").json()["data"]
    return sorted((row["reply"], row["score"]) for row in rows)


def format_records(*records):
    return "\n".join(map(json.dumps, records))


def test_preview_import_applies_options_and_stores_nothing(service):
    text = "Left,Right,Note,date\nHi,Hello,2,01/02/2026\nHi,No,bad!?x,01/02/2026\n"
    error = post_file(service, text, "/preview", name="../a b.csv").json()["error"]
    assert error["code"] == "import_needs_options"
    assert error["message"].startswith("file: ../a b.csv")
    preview = import_file(
        service,
        text,
        route="/preview",
        column=["prompt=Left", "response=Right", "score=Note"],
        scale="6:1",
        day_first="true",
        skip_bad_rows="true",
    )
    assert preview["read_counts"] == {"reply": 1, "rating": 1}
    assert preview["bad_row_errors"][0].startswith("log.csv, ")
    (record,) = preview["records"]
    assert [turn["content"] for turn in record["messages"]] == ["Hi", "Hello"]
    (rating,) = record["ratings"]
    assert (rating["score"], rating["created_at"][:10]) == (0.6, "2026-02-01")
    assert service.count_rows(Reply) == 0


def test_create_import_invalid_file_leaves_nothing(service, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    response = post_file(service, RATED_CSV + "Hi,Yo,sideways\n", "?stream=true")
    name, data = list(parse_events(response))[-1]
    assert (name, data["error"]["param"]) == ("error", "file")
    assert '"sideways"' in data["error"]["message"]
    assert (service.count_rows(Reply), list_imports(service)) == (0, [])
    assert not any(tmp_path.iterdir())


def test_create_import_rejects_bad_requests(service, monkeypatch):
    assert post_file(service, RATED_CSV, scale="high").json()["error"]["param"] == "scale"
    assert post_file(service, RATED_CSV, column="mood=x").json()["error"]["param"] == "column"
    assert "log.csv is empty" in post_file(service, "").text
    assert post_file(service, RATED_CSV, scael="1:5").status_code == 400
    assert service.http.post("/v1/admin/imports", files={"file": RATED_CSV}).status_code == 401
    assert undo_import(service, 999).status_code == 404
    with admin_imports._acquire_job_lock():
        assert post_file(service, RATED_CSV).status_code == 409
    monkeypatch.setitem(middleware._MAX_BYTES_BY_UPLOAD_PATH, "/v1/admin/imports", 1 << 20)
    assert "limit of 1 MiB" in post_file(service, "x" * (1100 << 10)).json()["error"]["message"]


def test_create_import_dead_process_can_be_undone(start_service, monkeypatch):
    service = start_service()
    monkeypatch.setattr(import_process, "_COMMAND", (*import_process._COMMAND[:3], "exit(9)"))
    assert "ended with code 9" in post_file(service, RATED_CSV).json()["error"]["message"]
    (row,) = list_imports(service)
    assert row["added_counts"] is None
    assert undo_import(service, row["id"]).status_code == 200


def test_undo_import_keeps_earlier_rows_and_rebuilds(start_bot, database_url, training):
    bot = start_bot(database_url=database_url)
    service = bot.service
    import_file(service, "prompt,response,thumbs\nHi,Hello,up\n")
    assert bot.run_round()["version"] == 1
    result = import_file(service, RATED_CSV)
    assert result["added_counts"] == {"reply": 1, "rating": 1}
    assert bot.run_round()["version"] == 2
    assert len(training.dataset.rated) == 2

    undone = undo_import(service, result["id"]).json()
    assert (undone["versions"], undone["round"]["trigger"]) == ([2], "rebuild")
    assert (list_scores(service), bot.get_status("ratings")) == ([("Hello", 1)], 1)
    assert bot.run_worker_iteration()["version"] == 3
    assert [row.score for row in training.dataset.rated] == [1]
    assert (bot.get_version(2).state, bot.get_version(3).parent) == ("retired", 0)
    assert undo_import(service, result["id"]).status_code == 409


@pytest.mark.parametrize(
    "text", [RATED_CSV, "prompt,response\nBye,Goodbye\n"], ids=["ratings", "demonstrations"]
)
def test_import_files_undo_rebuilds_like_the_route(
    start_bot, database_url, training, tmp_path, text
):
    bot = start_bot(database_url=database_url)
    database = bot.service.services.database
    import_file(bot.service, "prompt,response,thumbs\nWhy?,Because,up\n")
    assert bot.run_round()["version"] == 1
    (path := tmp_path / "log.csv").write_text(text)
    import_files(database, [path], ImportOptions())
    assert bot.run_round()["version"] == 2

    import_files(database, [path], ImportOptions(undo=True, dry_run=True))
    assert bot.get_version(2).state != "tainted"
    assert import_files(database, [path], ImportOptions(undo=True)).tainted_versions == [2]
    bot.run_worker_iteration()  # queues the rebuild
    assert bot.run_worker_iteration()["version"] == 3
    assert (bot.get_version(2).state, bot.get_version(3).parent) == ("retired", 0)
    assert import_files(database, [path], ImportOptions(undo=True)).tainted_versions == []


def test_undo_import_restores_replaced_rating_and_removes_every_type(service_on_each_database):
    service = service_on_each_database
    reply = service.send_chat("Hi", user="ann")
    service.send_rating(reply_id=reply["id"], score=1, user="ann")
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    timestamps = dict.fromkeys(["created_at", "updated_at"], "2026-01-01T00:00:00Z")
    reply_fields = {"type": "reply", "user": "ann", "messages": turns[:1], "text": "Hello"}
    text = format_records(
        {"type": "conversation", "id": "c", "user": "ann", "title": "", "ratings": []} | timestamps,
        reply_fields | {"id": "r", "conversation_id": "c", "ratings": []},
        reply_fields | {"id": reply["id"], "ratings": [{"user": "ann", "score": -1}]},
        {"type": "demonstration", "messages": turns},
        {"type": "approved_answer", "id": "a", "questions": ["Open?"], "text": "At nine."},
        {
            "type": "document",
            "name": "terms.md",
            "kind": "document",
            "title": "Terms",
            "chunks": [{"id": "p", "text": "No refunds."}],
        },
    )
    result = import_file(service, text, name="export.jsonl")
    assert set(result["added_counts"].values()) == {1}
    assert len(result["added_counts"]) == 6
    assert list_scores(service) == [(reply["reply"], -1)]

    assert undo_import(service, result["id"]).json() == {"versions": [], "round": None}
    assert list_scores(service) == [(reply["reply"], 1)]
    assert service.get_status()["ratings"] == 1
    row_counts = map(service.count_rows, (Conversation, Reply, Rating, Demonstration))
    assert list(row_counts) == [1, 1, 2, 0]
    for route in ("answers", "documents"):
        assert service.admin.get(f"/v1/admin/{route}").json()["data"] == []
