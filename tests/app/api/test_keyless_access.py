"""What a caller that only looks local may do with stored conversations."""

import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from rapport_client import Client, RapportError
from tests.support.server import create_client

BROWSER_HEADERS = {"Sec-Fetch-Site": "same-origin"}
CHAT_BODY = {"message": "hi"}


def open_browser(service):
    http = create_client(service.url)
    http.headers.update(BROWSER_HEADERS)
    return http


def list_ids(http, **params):
    page = http.get("/v1/conversations", params=params).raise_for_status().json()
    return [conversation["id"] for conversation in page["data"]]


def call_conversation_routes(http, conversation_id):
    path = f"/v1/conversations/{conversation_id}"
    responses = [
        http.get(path),
        http.post("/v1/chat", json=CHAT_BODY | {"conversation_id": conversation_id}),
        http.post(f"{path}/regenerate"),
        http.post("/v1/ratings", json={"conversation_id": conversation_id, "score": 1}),
        http.delete(f"{path}/rating"),
        http.delete(path),
    ]
    return [response.status_code for response in responses]


def test_check_conversation_read_isolates_browser_sessions(start_service):
    service = start_service(max_reply_tokens=1)
    with open_browser(service) as owner, open_browser(service) as other:
        first = owner.post("/v1/chat", json=CHAT_BODY)
        assert {"HttpOnly", "SameSite=Strict"} <= set(first.headers["set-cookie"].split("; "))
        conversation_id = first.json()["conversation_id"]
        assert (list_ids(owner), list_ids(other)) == ([conversation_id], [])
        assert list_ids(service.admin) == [conversation_id]
        assert call_conversation_routes(other, conversation_id) == [404] * 6
        with create_client(service.url) as program:
            assert call_conversation_routes(program, conversation_id) == [401] * 6
        assert call_conversation_routes(owner, conversation_id) == [200] * 4 + [204] * 2


def test_check_conversation_use_accepts_id_without_cookie(service):
    with create_client(service.url) as program:
        conversation_id = program.post("/v1/chat", json=CHAT_BODY).json()["conversation_id"]
        assert call_conversation_routes(program, conversation_id) == [401, 200, 200, 200, 204, 401]
        error = program.get("/v1/conversations").json()["error"]
    assert (error["code"], "admin key" in error["message"]) == ("key_required", True)


def test_check_conversation_use_rejects_id_created_with_key(service):
    conversation_id = service.admin.post("/v1/chat", json=CHAT_BODY).json()["conversation_id"]
    with create_client(service.url) as program:
        assert call_conversation_routes(program, conversation_id) == [401] * 6


def test_list_conversations_includes_those_created_while_signed_in(service):
    key = {"Authorization": f"Bearer {service.services.admin_key}"}
    with open_browser(service) as browser:
        reply = browser.post("/v1/chat", json=CHAT_BODY, headers=key).json()
        assert list_ids(browser) == [reply["conversation_id"]]


def test_get_tag_rejects_cookie_without_valid_signature(service):
    with open_browser(service) as browser:
        browser.post("/v1/chat", json=CHAT_BODY).raise_for_status()
        ((name, value),) = browser.cookies.items()
    with create_client(service.url) as http:
        statuses = [
            http.get("/v1/conversations", headers={"Cookie": f"{name}={cookie}"}).status_code
            for cookie in (value, value.partition(".")[0] + ".unsigned")
        ]
    assert statuses == [200, 401]


def test_list_conversations_keyless_client_sees_only_its_session(service):
    service.send_chat(user="cleo")
    with Client(service.url, trust_env=False) as first:
        with pytest.raises(RapportError, match="need a key"):
            first.conversations(user="cleo")
        conversation_id = first.chat("hi", user="cleo")["conversation_id"]
        assert [summary["id"] for summary in first.conversations(user="cleo")] == [conversation_id]
    with Client(service.url, trust_env=False) as restarted:
        assert restarted.chat("more", conversation_id, user="cleo")["id"]


def test_chat_command_works_without_admin_key_file(service, tmp_path):
    variables = {"RAPPORT_URL": service.url, "RAPPORT_DATA_DIR": str(tmp_path)}
    result = CliRunner().invoke(cli, ["chat"], "one\ntwo\n/regenerate\n/up", variables)
    assert (result.exit_code, result.output.endswith("Thumbed up.\n")) == (0, True)
