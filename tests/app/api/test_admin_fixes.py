"""/v1/admin/fixes."""

import pytest

from app.data_io.exporter import export_to_file
from app.data_io.importer import ImportOptions, import_files
from tests.support.inbox import REFUND_QUESTIONS, SHEET, Inbox

FALLBACK = "Sorry, I don't have an answer to that."
HOURS = "What are your opening hours?"
CAR = "Where can I leave the car?"


@pytest.fixture
def inbox(start_service):
    return Inbox(start_service(model="none"))


def test_add_fix_previews_serves_and_undoes_answer(database_url, start_service):
    inbox = Inbox(start_service(model="none", database_url=database_url))
    replica = start_service(model="none", database_url=database_url)
    for question in (*REFUND_QUESTIONS, REFUND_QUESTIONS[1], HOURS):
        inbox.ask(question)
    fields = {"questions": REFUND_QUESTIONS[:1], "answer": "Mail us."}
    assert inbox.add_fix("answer", path="fixes/preview", **fields)["caught_count"] == 4
    assert inbox.get_reply_text(REFUND_QUESTIONS[0]) == FALLBACK
    assert inbox.list_topics()[0]["open_count"] == 4

    fix = inbox.add_fix("answer", **fields)
    assert {example["message"] for example in fix["examples"]} == set(REFUND_QUESTIONS)
    assert [example["message"] for example in fix["near_misses"]] == [HOURS]
    assert replica.send_chat(REFUND_QUESTIONS[0], learn=False)["reply"] == "Mail us."
    assert [(row["id"], row["caught_count"]) for row in inbox.get_json("fixes")["data"]] == [
        (fix["id"], 4)
    ]
    assert inbox.get_json("topics")["data"][0]["open_count"] == 0

    inbox.undo_fix(fix)
    assert replica.send_chat(REFUND_QUESTIONS[0], learn=False)["reply"] == FALLBACK
    assert inbox.get_json("topics")["data"][0]["open_count"] == 4
    assert inbox.admin.delete(f"/v1/admin/fixes/{fix['id']}").status_code == 404


def test_add_fix_link_follows_its_answer(inbox):
    inbox.ask(CAR)
    fields = {"questions": [CAR, HOURS], "item_id": inbox.find_answer_id("Behind the bakery.")}
    assert inbox.add_fix("link", path="fixes/preview", **fields)["caught_count"] == 1
    fix = inbox.add_fix("link", **fields)
    assert inbox.get_reply_text("Where could I leave my car?") == "Behind the bakery."
    assert inbox.get_reply_text(HOURS) == "Behind the bakery."
    inbox.add_document("faq.csv", SHEET.replace(b"bakery", b"bank"))
    assert inbox.get_reply_text(CAR) == "Behind the bank."

    inbox.admin.delete(f"/v1/admin/answers/{fields['item_id']}").raise_for_status()
    assert inbox.get_reply_text(CAR) == FALLBACK
    assert inbox.get_reply_text(HOURS) == "We open at nine."
    [listed] = inbox.get_json("fixes")["data"]
    assert (listed["id"], listed["is_live"], listed["answer"]) == (fix["id"], False, None)


def test_add_fix_link_sends_current_passage(inbox):
    document = inbox.add_document("site.md", b"# Garage\n\nIt has 40 bays. It costs 2 euros.")
    index = inbox.service.services.knowledge.refresh().search_index
    [item_id] = [i for i in index.item_ids if index.get_item(i).kind == "passage"]
    body = {"kind": "link", "questions": [CAR], "item_id": item_id, "answer": "It is free."}
    assert inbox.admin.post("/v1/admin/fixes", json=body).json()["error"]["param"] == "answer"
    inbox.add_fix(**body | {"answer": "It costs 2 euros."})
    reply = inbox.ask(CAR)
    assert (reply["reply"], reply["citations"][0]["document"]) == ("It costs 2 euros.", "site.md")
    inbox.add_document("site.md", b"# Garage\n\nIt costs 3 euros.")
    assert inbox.get_reply_text(CAR) == "It costs 3 euros."
    inbox.admin.delete(f"/v1/admin/documents/{document['id']}")
    assert inbox.get_reply_text(CAR) == FALLBACK


def test_add_fix_link_does_not_show_its_questions_to_users(inbox):
    inbox.add_document("site.txt", b"The garage has 40 bays.")
    [passage] = inbox.get_json("passages")["data"]
    inbox.add_fix("link", [CAR], item_id=passage["id"])
    assert inbox.ask(CAR)["passages"] == ["site.txt"]
    questions = ["When may Ann Lee come?", HOURS]
    inbox.add_fix("link", questions, item_id=inbox.find_answer_id("We open at nine."))
    assert inbox.ask(HOURS)["passages"] == [HOURS]


