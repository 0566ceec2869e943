"""Frontends on other sites: the list of origins, visitors' tokens and CORS."""

import pytest

from app.errors import StartupError
from app.settings import Settings
from tests.support.server import create_client
from tests.support.service import run_service

SITE = "https://shop.example"
CHAT_BODY = {"message": "hi"}


@pytest.fixture(scope="module")
def service(tiny_model, tmp_path_factory):
    access = {"public": True, "api_key": "backend", "allowed_origins": SITE}
    data_directory = tmp_path_factory.mktemp("data")
    model = {"model": str(tiny_model), "precision": "float32", "max_reply_tokens": 4}
    settings = Settings(data_dir=data_directory, abuse_model="none", **model, **access)
    with run_service(settings) as running_service:
        yield running_service


def send_cross_origin(service, method, path, key=None, origin=SITE, headers=None, json=None):
    request_headers = {"Origin": origin, "Sec-Fetch-Site": "cross-site"} | (headers or {})
    with create_client(service.url, key) as http:
        return http.request(method, path, headers=request_headers, json=json)


def create_visitor(service, token=None):
    return send_cross_origin(service, "POST", "/v1/visitors", token).raise_for_status().json()


def send_preflight(service, path, origin=SITE):
    preflight_headers = {"Access-Control-Request-Method": "POST"}
    return send_cross_origin(service, "OPTIONS", path, origin=origin, headers=preflight_headers)


def get_allowed_origin(response):
    assert "access-control-allow-credentials" not in response.headers
    return response.headers.get("access-control-allow-origin")


def test_allowed_origins_are_normalized(monkeypatch):
    setting = "HTTPS://Shop.Example:443/, http://localhost:3000,https://bücher.example,"
    monkeypatch.setenv("RAPPORT_ALLOWED_ORIGINS", setting)
    monkeypatch.setenv("RAPPORT_PUBLIC", "true")
    expected = (SITE, "http://localhost:3000", "https://xn--bcher-kva.example")
    assert Settings.from_environment().allowed_origins == expected


@pytest.mark.parametrize(
    "origin",
    [
        *("*", "null", "shop.example", "ftp://shop.example", "https://*.example", "https://a;b"),
        *(f"{SITE}/chat", f"{SITE}?a", f"{SITE}:99999", "https://ann@shop.example"),
    ],
)
def test_allowed_origins_rejects_inexact_origin(monkeypatch, origin):
    monkeypatch.setenv("RAPPORT_ALLOWED_ORIGINS", f"{SITE},{origin}")
    monkeypatch.setenv("RAPPORT_PUBLIC", "true")
    with pytest.raises(StartupError) as raised:
        Settings.from_environment()
    assert str(raised.value).startswith(f"Change RAPPORT_ALLOWED_ORIGINS: {origin!r} is not")


def test_allowed_origins_requires_public(monkeypatch):
    monkeypatch.setenv("RAPPORT_ALLOWED_ORIGINS", SITE)
    monkeypatch.setenv("RAPPORT_API_KEY", "backend")
    with pytest.raises(StartupError, match="needs RAPPORT_PUBLIC=true"):
        Settings.from_environment()


def test_authenticate_by_token_grants_visitor_rights(service):
    ann, bob = create_visitor(service), create_visitor(service)
    reply = send_cross_origin(service, "POST", "/v1/chat", ann["token"], json=CHAT_BODY)
    assert (get_allowed_origin(reply), reply.headers["vary"]) == (SITE, "Origin")
    assert "set-cookie" not in reply.headers
    rating = {"reply_id": reply.json()["id"], "score": 1}
    rating_response = send_cross_origin(service, "POST", "/v1/ratings", ann["token"], json=rating)
    assert rating_response.json()["user"] == ann["user"]
    assert (
        send_cross_origin(service, "POST", "/v1/ratings", bob["token"], json=rating).status_code
        == 404
    )
    impersonation_response = send_cross_origin(
        service, "POST", "/v1/chat", bob["token"], json=CHAT_BODY | {"user": ann["user"]}
    )
    assert impersonation_response.status_code == 403


