"""Expiry and revocation of visitors' tokens, and blocks that follow an address."""

from datetime import timedelta

import pytest
from itsdangerous import Signer
from sqlalchemy import event

from app.store import copying, raters, visitor_names, visitor_tokens
from app.store.columns import get_current_time
from app.store.database import Database
from app.store.visitor_tokens import VisitorTokenState

pytestmark = pytest.mark.slow  # each test starts a service on each database

SITE = "https://shop.example"
SIGNING_KEY = "a signing key for tests"


@pytest.fixture
def service(start_service, database_url):
    return start_service(
        public=True,
        allowed_origins=SITE,
        visitor_signing_key=SIGNING_KEY,
        max_reply_tokens=1,
        database_url=database_url,
    )


@pytest.fixture
def set_clock(monkeypatch):
    def set_offset(days):
        for module in ("app.api.visitor_tokens", "app.store.visitor_tokens"):
            monkeypatch.setattr(
                f"{module}.get_current_time", lambda: get_current_time() + timedelta(days=days)
            )

    return set_offset


def create_visitor(service, address="203.0.113.1"):
    headers = {"Origin": SITE, "X-Forwarded-For": address}
    return service.http.post("/v1/visitors", headers=headers).raise_for_status().json()


def send_request(service, visitor, method, path, **options):
    headers = {"Authorization": f"Bearer {visitor['token']}"}
    return service.http.request(method, path, headers=headers, **options)


def is_accepted(service, visitor):
    response = send_request(service, visitor, "GET", "/v1/conversations")
    assert response.is_success or response.json()["error"]["code"] == "invalid_visitor_token"
    return response.is_success


def chat_and_rate(service, visitor):
    reply = send_request(service, visitor, "POST", "/v1/chat", json={"message": "hi"})
    rating = {"reply_id": reply.raise_for_status().json()["id"], "score": 1}
    return send_request(service, visitor, "POST", "/v1/ratings", json=rating).status_code


def set_rater_status(service, visitor, standing):
    with service.services.database.write() as session:
        raters.set_rater_status(session, visitor["user"], standing)


def create_undated_visitor():
    name = visitor_names.generate_name(None)
    return {"user": name, "token": Signer(SIGNING_KEY, salt="visitor").sign(name).decode()}


def test_rate_refuses_identities_issued_after_a_block(service):
    blocked, earlier = create_visitor(service), create_visitor(service)
    set_rater_status(service, blocked, "blocked")
    later, trusted = create_visitor(service), create_visitor(service)
    elsewhere = create_visitor(service, "203.0.113.2")
    set_rater_status(service, trusted, "trusted")
    assert [chat_and_rate(service, visitor) for visitor in (blocked, later)] == [403, 403]
    assert [chat_and_rate(service, visitor) for visitor in (earlier, elsewhere, trusted)] == [
        200
    ] * 3

    service.http.headers["X-Forwarded-For"] = "203.0.113.1"  # a new cookie, and no bearer token
    rating = {"conversation_id": service.send_chat()["conversation_id"], "score": 1}
    assert service.http.post("/v1/ratings", json=rating).status_code == 403

    set_rater_status(service, blocked, "ordinary")
    assert chat_and_rate(service, later) == 200


def test_verify_token_expires_after_90_days_unused(service, set_clock):
    active = [create_visitor(service), create_undated_visitor()]
    unused = [create_visitor(service), create_undated_visitor()]
    set_clock(89)
    assert [is_accepted(service, visitor) for visitor in active] == [True, True]
    set_clock(91)
    assert [is_accepted(service, visitor) for visitor in unused] == [False, False]
    set_clock(178)
    assert [is_accepted(service, visitor) for visitor in active + unused] == [
        True,
        True,
        False,
        False,
    ]
    set_clock(269)
    assert [is_accepted(service, visitor) for visitor in active] == [False, False]

    new_visitor = create_visitor(service)
    set_clock(270)
    assert is_accepted(service, new_visitor)
    assert service.count_rows(VisitorTokenState) == 1  # the expired rows are deleted
    assert not any(is_accepted(service, visitor) for visitor in active + unused)


def test_verify_token_does_not_write_on_every_request(service, set_clock):
    commits = []
    event.listen(service.services.database.engine, "commit", commits.append)
    visitor = create_visitor(service)
    for days, expected_count in ((0, 0), (1, 1)):
        set_clock(days)
        assert all(is_accepted(service, visitor) for _ in range(3))
        assert len(commits) == expected_count


def test_verify_token_accepts_token_while_write_lock_is_held(service, set_clock):
    visitor = create_visitor(service)
    set_clock(1)
    with service.services.database.write() as session:
        visitor_tokens.record_use(session, visitor["user"])  # takes the row lock on PostgreSQL
        assert is_accepted(service, visitor)


def test_erase_user_revokes_token(service):
    erased, other = create_visitor(service), create_visitor(service)
    service.admin.post("/v1/admin/erasures", json={"user": erased["user"]}).raise_for_status()
    with service.services.database.write() as session:
        visitor_tokens.record_use(session, erased["user"])  # by a request that was in progress
    assert (is_accepted(service, erased), is_accepted(service, other)) == (False, True)
    cookie = {"Cookie": f"rapport_visitor={erased['token']}"}
    reply = service.http.post("/v1/chat", json={"message": "hi"}, headers=cookie)
    assert service.get_logged_reply(reply.json()["id"]).user != erased["user"]


def test_copy_rows_carries_revocations(service, tmp_path):
    erased = create_visitor(service)
    with service.services.database.write() as session:
        visitor_tokens.revoke_token(session, erased["user"])
    restored = Database(tmp_path / "restored.db")
    restored.migrate()
    with service.services.database.read() as source, restored.write() as target:
        assert copying.is_store_empty(target)
        copying.copy_rows(source, target)
        assert visitor_tokens.get_last_use(target, erased["user"], get_current_time()) is None
        upgraded_at = visitor_tokens.get_last_use(source, "visitor-undated", None)
        assert visitor_tokens.get_last_use(target, "visitor-undated", None) == upgraded_at
    restored.close()
