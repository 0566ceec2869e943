"""Visitors' rate limits and rater weights, directly and behind a proxy."""

from ipaddress import ip_network

import pytest
from starlette.requests import HTTPConnection

from app.api.addresses import get_client_network
from app.store import rewards
from tests.support.server import create_client


@pytest.mark.parametrize(
    ("peer", "forwarded", "network"),
    [
        ("203.0.113.9", "198.51.100.1", "203.0.113.9/32"),
        ("10.0.0.2", "1.2.3.4, 203.0.113.9, 10.0.0.1", "203.0.113.9/32"),
        ("::ffff:10.0.0.2", "203.0.113.9:4711", "203.0.113.9/32"),
        ("10.0.0.2", "[2001:db8::7:8]:443", "2001:db8::/64"),
        ("10.0.0.2", "", None),
        ("10.0.0.2", "203.0.113.9, unknown", None),
    ],
)
def test_get_client_network_trusts_only_listed_proxies(peer, forwarded, network):
    headers = [(b"x-forwarded-for", forwarded.encode())]
    request = HTTPConnection({"type": "http", "client": (peer, 1), "headers": headers})
    assert get_client_network(request, [ip_network("10.0.0.0/8")]) == network


def send_messages(service, address, count):
    """Send `count` messages as a new visitor at `address`. Return the responses and cookies."""
    with create_client(service.url) as http:
        http.headers["X-Forwarded-For"] = address
        body = {"message": "hi"}
        return [http.post("/v1/chat", json=body) for _ in range(count)], http.cookies


@pytest.mark.slow
def test_count_request_limits_visitors_and_addresses_but_not_admin(start_service):
    limits = {"visitor_messages_per_minute": 2, "address_messages_per_minute": 5}
    service = start_service(public=True, max_reply_tokens=1, **limits)
    responses, cookies = send_messages(service, "203.0.113.1", 6)
    assert [response.status_code for response in responses[:2]] == [200, 200]
    assert "This visitor may send 2 messages a minute" in responses[-1].text
    assert 1 <= int(responses[-1].headers["Retry-After"]) <= 120
    with create_client(service.url) as http:
        http.cookies = cookies
        rating = {"reply_id": responses[0].json()["id"], "score": 1}
        assert http.post("/v1/ratings", json=rating).is_success
    new_visitor_responses = [send_messages(service, "203.0.113.1", 1)[0][0] for _ in range(7)]
    assert new_visitor_responses[0].is_success
    assert "This address may send 5" in new_visitor_responses[-1].text
    assert send_messages(service, "203.0.113.2", 1)[0][0].is_success
    assert all(service.admin.post("/v1/chat", json={"message": "a"}).is_success for _ in range(8))


def test_count_new_visitor_shares_limit_for_unknown_address(start_service):
    service = start_service(public=True, max_reply_tokens=1, address_messages_per_minute=2)
    assert all(response.is_success for response in send_messages(service, "", 5)[0])
    assert 429 in [send_messages(service, "", 1)[0][0].status_code for _ in range(4)]


def test_is_local_request_false_with_external_public_url(start_service):
    service = start_service(public_url="https://example.com/bot/")
    assert service.http.get("/v1/conversations").status_code == 403


@pytest.mark.slow
def test_select_round_rewards_merges_visitors_of_one_address(start_service, database_url):
    service = start_service(public=True, max_reply_tokens=1, database_url=database_url)
    for address in ["203.0.113.1"] * 3 + ["203.0.113.2"]:
        (response,), cookies = send_messages(service, address, 1)
        with create_client(service.url) as http:
            http.cookies = cookies
            http.post("/v1/ratings", json={"reply_id": response.json()["id"], "score": 1})
    with service.services.database.read() as session:
        round_rewards = rewards.select_round_rewards(session)
    assert (
        len({reward.user for reward in round_rewards}),
        len({reward.rater for reward in round_rewards}),
    ) == (4, 2)


def test_set_cookie_is_secure_under_https(start_service):
    service = start_service(public=True, public_url="https://example.com/bot/")
    assert service.http.get("/v1/conversations").headers["Set-Cookie"].endswith("; Secure")


def test_count_request_covers_regenerate_and_token_routes(start_service):
    site = "https://shop.example"
    service = start_service(
        public=True, max_reply_tokens=1, allowed_origins=site, address_messages_per_minute=1
    )
    service.http.headers["X-Forwarded-For"] = "203.0.113.1"
    path = f"/v1/conversations/{service.send_chat()['conversation_id']}/regenerate"
    assert 429 in [service.http.post(path).status_code for _ in range(3)]
    token_responses = [
        service.http.post("/v1/visitors", headers={"Origin": site}) for _ in range(25)
    ]
    assert (
        token_responses[0].status_code,
        429 in [response.status_code for response in token_responses],
    ) == (200, True)