def test_admit_visitor_keeps_valid_and_replaces_forged_token(service):
    ann, bob = create_visitor(service), create_visitor(service)
    assert create_visitor(service, ann["token"]) == ann
    forged = bob["token"].replace(bob["user"], ann["user"])
    assert create_visitor(service, forged)["user"] not in (ann["user"], bob["user"])
    rejected_response = send_cross_origin(service, "GET", "/v1/conversations", forged)
    assert (rejected_response.status_code, rejected_response.json()["error"]["code"]) == (
        401,
        "invalid_visitor_token",
    )


def test_authenticate_caller_ignores_keys_and_cookies_cross_origin(service):
    cookie = {"Cookie": f"rapport_visitor={create_visitor(service)['token']}"}
    for key in (None, "backend", service.services.admin_key):
        response = send_cross_origin(service, "GET", "/v1/conversations", key, headers=cookie)
        assert (response.status_code, get_allowed_origin(response)) == (401, SITE)


def test_require_admin_rejects_allowed_origin(service):
    response = send_cross_origin(service, "GET", "/v1/admin/status", service.services.admin_key)
    assert (response.status_code, get_allowed_origin(response)) == (403, None)
    assert get_allowed_origin(send_preflight(service, "/v1/admin/rounds")) is None
    assert get_allowed_origin(send_cross_origin(service, "GET", "/metrics")) is None


@pytest.mark.parametrize(
    "same_origin_headers", [{"Sec-Fetch-Site": "same-origin"}, {"Host": "shop.example"}]
)
def test_is_allowed_cross_origin_excludes_same_origin(service, same_origin_headers):
    response = service.admin.get("/v1/admin/status", headers={"Origin": SITE} | same_origin_headers)
    assert response.status_code == 200


def test_cors_preflight_from_allowed_origin(service):
    response = send_preflight(service, "/v1/chat")
    assert (response.status_code, get_allowed_origin(response)) == (204, SITE)
    assert "Authorization" in response.headers["access-control-allow-headers"]
    assert "DELETE" in response.headers["access-control-allow-methods"]


@pytest.mark.parametrize("origin", ["http://shop.example", f"{SITE}:8443", f"{SITE}.other.example"])
def test_cors_other_origin_reads_only_its_error(service, origin):
    token = create_visitor(service)["token"]
    rejected_responses = [
        send_cross_origin(service, "POST", "/v1/visitors", origin=origin),
        send_cross_origin(service, "POST", "/v1/chat", token, origin, json=CHAT_BODY),
        send_preflight(service, "/v1/chat", origin),
    ]
    assert [get_allowed_origin(response) for response in rejected_responses] == [origin, None, None]
    for response in rejected_responses:
        assert response.status_code == 403
        assert f"add {origin} to RAPPORT_ALLOWED_ORIGINS" in response.json()["error"]["message"]


def test_cors_allowed_origin_reads_every_error(service, monkeypatch):
    token = create_visitor(service)["token"]
    monkeypatch.setattr("app.store.conversations.list_conversations", lambda *_: 1 / 0)
    errors = {
        400: send_cross_origin(service, "POST", "/v1/chat", token, json={}),
        404: send_cross_origin(service, "GET", "/v1/nothing", token),
        413: send_cross_origin(
            service, "POST", "/v1/chat", token, json={"message": "a" * (2 << 20)}
        ),
        500: send_cross_origin(service, "GET", "/v1/conversations", token),
    }
    for status, response in errors.items():
        assert (response.status_code, get_allowed_origin(response)) == (status, SITE)
        assert response.json()["error"]["message"]


def test_frame_ancestors_allows_only_widget(service):
    def get_frame_ancestors(path):
        policy = service.admin.get(path).headers["content-security-policy"]
        assert policy.startswith("default-src 'self';")
        return policy.partition("frame-ancestors ")[2]

    assert (get_frame_ancestors("/widget"), get_frame_ancestors("/")) == (SITE, "'none'")


@pytest.mark.slow
def test_admit_visitor_rejected_on_private_service(start_service):
    token = create_visitor(start_service(public=True, allowed_origins=SITE))["token"]
    private = start_service()
    rejected_response = send_cross_origin(private, "POST", "/v1/visitors")
    assert rejected_response.status_code == 403
    assert "RAPPORT_PUBLIC=true" in rejected_response.json()["error"]["message"]
    assert (
        "frame-ancestors 'none'" in private.http.get("/widget").headers["content-security-policy"]
    )
    # A local caller's other keys are ignored, which would make this visitor the operator.
    with create_client(private.url, token) as visitor:
        assert visitor.get("/v1/conversations").status_code == 401
