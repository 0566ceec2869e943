import asyncio
import re

import httpx
import pytest

from tests.support.server import create_client

CHAT_BODY = {"message": "hi"}


def get_models_status(service, key=None, **headers):
    with create_client(service.url, key) as http:
        return http.get("/v1/models", headers=headers).status_code


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"X-Real-IP": "127.0.0.1"},
        {"Forwarded": "for=192.0.2.1"},
    ],
)
def test_authenticate_caller_keyless_rejects_other_sites_and_proxies(service, headers):
    assert get_models_status(service, **headers) == 403
    assert get_models_status(service, service.services.admin_key, **headers) == 200


def test_authenticate_caller_keyless_accepts_same_origin(service):
    assert (
        get_models_status(service, **{"Origin": service.url, "Sec-Fetch-Site": "same-origin"})
        == 200
    )


@pytest.mark.parametrize(("peer", "expected"), [("127.0.0.1", 200), ("203.0.113.9", 403)])
def test_authenticate_caller_keyless_checks_peer_address(service, peer, expected):
    transport = httpx.ASGITransport(service.server.config.app, client=(peer, 1))
    request = httpx.Request("GET", f"{service.url}/v1/models")
    assert asyncio.run(transport.handle_async_request(request)).status_code == expected


def test_authenticate_caller_requires_api_key_on_loopback(start_service):
    service = start_service(api_key="sésame")
    keys = (None, "wrong", "sésame", service.services.admin_key)
    headers = [{"Authorization": f"Bearer {key}".encode()} if key else {} for key in keys]
    assert [get_models_status(service, **header) for header in headers] == [401, 401, 200, 200]
    assert service.http.get("/v1/models").headers["WWW-Authenticate"] == "Bearer"
    for path in ("/healthz", "/readyz", "/metrics"):
        assert service.http.get(path).status_code == 200


def test_authenticate_caller_guards_every_v1_route(start_service):
    service = start_service(api_key="backend")
    routes = service.http.get("/openapi.json").json()["paths"]
    assert {"/v1/chat", "/v1/admin/status", "/v1/admin/raters"} <= routes.keys()
    # /v1/visitors takes no key, and serves only allowed origins.
    for route in {route for route in routes if route.startswith("/v1/")} - {"/v1/visitors"}:
        headers = {"Authorization": "Bearer backend"} if route.startswith("/v1/admin") else {}
        for method in routes[route]:
            response = service.http.request(method, re.sub("{.*?}", "1", route), headers=headers)
            assert response.status_code == 401, (method, route)


@pytest.mark.slow
def test_authenticate_by_cookie_isolates_visitors(start_service):
    service = start_service(public=True)
    with create_client(service.url) as ann, create_client(service.url) as bob:
        first_response = ann.post("/v1/chat", json=CHAT_BODY)
        assert {"HttpOnly", "SameSite=Strict"} <= set(
            first_response.headers["set-cookie"].split("; ")
        )
        rating = {"reply_id": first_response.json()["id"], "score": 1}
        assert ann.post("/v1/ratings", json=rating).status_code == 200
        assert bob.post("/v1/ratings", json=rating).status_code == 404
        assert bob.get("/v1/conversations").json()["data"] == []
        operator_rating = {
            "reply_id": service.admin.post("/v1/chat", json=CHAT_BODY).json()["id"],
            "score": 1,
        }
        assert bob.post("/v1/ratings", json=operator_rating).status_code == 404
    replica = start_service(public=True)
    cookie = first_response.headers["set-cookie"].partition(";")[0]

    def list_conversations(cookie):
        return replica.http.get("/v1/conversations", headers={"Cookie": cookie}).json()["data"]

    assert len(list_conversations(cookie)) == 1
    assert list_conversations(cookie.rpartition(".")[0] + ".unsigned") == []


def test_visitor_cannot_set_user_history_or_sampling(start_service):
    service = start_service(public=True, api_key="backend")
    attempts = {
        "user": ("/v1/chat", CHAT_BODY | {"user": "ann"}),
        "temperature": ("/v1/chat", CHAT_BODY | {"temperature": 2}),
        "max_tokens": ("/v1/chat", CHAT_BODY | {"max_tokens": 1}),
        "messages": ("/v1/chat/completions", {"messages": [{"role": "user", "content": "hi"}]}),
    }
    with create_client(service.url, "backend") as backend:
        for field, (path, body) in attempts.items():
            rejected_response = service.http.post(path, json=body)
            assert (rejected_response.status_code, rejected_response.json()["error"]["param"]) == (
                403,
                field,
            )
            assert backend.post(path, json=body).status_code == 200
    assert get_models_status(service, "wrong") == 401


def test_send_message_rejects_other_users_conversation_before_streaming(service):
    conversation_id = service.send_chat(user="ann")["conversation_id"]
    body = CHAT_BODY | {"conversation_id": conversation_id, "user": "bob", "stream": True}
    assert service.http.post("/v1/chat", json=body).status_code == 404