def test_add_fix_out_of_scope_declines_despite_generator(start_service):
    inbox = Inbox(start_service(knowledge_only=False))
    fix = inbox.add_fix("out_of_scope", [HOURS, "Hello"])
    for question in (HOURS, "What are the opening hours?", "Hello"):
        reply = inbox.ask(question)
        assert (reply["source"], reply["reply"]) == ("fallback", FALLBACK)
        assert not reply["citations"]
    assert not any(
        topic["open_count"] for topic in inbox.list_topics() if "hours" in topic["label"]
    )
    inbox.undo_fix(fix)
    assert inbox.get_reply_text(HOURS) == "We open at nine."


def test_erase_user_removes_copied_questions_from_fixes(database_url, start_service):
    inbox = Inbox(start_service(model="none", database_url=database_url))
    private, shared, _ = REFUND_QUESTIONS
    for question, user in ((private, "ann"), (shared, "ann"), (shared, "bob")):
        inbox.ask(question, user)
    inbox.list_topics()
    inbox.add_fix("answer", [private, shared, "Refunds?"], answer="Mail us.")
    inbox.add_fix("out_of_scope", [CAR], reply_id=inbox.ask(CAR, learn=False)["id"])
    inbox.erase_user("ann")
    assert [fix["questions"] for fix in inbox.get_json("fixes")["data"]] == [[shared, "Refunds?"]]
    assert (
        inbox.service.services.knowledge.refresh().search_index.find_exact_answer(private) is None
    )


def test_erase_user_removes_reformatted_and_unembedded_questions(inbox):
    inbox.ask("I am Ann Lee.\nWhere is  order 17?")
    inbox.list_topics()
    inbox.ask(CAR)
    questions = ["I am Ann Lee. Where is order 17", CAR, "Order status?"]
    inbox.add_fix("answer", questions, answer="Mail us.")
    inbox.erase_user("ann")
    assert [fix["questions"] for fix in inbox.get_json("fixes")["data"]] == [["Order status?"]]


def test_erase_user_removes_fix_that_sends_their_correction(database_url, start_service):
    inbox = Inbox(start_service(model="none", database_url=database_url))
    reply_id = inbox.ask(CAR)["id"]
    inbox.service.send_rating(reply_id=reply_id, user="ann", score=-1, correction="At Ann's house.")
    inbox.add_fix("answer", ["Car park?"], answer="At Ann's house.", reply_id=reply_id)
    inbox.add_fix("answer", ["Bike rack?"], answer="By the door.", reply_id=reply_id)
    inbox.erase_user("ann")
    assert [fix["answer"] for fix in inbox.get_json("fixes")["data"]] == ["By the door."]


def test_add_fix_rejects_invalid_body(inbox):
    for fields, status_code, cause in (
        ({"kind": "answer"}, 400, "answer is required"),
        ({"kind": "answer", "answer": "A.", "questions": [" "]}, 400, "can't be empty"),
        ({"kind": "answer", "answer": "A.", "reply_id": "x"}, 404, "reply_id names no reply"),
        ({"kind": "link"}, 400, "item_id must be given"),
        ({"kind": "link", "item_id": "x"}, 404, "item_id names no"),
        ({"kind": "out_of_scope", "answer": "A."}, 400, "answer must be omitted"),
    ):
        response = inbox.admin.post("/v1/admin/fixes", json={"questions": [CAR]} | fields)
        assert response.status_code == status_code
        assert cause in response.json()["error"]["message"]
    assert inbox.get_json("fixes")["data"] == []


def test_import_files_restores_exported_fixes(inbox, start_service, tmp_path):
    inbox.ask(CAR)
    inbox.list_topics()
    inbox.add_fix("link", [CAR], item_id=inbox.find_answer_id("Behind the bakery."))
    inbox.add_fix("out_of_scope", [HOURS])
    source = inbox.service.services
    export_to_file(source.database, source.settings, "jsonl", tmp_path / "export.jsonl")
    target = Inbox(start_service(model="none", data_dir=tmp_path / "target"))
    for _ in range(2):
        import_files(target.service.services.database, [tmp_path / "export.jsonl"], ImportOptions())
    assert target.get_reply_text(CAR) == "Behind the bakery."
    assert target.get_reply_text(HOURS) == FALLBACK
    target.erase_user("ann")
    assert [fix["kind"] for fix in target.get_json("fixes")["data"]] == ["out_of_scope"]
