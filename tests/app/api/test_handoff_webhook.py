"""The handoff webhook, against a local receiver."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from app.api import handoff_webhook
from app.api.handoff_webhook import build_payload, build_signed_headers
from app.settings import Settings
from app.store.columns import get_current_time
from app.store.tables import Handoff
from tests.support.waiting import wait_until


class ReceiverHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.response_status
        self.server.requests.append((status, self.headers, body))
        self.server.before_response()
        self.send_response(status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(handoff_webhook, "POLL_INTERVAL_SECONDS", 0.02)
    with ThreadingHTTPServer(("127.0.0.1", 0), ReceiverHandler) as server:
        server.requests = []
        server.response_status = 500
        server.before_response = lambda: None
        server.url = f"http://127.0.0.1:{server.server_port}/secret-path"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def get_listed_handoff(service):
    return service.admin.get("/v1/admin/handoffs").json()["data"][0]


def request_handoff(service):
    conversation_id = service.send_chat("Where is my parcel?")["conversation_id"]
    return service.post_json("/v1/handoffs", conversation_id=conversation_id, contact="555-0100")


@pytest.mark.slow
def test_run_deliveries_retries_after_restart(receiver, start_service, database_url, monkeypatch):
    monkeypatch.setattr(handoff_webhook, "RETRY_DELAYS_SECONDS", (0.2,) * 1000)
    monkeypatch.setattr(handoff_webhook, "LEASE_SECONDS", 2)
    settings = {"database_url": database_url, "handoff_webhook_url": receiver.url}
    service = start_service(**settings)
    handoff = request_handoff(service)
    wait_until(lambda: get_listed_handoff(service)["webhook_error"] == "HTTP 500", "a failure")
    service.server.should_exit = True
    wait_until(lambda: service.server.lifespan.shutdown_event.is_set(), "the shutdown")

    receiver.response_status = 200
    service = start_service(**settings)
    wait_until(lambda: not get_listed_handoff(service)["webhook_due_at"], "the delivery")
    assert get_listed_handoff(service)["webhook_error"] is None
    status, headers, body = receiver.requests[-1]
    secret = service.admin.get("/v1/admin/settings").json()["webhook_secret"]
    expected = build_signed_headers(secret, handoff["id"], int(headers["webhook-timestamp"]), body)
    assert status == 200
    assert {name: headers[name] for name in expected} == expected
    assert json.loads(body)["data"]["question"] == "Where is my parcel?"


@pytest.mark.slow
def test_run_deliveries_stops_after_last_attempt(receiver, start_service, monkeypatch, caplog):
    monkeypatch.setattr(handoff_webhook, "RETRY_DELAYS_SECONDS", (0, 0))
    service, _replica = (start_service(handoff_webhook_url=receiver.url) for _ in range(2))
    request_handoff(service)
    wait_until(lambda: not get_listed_handoff(service)["webhook_due_at"], "the last attempt")
    assert len(receiver.requests) == 3
    assert "attempt 3 failed" in caplog.text
    assert "secret-path" not in caplog.text


def test_close_handoff_cancels_scheduled_retry(receiver, start_service):
    service = start_service(handoff_webhook_url=receiver.url)
    handoff = request_handoff(service)
    wait_until(lambda: get_listed_handoff(service)["webhook_error"], "a failure")
    service.post_json(f"/v1/handoffs/{handoff['id']}/close")
    with service.services.database.read() as session:
        assert session.get_one(Handoff, handoff["id"]).webhook_due_at is None


def test_close_handoff_during_attempt_cancels_retry(receiver, start_service, monkeypatch):
    monkeypatch.setattr(handoff_webhook, "RETRY_DELAYS_SECONDS", (0,))
    service = start_service(handoff_webhook_url=receiver.url)

    def close_attempted_handoff():
        _, headers, _ = receiver.requests[-1]
        service.post_json(f"/v1/handoffs/{headers['webhook-id']}/close")

    receiver.before_response = close_attempted_handoff
    handoff_ids = []
    # Attempts run in order of due time, so a retry of the first handoff would precede the third.
    for _ in range(3):
        handoff_ids.append(request_handoff(service)["id"])
        wait_until(lambda: len(receiver.requests) >= len(handoff_ids), "an attempt")
    assert [headers["webhook-id"] for _, headers, _ in receiver.requests] == handoff_ids


def test_build_signed_headers_matches_standard_webhooks_test_vector():
    headers = build_signed_headers(
        "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
        "msg_p5jXN8AQM9LWM0D4loKWxJek",
        1614265330,
        b'{"test": 2432232314}',
    )
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_build_payload_keeps_user_text_out_of_markup():
    markup = "<!channel> <https://example.com|*reset*> @here"
    handoff = Handoff(contact=markup, message="&" * 5000, created_at=get_current_time())
    payload = build_payload(handoff, markup, Settings())
    summary, *texts = (block["text"] for block in payload["blocks"])
    assert payload["text"] == summary["text"] == "A visitor asked for a person."
    assert [text["type"] for text in texts] == ["plain_text"] * 3
    assert all("<" not in text["text"] and len(text["text"]) <= 3000 for text in texts)
    assert payload["data"]["contact"] == markup
