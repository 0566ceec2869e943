"""The routes of documents, passages, answers and the knowledge search."""

from datetime import UTC, datetime

import pytest
from sqlalchemy.exc import TimeoutError as DatabaseTimeoutError

from app.api import middleware
from app.api.middleware import MAX_BODY_BYTES
from app.store.tables import Reply
from rapport_client import Admin, RapportError
from tests.support.log import add_reply
from tests.support.service import parse_events

SHEET = b"question,answer\nWhen?,At nine.\nWhat time?,At nine.\nWhere?,Here.\n"


@pytest.fixture
def admin(service):
    with Admin(service.url, service.services.admin_key) as admin:
        yield admin


def find_answer_text(service, question):
    answer = service.services.knowledge.refresh().search_index.find_exact_answer(question)
    return answer and answer.text


@pytest.mark.slow
def test_changes_reach_other_replica(database_url, start_service):
    first, second = (start_service(database_url=database_url) for _ in range(2))
    with Admin(first.url, first.services.admin_key) as admin:
        document = admin.add_document("faq.csv", SHEET)
        assert document.pop("outcome") == "added"
        assert (document["kind"], document["item_count"]) == ("sheet", 2)
        unused = {"use_count": 0, "up_count": 0, "down_count": 0}
        assert admin.list_documents() == [document | {"usage": unused}]
        assert find_answer_text(second, "When?") == "At nine."
        location, hours = admin.list_answers()
        assert (hours["questions"], hours["document"]) == (["When?", "What time?"], "faq.csv")
        admin.update_answer(hours["id"], answer="At ten.")
        assert find_answer_text(second, "When?") == "At ten."
        admin.delete_answer(location["id"])
        assert find_answer_text(second, "Where?") is None
        answer = admin.add_answer(["Who?"], "Ann.")
        assert find_answer_text(second, "Who?") == "Ann."
        admin.update_answer(answer["id"], questions=["Whom?"])
        assert find_answer_text(second, "Who?") is None
        admin.delete_document(document["id"])
        assert find_answer_text(second, "When?") is None
        assert [row["answer"] for row in admin.list_answers()] == ["Ann."]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.exe", b"x", "suffix '.exe'"),
        ("a.csv", b"one,two\n1,2\n", "a.csv was not added. No header names a prompt"),
        ("a.csv", b"question,answer\nWhen?,\n", "Line 2: it has no response"),
        ("a.md", b"\xff", "not UTF-8"),
    ],
)
def test_add_document_names_cause(admin, name, data, cause):
    with pytest.raises(RapportError, match=cause) as error:
        admin.add_document(name, data)
    assert (error.value.status, error.value.param) == (400, "file")
    assert "--" not in error.value.message


def test_add_document_body_limit(service, admin, monkeypatch):
    data = b"<p>We open at nine.</p><!--" + b" " * MAX_BODY_BYTES + b"-->"
    admin.delete_document(admin.add_document("a.html", data)["id"])
    files = {"file": ("a.html", data)}
    assert service.http.post("/v1/admin/documents", files=files).status_code == 413
    monkeypatch.setitem(middleware._MAX_BYTES_BY_UPLOAD_PATH, "/v1/admin/documents", 1 << 20)
    with pytest.raises(RapportError, match="over the limit of 1 MiB"):
        admin.add_document("a.html", data)


def test_routes_reject_invalid_requests(service, admin):
    for call, status in [
        (lambda: admin.delete_document("x\0"), 404),
        (lambda: admin.delete_answer("x"), 404),
        (lambda: admin.update_answer("x", answer="Text."), 404),
        (lambda: admin.add_answer([], "Text."), 400),
        (lambda: admin.add_answer(["Who?"], " "), 400),
    ]:
        with pytest.raises(RapportError) as error:
            call()
        assert error.value.status == status
    files = {"file": ("faq.csv", SHEET)}
    assert service.http.post("/v1/admin/documents", files=files).status_code == 401


def list_rows(service, path, **params):
    return service.admin.get(f"/v1/admin/{path}", params=params).raise_for_status().json()["data"]


def upload_file(service, name, data, **params):
    return service.admin.post("/v1/admin/documents", files={"file": (name, data)}, params=params)


