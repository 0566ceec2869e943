"""Bad input gets a 4xx that names the field, and stores nothing."""

import json

import pytest

from app.api.middleware import MAX_BODY_BYTES
from app.store.tables import Conversation, Rating, Reply

JSON_HEADERS = {"Content-Type": "application/json"}
IMAGE_CONTENT = [{"type": "image_url", "image_url": {"url": "data:,"}}]


@pytest.fixture(scope="module")
def reply(service):
    return service.send_chat()


@pytest.fixture
def post_invalid(service, reply):
    def post_content(path, content, status=400, headers=JSON_HEADERS):
        response = service.http.post(path, content=content, headers=headers)
        assert response.status_code == status, response.text
        assert [service.count_rows(table) for table in (Conversation, Reply, Rating)] == [1, 1, 0]
        error = response.json()["error"]
        assert error.keys() == {"message", "type", "param", "code"}
        return error

    return post_content


def assert_error_names_field(error, field):
    assert error["param"] == field
    assert field in error["message"]


@pytest.mark.parametrize(
    ("fields", "status", "field"),
    [
        ({"message": None}, 400, "message"),
        ({"message": " \n"}, 400, "message"),
        ({"message": 7}, 400, "message"),
        ({"message": "a" * 100_001}, 400, "message"),
        ({"message": "~" * 5000, "stream": True}, 400, "message"),
        ({"conversation_id": "conv-none"}, 404, "conversation_id"),
        ({"conversation_id": ""}, 404, "conversation_id"),
        ({"lern": False}, 400, "lern"),
        ({"learn": "no"}, 400, "learn"),
        ({"user": "a\0b"}, 400, "user"),
        ({"user": "\ud83d"}, 400, "user"),
        ({"user": "ann\n"}, 400, "user"),
        ({"temperature": float("nan")}, 400, "temperature"),
        ({"max_tokens": 0}, 400, "max_tokens"),
        ({"seed": 2**64}, 400, "seed"),
        ({"version": 0}, 403, "version"),
    ],
)
def test_send_message_invalid_field(post_invalid, fields, status, field):
    assert_error_names_field(
        post_invalid("/v1/chat", json.dumps({"message": "hi"} | fields), status), field
    )


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "4"}]}, "messages"),
        ({"messages": [{"role": "function", "content": "4"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": IMAGE_CONTENT}]}, "messages[0].content"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"n": 0}, "n"),
        ({"top_p": 1.5}, "top_p"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"logit_bias": {"999999": 1}}, "logit_bias"),
        ({"logit_bias": {"1": 101}}, "logit_bias.1"),
        ({"stop": [1]}, "stop[0]"),
        ({"stop": "\ud83d"}, "stop[0]"),
        ({"response_format": {"type": "xml"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"response_format": {"type": "json_object"}, "stop": "}"}, "stop"),
        ({"continue_final_message": True}, "continue_final_message"),
        ({"function_call": {"name": "clock"}}, "function_call"),
        ({"functions": [{"name": "clock"}]}, "functions"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"structured_outputs": {"choice": ["a"]}}, "structured_outputs"),
        ({"tools": [{"type": "custom"}]}, "tools[0].type"),
        ({"min_p": 2}, "min_p"),
        ({"tool_choice": "required"}, "tool_choice"),
    ],
)
def test_create_completion_invalid_field(post_invalid, fields, field):
    body = {"messages": [{"role": "user", "content": "hi"}]} | fields
    assert_error_names_field(post_invalid("/v1/chat/completions", json.dumps(body)), field)


@pytest.mark.parametrize(
    ("fields", "status", "field"),
    [
        ({"reply_id": "chatcmpl-none"}, 404, "reply_id"),
        ({"reply_id": ""}, 404, "reply_id"),
        ({"reply_id": None}, 400, "reply_id"),
        ({"score": 1.01}, 400, "score"),
        ({"score": True}, 400, "score"),
        ({"score": float("nan")}, 400, "score"),
        ({"score": 10**400}, 400, "score"),
        ({"score": None}, 400, "score"),
        ({"stars": 5}, 400, "score"),
        ({"score": None, "stars": 0}, 400, "stars"),
        ({"comment": "a" * 20_001}, 400, "comment"),
        ({"reply_id": None, "conversation_id": "c", "correction": "x"}, 400, "correction"),
    ],
)
def test_upsert_rating_invalid_field(post_invalid, reply, fields, status, field):
    body = {"reply_id": reply["id"], "score": 1} | fields
    assert_error_names_field(post_invalid("/v1/ratings", json.dumps(body), status), field)


@pytest.mark.parametrize(
    "content",
    [b'{"message": ', b"", b"[]", b'{"message": "\xff"}', b"[" * 100_000, b"9" * 5000],
    ids=["truncated", "empty", "a list", "not UTF-8", "too deep", "too many digits"],
)
def test_send_message_body_not_json_object(post_invalid, content):
    error = post_invalid("/v1/chat", content)
    assert (error["param"], error["code"]) == ("body", "invalid_json")


def test_send_message_field_name_not_unicode(post_invalid):
    post_invalid("/v1/chat", json.dumps({"message": "hi", "\ud83d": 1}))


def test_send_message_wrong_content_type(post_invalid):
    error = post_invalid("/v1/chat", '{"message": "hi"}', headers={"Content-Type": "text/plain"})
    assert "application/json" in error["message"]


@pytest.mark.parametrize("has_content_length", [True, False])
def test_body_limit_oversized_body(post_invalid, has_content_length):
    body = b" " * (MAX_BODY_BYTES + 1)
    assert (
        "2 MiB"
        in post_invalid("/v1/chat", body if has_content_length else iter([body]), 413)["message"]
    )


def test_build_error_response_unknown_route_or_method(post_invalid):
    assert post_invalid("/v1/nothing", b"", 404)["code"] == "not_found"
    assert post_invalid("/healthz", b"", 405)["code"] == "method_not_allowed"
