"""Handoffs: the request, a person's reply, and what happens to the contact."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from app.settings import Settings
from app.store.backup import create_backup, restore_backup
from app.store.columns import get_current_time
from app.store.opening import connect_store, open_store
from app.store.tables import Conversation, Handoff
from app.worker.maintenance import expire_conversations
from tests.support.server import create_client

pytestmark = pytest.mark.slow

CONTACT = "ada@example.com"


def request_handoff(service, question="Where is my parcel?", **fields):
    conversation_id = service.send_chat(question, **fields)["conversation_id"]
    return service.post_json(
        "/v1/handoffs", conversation_id=conversation_id, contact=CONTACT, **fields
    )


def send_reply(service, handoff, text="It ships today.", **fields):
    path = f"/v1/admin/handoffs/{handoff['id']}/replies"
    return service.admin.post(path, json={"text": text, **fields})


def test_reply_to_handoff_reaches_visitor_and_trains_nothing(start_service, database_url):
    service = start_service(database_url=database_url, public=True, handoff_enabled=True)
    first_reply = service.send_chat("Where is my parcel?")
    conversation = {"conversation_id": first_reply["conversation_id"]}
    offer = service.send_chat("Can I talk to a human?", **conversation)
    assert offer["rule"]["intent"] == "handoff_offer"
    handoff = service.post_json("/v1/handoffs", **conversation, message="NUL\0 \ud800")
    (listed,) = service.admin.get("/v1/admin/handoffs").json()["data"]
    assert (listed["question"], listed["message"]) == ("Where is my parcel?", "NUL\ufffd \ufffd")
    assert service.get_status()["open_handoffs"] == 1

    send_reply(service, handoff).raise_for_status()
    assert service.get_status()["open_handoffs"] == 0
    assert service.http.get(f"/v1/handoffs/{handoff['id']}").json()["status"] == "answered"
    path = f"/v1/conversations/{conversation['conversation_id']}"
    human_turn = service.http.get(path).json()["turns"][-1]
    assert (human_turn["source"], human_turn["reply"]) == ("human", "It ships today.")
    assert service.http.post(f"{path}/regenerate").status_code == 409
    service.send_rating(reply_id=human_turn["id"], score=1)
    assert service.get_status()["new_ratings"] == 0

    # The visitor has not seen the person's reply yet, which is no conflict.
    relayed = service.send_chat("Order 17", **conversation, expected_reply_id=offer["id"])
    assert relayed["rule"]["intent"] == "handoff_relay"
    assert service.get_status()["open_handoffs"] == 1
    stale_body = {"message": "hi", "expected_reply_id": offer["id"], **conversation}
    assert service.http.post("/v1/chat", json=stale_body).status_code == 409

    service.post_json(f"/v1/handoffs/{handoff['id']}/close")
    assert send_reply(service, handoff).status_code == 409
    later_reply = service.send_chat("What else do you sell?", **conversation)
    assert later_reply["source"] == "generated"
    assert not service.get_logged_reply(later_reply["id"]).learn  # its prompt has the person's text


def test_request_handoff_removes_blank_field_and_keeps_omitted_one(start_service):
    service = start_service(model="none")
    conversation_id = request_handoff(service)["conversation_id"]
    for fields, expected in (
        ({"message": "Order 17"}, (CONTACT, "Order 17")),
        ({"contact": " "}, (None, "Order 17")),
    ):
        handoff = service.post_json("/v1/handoffs", conversation_id=conversation_id, **fields)
        assert (handoff["contact"], handoff["message"]) == expected


def test_request_handoff_concurrent_requests_open_one(service_on_each_database):
    service = service_on_each_database
    conversation_id = service.send_chat()["conversation_id"]
    with ThreadPoolExecutor(8) as executor:
        handoffs = executor.map(
            lambda _: service.post_json("/v1/handoffs", conversation_id=conversation_id), range(8)
        )
    assert len({handoff["id"] for handoff in handoffs}) == 1


def test_request_handoff_checks_owner_and_rate_limits(start_service):
    service = start_service(
        public=True, handoff_enabled=True, visitor_handoffs_per_hour=2, address_handoffs_per_hour=3
    )
    handoff = request_handoff(service)
    body = {"conversation_id": handoff["conversation_id"]}
    assert service.post_json("/v1/handoffs", **body)["contact"] == CONTACT
    response = service.http.post("/v1/handoffs", json=body)
    assert (response.status_code, response.json()["error"]["code"]) == (
        429,
        "handoff_limit_exceeded",
    )
    with create_client(service.url) as other:
        assert other.post("/v1/handoffs", json=body).status_code == 404
        assert other.get(f"/v1/handoffs/{handoff['id']}").status_code == 404
        assert other.post(f"/v1/handoffs/{handoff['id']}/close").status_code == 404
        assert other.get("/v1/admin/handoffs").status_code == 401
        reply = other.post("/v1/chat", json={"message": "hi"}).json()
        body = {"conversation_id": reply["conversation_id"]}
        assert other.post("/v1/handoffs", json=body | {"contact": "x" * 301}).status_code == 400
        assert [other.post("/v1/handoffs", json=body).status_code for _ in range(2)] == [200, 429]


def test_revise_plan_for_handoff_promises_no_person_if_none_is_reachable(start_service):
    service = start_service(public=True)
    reply = service.send_chat("I want to speak to a human")
    assert reply["source"] == "fallback"
    assert "can't connect you to a person" in reply["reply"]
    body = {"conversation_id": reply["conversation_id"]}
    assert service.http.post("/v1/handoffs", json=body).status_code == 403

    # Without a stored conversation there is nothing to hand off.
    service.admin.patch("/v1/admin/settings", json={"handoff_enabled": True}).raise_for_status()
    body = {"messages": [{"role": "user", "content": "Can I talk to a human?"}]}
    assert service.admin.post("/v1/chat/completions", json=body).json()["source"] == "fallback"
    body["messages"].insert(0, {"role": "system", "content": "Our hotline is 555-0100."})
    assert service.admin.post("/v1/chat/completions", json=body).json()["source"] == "generated"

    service.admin.patch("/v1/admin/settings", json={"handoff_enabled": False}).raise_for_status()
    answer = {"questions": ["Can I talk to a human?"], "answer": "Call 555-0100."}
    service.admin.post("/v1/admin/answers", json=answer).raise_for_status()
    assert service.send_chat("Can I talk to a human?")["reply"] == "Call 555-0100."


def test_handoff_is_erased_and_expires_even_if_rated(start_service, database_url):
    service = start_service(database_url=database_url, retention_days=1)
    erased, expired, recent = (request_handoff(service, user=user) for user in ("a", "b", "c"))
    send_reply(service, erased).raise_for_status()
    service.admin.post("/v1/admin/erasures", json={"user": "a"}).raise_for_status()
    service.send_rating(conversation_id=expired["conversation_id"], score=-1, user="b")
    database = service.services.database
    old_timestamp = get_current_time() - timedelta(days=2)
    with database.write() as session:
        for table, key in ((Handoff, "id"), (Conversation, "conversation_id")):
            session.execute(
                update(table).where(table.id == expired[key]).values(updated_at=old_timestamp)
            )
    expire_conversations(database, service.services.settings)
    with database.read() as session:
        assert session.scalars(select(Handoff.id)).all() == [recent["id"]]
    assert service.count_rows(Conversation) == 2


def test_restore_backup_keeps_handoffs_and_settings(start_service, tmp_path):
    service = start_service()
    send_reply(service, request_handoff(service)).raise_for_status()
    service.admin.patch("/v1/admin/settings", json={"bot_name": "Ada"}).raise_for_status()
    with connect_store(service.services.settings) as store:
        create_backup(service.services.settings, *store, tmp_path / "backup.zip")
    settings = Settings(data_dir=tmp_path / "restored")
    database, artifacts = open_store(settings)
    with closing(database):
        restore_backup(settings, database, artifacts, tmp_path / "backup.zip")
    restored = start_service(data_dir=settings.data_dir)
    for path in ("/v1/admin/handoffs", "/v1/admin/settings"):
        assert restored.admin.get(path).json() == service.admin.get(path).json()
    assert CONTACT in restored.admin.get("/v1/admin/handoffs").text