def test_list_answers_usage_and_order(service_on_each_database):
    service = service_on_each_database
    upload_file(service, "faq.csv", SHEET + b"Who?,Ann.\n")
    for question, scores in {"When?": [1, 1, -1, None], "Where?": [-1, -1]}.items():
        for score in scores:
            reply_id = service.send_chat(question)["id"]
            if score:
                service.send_rating(reply_id=reply_id, score=score)
    old_decision = service.get_logged_reply(reply_id).decision
    with service.services.database.write() as session:
        add_reply(session, decision=old_decision, created_at=datetime(2020, 1, 1, tzinfo=UTC))

    def get_counts(row):
        return [row["usage"][name] for name in ("use_count", "up_count", "down_count")]

    rows = list_rows(service, "answers", sort="most_used")
    assert [(row["answer"], get_counts(row)) for row in rows] == [
        ("At nine.", [4, 2, 1]),
        ("Here.", [2, 0, 2]),
        ("Ann.", [0, 0, 0]),
    ]
    assert list_rows(service, "answers", sort="worst_rated", limit=1)[0]["answer"] == "Here."
    assert list_rows(service, "answers", sort="least_used", limit=1)[0]["answer"] == "Ann."
    assert get_counts(list_rows(service, "documents")[0]) == [6, 2, 3]
    assert len(list_rows(service, "conversations", item_id=rows[0]["id"])) == 4


def test_list_routes_search_ignores_case_and_accents(start_service):
    service = start_service()
    upload_file(service, "faq.csv", SHEET + "Où est le CAFÉ?,Upstairs.\n".encode())
    upload_file(service, "terms.md", b"# Refunds\n\nWe refund 100% within a week.")
    assert [row["answer"] for row in list_rows(service, "answers", search="cafe ou")] == [
        "Upstairs."
    ]
    for search_text, names in {"%": ["terms.md"], "FAQ": ["faq.csv"], "_": []}.items():
        assert [row["name"] for row in list_rows(service, "documents", search=search_text)] == names


def test_update_passage_applies_to_next_request(service_on_each_database):
    service = service_on_each_database
    document = upload_file(service, "terms.md", b"# Refunds\n\nRefunds take five days.").json()
    (passage,) = list_rows(service, "passages", document_id=document["id"])
    path = f"/v1/admin/passages/{passage['id']}"
    service.admin.patch(path, json={"text": "Refunds take nine days."}).raise_for_status()
    search_index = service.services.knowledge.refresh().search_index
    assert search_index.get_item(passage["id"]).text == "Refunds take nine days."
    service.admin.delete(path).raise_for_status()
    assert service.services.knowledge.refresh().search_index.get_item(passage["id"]) is None
    assert list_rows(service, "documents")[0]["item_count"] == 0
    assert service.admin.delete(path).status_code == 404


@pytest.mark.slow
def test_add_document_streams_progress_and_errors(start_service, monkeypatch):
    service = start_service()
    events = list(parse_events(upload_file(service, "faq.csv", SHEET, stream=True)))
    assert (events[0][0], events[-1][0]) == ("progress", "done")
    assert (events[-1][1]["outcome"], events[-1][1]["item_count"]) == ("added", 2)

    def raise_timeout(*arguments):
        raise DatabaseTimeoutError("the write lock was not released")

    monkeypatch.setattr("app.api.routes.admin_knowledge.add_documents", raise_timeout)
    *_, (name, data) = parse_events(upload_file(service, "faq.csv", SHEET, stream=True))
    assert (name, data["error"]["code"]) == ("error", "unavailable")


@pytest.mark.slow
def test_search_knowledge_agrees_with_chat_and_logs_nothing(start_service):
    service = start_service()
    upload_file(service, "faq.csv", SHEET)
    results = {
        question: service.admin.post(
            "/v1/admin/knowledge/search", json={"question": question}
        ).json()
        for question in ("Where?", "Do zebras enjoy jazz music?", "hello")
    }
    assert service.count_rows(Reply) == 0
    assert [result["source"] for result in results.values()] == ["answer", "fallback", "small_talk"]
    for question, result in results.items():
        assert service.send_chat(question, temperature=0)["reply"] == result["reply"]
        chosen_texts = [row["text"] for row in result["candidates"] if row["is_chosen"]]
        assert chosen_texts == (["Here."] if question == "Where?" else [])
