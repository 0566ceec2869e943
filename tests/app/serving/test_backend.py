"""The OpenAI-compatible backend, through the HTTP API, on a scripted server."""

import json
import logging
import socket

import httpx
import pytest

from app.errors import StartupError
from app.knowledge.ingestion import add_file
from app.serving.backends.think_tags import ThinkTagSplitter
from app.settings import Settings
from app.store.artifacts import SELECTOR_FILE
from tests.app.api.test_tools import ATTACHED_KNOWLEDGE, OPEN_WEBUI_TOOLS
from tests.app.training.test_selector import add_answers, train_selector_version
from tests.support.backend import (
    DONE,
    HANG,
    ErrorResponse,
    build_chunk,
    build_text_chunks,
    run_fake_backend,
)
from tests.support.service import parse_events
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

API_KEY = "sk-backend-secret"
EXCERPT = "Hiring a tandem costs $40 a day."
QUESTION = "What does tandem hire cost?"
TOOL = {"type": "function", "function": {"name": "get_time", "parameters": {"type": "object"}}}
OVERFLOW = ErrorResponse(400, {"message": "request exceeds the available context size"})


@pytest.fixture
def backend():
    with run_fake_backend() as backend:
        yield backend


@pytest.fixture
def start_proxy(backend, start_service):
    return lambda **overrides: start_service(**{"backend_url": backend.url} | overrides)


@pytest.fixture
def proxy(start_proxy):
    return start_proxy(backend_api_key=API_KEY)


def post_completion(service, **fields):
    body = {"messages": [{"role": "user", "content": "Tell me a story"}]} | fields
    return service.http.post("/v1/chat/completions", json=body)


def add_document(service):
    document = f"# Tandem hire\n\n{EXCERPT}".encode()
    add_file(service.services.database, service.services.settings, "hire.md", document)


def imitate_ollama(backend, parameter_count=10**10):
    shown = {
        "capabilities": ["completion"],
        "model_info": {"general.parameter_count": parameter_count},
    }
    backend.routes |= {"/api/version": {"version": "0"}, "/api/show": shown}
    backend.routes |= {"/api/chat": {}, "/api/ps": {}}


def test_chat_streams_and_logs_reply(backend, proxy):
    backend.respond = lambda _: "Once\u2028upon a \U0001f30a"
    with proxy.http.stream("POST", "/v1/chat", json={"message": "Story", "stream": True}) as stream:
        _, *deltas, done = (data for _, data in parse_events(stream))
    row = proxy.get_logged_reply(done["id"])
    assert "".join(data["delta"] for data in deltas) == row.text == "Once\u2028upon a \U0001f30a"
    assert (row.source, row.token_ids, row.prompt_ids) == ("generated", [], [])
    assert backend.bodies[0].keys() == {
        *("model", "messages", "max_tokens", "stream", "stream_options")
    }
    assert backend.bodies[0]["model"] == "fake-model"
    assert backend.authorization == f"Bearer {API_KEY}"


def test_completion_forwards_fields_and_returns_output(backend, proxy):
    entry = {"token": "{}", "logprob": -0.5, "bytes": [123, 125]}
    backend.respond = lambda _: [
        build_chunk(reasoning="Think"),
        build_chunk(content="<think>.</think>"),
        build_chunk(content="{}", logprobs={"content": [entry | {"top_logprobs": [entry]}]}),
        *build_text_chunks("")[1:],
    ]
    fields = {
        **{"temperature": 0.3, "top_p": 0.9, "top_k": 5, "min_p": 0.1, "repetition_penalty": 1.2},
        **{"frequency_penalty": 0.5, "presence_penalty": 0.4, "seed": 7},
        **{"logit_bias": {"999999": 3}, "logprobs": True, "top_logprobs": 1, "max_tokens": 9},
        "response_format": {"type": "json_object"},
    }
    response = proxy.send_completion(**fields)
    assert fields.items() <= backend.bodies[0].items()
    choice = response["choices"][0]
    assert (choice["message"]["content"], choice["message"]["reasoning_content"]) == (
        "{}",
        "Think.",
    )
    assert choice["logprobs"]["content"] == [entry | {"top_logprobs": [entry]}]
    assert response["usage"] == {"prompt_tokens": 11, "completion_tokens": 1, "total_tokens": 12}
    assert proxy.get_logged_reply(response["id"]).text == "{}"

    backend.respond = lambda _: "No log-probs."
    proxy.send_completion(stop="x", top_p=0)
    assert (backend.bodies[-1]["stop"], backend.bodies[-1]["temperature"]) == (["x"], 0)
    for field in ("logprobs", "return_token_ids"):
        response = post_completion(proxy, **{field: True})
        assert (response.status_code, response.json()["error"]["param"]) == (400, field)


def test_completion_round_trips_tool_calls(backend, proxy):
    def build_call(index, arguments, **fields):
        function = {"arguments": arguments, "name": "get_time" if fields else None}
        return build_chunk(tool_calls=[{"index": index, "function": function, **fields}])

    backend.respond = lambda _: [
        build_call(0, '{"a"', id="first"),
        build_call(1, "", id="second"),
        build_call(0, ": 1}"),
        build_call(1, '{"b": 2}', id="third"),  # a server that reuses an index
        build_chunk("tool_calls"),
    ]
    choice = proxy.send_completion(tools=[TOOL])["choices"][0]
    calls = choice["message"]["tool_calls"]
    assert choice["finish_reason"] == "tool_calls"
    assert [call["function"]["arguments"] for call in calls] == ['{"a": 1}', "{}", '{"b": 2}']
    assert backend.bodies[0]["tools"][0]["function"]["name"] == "get_time"

    backend.respond = lambda _: "Noon."
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "12:00"} for call in calls]
    messages = [
        {"role": "user", "content": "Time?"},
        {"role": "assistant", "content": "", "tool_calls": calls},
        *results,
    ]
    proxy.send_completion(messages=messages, tools=[TOOL])
    assert backend.bodies[1]["messages"][1:] == messages


def test_completion_converts_or_rejects_template_fields(backend, proxy):
    proxy.send_completion(chat_template_kwargs={"enable_thinking": False})
    assert backend.bodies[0]["reasoning_effort"] == "none"
    for fields in ({"chat_template_kwargs": {"persona": "x"}}, {"add_generation_prompt": False}):
        assert post_completion(proxy, **fields).status_code == 400


def test_completion_removes_reasoning_from_history(backend, proxy):
    turns = [("user", "Hi"), ("assistant", "<think>A greeting.</think>Hello!"), ("user", "Bye")]
    reply = proxy.send_completion(messages=[{"role": r, "content": text} for r, text in turns])
    assert backend.bodies[0]["messages"][2]["content"] == "Hello!"
    assert proxy.get_logged_reply(reply["id"]).messages[2]["content"] == "Hello!"


def build_schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def test_completion_validates_json_against_schema(backend, proxy):
    schema = {"properties": {"name": {"type": "string"}}, "required": ["name"]}
    cases = [
        (build_schema_format(schema), '{"age": 3, "name": "Ann"}', 200),
        (build_schema_format(schema), '{"name": 3}', 503),
        (build_schema_format(schema), "{}", 503),
        ({"type": "json_object"}, "{}", 200),
        ({"type": "json_object"}, "[]", 503),
    ]
    for response_format, text, expected_status in cases:
        backend.respond = lambda _, text=text: text
        assert (
            post_completion(proxy, response_format=response_format).status_code == expected_status
        )


def test_completion_rejects_invalid_or_external_schema(backend, proxy):
    backend.routes["/v1/schema"] = {"type": "object"}
    for schema in ({"type": "person"}, {"$ref": f"{backend.url}/schema"}):
        response = post_completion(proxy, response_format=build_schema_format(schema))
        assert (response.status_code, response.json()["error"]["param"]) == (400, "response_format")
    assert not backend.bodies


def test_completion_rejects_call_of_other_function(backend, proxy):
    call = {"id": "1", "function": {"name": "get_date", "arguments": "{}"}}
    backend.respond = lambda _: [build_chunk("tool_calls", tool_calls=[call])]
    response = post_completion(proxy, tools=[TOOL], tool_choice=TOOL)
    assert response.status_code == 503
    assert "tool_choice excludes" in response.text


@pytest.mark.parametrize("stream", [False, True])
def test_completion_maps_errors_without_leaking_key(backend, proxy, caplog, stream):
    caplog.set_level(logging.DEBUG)
    error = {"message": f"bad value for {API_KEY}", "param": "temperature"}
    cases = [
        (ErrorResponse(400, error), 400, None, "bad value for [redacted]"),
        (ErrorResponse(422, "no such field"), 400, None, "no such field"),
        ([{"error": error | {"code": 400}}], 400, None, "bad value"),
        (ErrorResponse(429, error, {"Retry-After": "17"}), 429, "17", "rate limit"),
        (ErrorResponse(503, error, {"Retry-After": "30"}), 503, "30", "status 503"),
        (ErrorResponse(404, error), 503, "2", "RAPPORT_BACKEND_MODEL"),
        (ErrorResponse(200, error), 503, "2", "event stream"),
        ([{"choices": "none"}], 503, "2", "unknown format"),
        (ErrorResponse(401, error), 503, "2", "API key"),
    ]
    for reply, expected_status, expected_retry_after, expected_text in cases:
        backend.respond = lambda _, reply=reply: reply
        response = post_completion(proxy, stream=stream)
        assert response.status_code == expected_status
        assert response.headers.get("Retry-After") == expected_retry_after
        assert expected_text in response.text
        assert API_KEY not in response.text
    assert "API key" in proxy.get_status()["problem"]
    assert API_KEY not in caplog.text + json.dumps(proxy.get_status())
    backend.respond = lambda _: "Back."
    proxy.send_chat()
    assert proxy.get_status()["problem"] is None


def test_completion_redacts_credentials_of_backend_url(backend, start_proxy):
    url = backend.url.replace("://", "://ann:hunter%402@") + "?v=1&token=query-secret"
    proxy = start_proxy(backend_url=url)
    echo = "hunter@2, Basic YW5uOmh1bnRlckAy, query-secret: 1 field is invalid"
    backend.respond = lambda _: ErrorResponse(400, echo)
    expected = "[redacted], Basic [redacted], [redacted]: 1 field is invalid"
    assert expected in post_completion(proxy).text


def test_completion_retries_recoverable_errors(backend, proxy):
    replies = [
        ErrorResponse(429, headers={"Retry-After": "Thu, 01 Jan 1970 00:00:00 GMT"}),
        ErrorResponse(400, {"message": "Use 'max_completion_tokens' instead."}),
        "Done.",
    ]
    backend.respond = lambda _: replies.pop(0)
    assert proxy.send_chat()["reply"] == "Done."
    assert "max_tokens" not in backend.bodies[-1]
    assert backend.bodies[-1]["max_completion_tokens"] == 24


def test_completion_interrupted_stream_is_error_and_not_logged(backend, proxy):
    endings = [], [{"error": {"message": "crash"}}], [build_chunk("insufficient_system_resource")]
    for ending in endings:
        backend.respond = lambda _, ending=ending: [build_chunk(content="Half"), *ending]
        assert post_completion(proxy).status_code == 503
        assert list(parse_events(post_completion(proxy, stream=True)))[-1][0] == "error"
    assert proxy.get_status()["replies"] == 0


def test_completion_keeps_reply_if_backend_stalls_after_done(backend, start_proxy):
    backend.respond = lambda _: [*build_text_chunks("Complete."), DONE, HANG]
    assert start_proxy(backend_timeout_seconds=5).send_chat()["reply"] == "Complete."


def test_completion_accepts_chunk_variants(backend, proxy):
    backend.respond = lambda _: [
        build_chunk(reasoning="Half an emoji: \ud83d"),
        build_chunk(content="Cut") | {"usage": {"prompt_tokens": 3, "completion_tokens": None}},
        {"choices": [{"delta": None, "finish_reason": "model_length"}]},
    ]
    choice = proxy.send_completion()["choices"][0]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Cut", "length")
    assert choice["message"]["reasoning_content"] == "Half an emoji: \ufffd"


def test_discover_server_retries_after_rate_limit(backend, start_proxy):
    backend.routes["/api/version"] = ErrorResponse(429)
    proxy = start_proxy()
    imitate_ollama(backend)
    assert post_completion(proxy, min_p=0.1).json()["error"]["param"] == "min_p"


def test_completion_context_overflow_drops_oldest_turns(backend, proxy):
    backend.respond = lambda body: OVERFLOW if len(body["messages"]) > 4 else "Fits."
    messages = [
        {"role": "assistant" if index % 2 else "user", "content": f"turn {index}"}
        for index in range(15)
    ]
    row = proxy.get_logged_reply(proxy.send_completion(messages=messages)["id"])
    assert row.messages[1:] == backend.bodies[-1]["messages"][1:]
    assert (row.messages[0]["role"], row.messages[1:]) == ("system", messages[-3:])

    backend.respond = lambda _: OVERFLOW
    response = post_completion(proxy, messages=messages, stream=True)
    assert response.status_code == 400
    assert response.json()["error"]["code"] == "context_length_exceeded"


def test_completion_context_overflow_drops_only_frontend_tools(backend, proxy):
    backend.respond = lambda body: OVERFLOW if "tools" in body else "Fits."
    assert post_completion(proxy, tools=[TOOL]).status_code == 400
    messages = [{"role": role, "content": "Text"} for role in ("user", "assistant", "user")]
    reply_id = proxy.send_completion(messages=messages, tools=OPEN_WEBUI_TOOLS)["id"]
    assert proxy.get_logged_reply(reply_id).learn
    assert backend.bodies[-1]["messages"][1:] == messages

    messages.insert(0, ATTACHED_KNOWLEDGE)
    reply_id = proxy.send_completion(messages=messages, tools=OPEN_WEBUI_TOOLS)["id"]
    assert not proxy.get_logged_reply(reply_id).learn
    assert "Function Calling: Legacy" in proxy.get_status()["problem"]


def test_completion_times_out_despite_keep_alive_comments(backend, start_proxy):
    proxy = start_proxy(backend_timeout_seconds=0.5)
    backend.respond = lambda _: [HANG]
    response = post_completion(proxy)
    assert (response.status_code, "0.5 seconds" in response.text) == (503, True)


@pytest.mark.parametrize(("stream", "chunk_count"), [(False, 0), (True, 0), (True, 1)])
def test_chat_disconnect_aborts_backend_request(backend, proxy, stream, chunk_count):
    backend.respond = lambda _: [*[build_chunk(content="Once")] * chunk_count, HANG]
    body = json.dumps({"message": "Story", "stream": stream})
    url = httpx.URL(proxy.url)
    with socket.create_connection((url.host, url.port), TIMEOUT_SECONDS) as client:
        client.sendall(
            f"POST /v1/chat HTTP/1.1\r\nHost: {url.host}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        wait_until(lambda: backend.bodies, "the backend's request")
        received = b""
        while chunk_count and b"Once" not in received:
            received += client.recv(4096)
    assert backend.client_disconnected.wait(TIMEOUT_SECONDS)
    wait_until(lambda: proxy.get_status()["replies_running"] == 0, "a free slot")
    wait_until(lambda: proxy.get_status()["replies"] == chunk_count, "the partial reply")


def test_chat_grounded_reply_falls_back_to_excerpt(backend, proxy):
    add_document(proxy)
    for reply, expected_text, expected_source in [
        ("It is $40 a day.", "It is $40 a day.", "generated"),
        ("It is $99 a day.", EXCERPT, "excerpt"),
        (OVERFLOW, EXCERPT, "excerpt"),
        (ErrorResponse(500), EXCERPT, "excerpt"),
    ]:
        backend.respond = lambda _, reply=reply: reply
        response = proxy.send_chat(QUESTION, temperature=0)
        assert (response["reply"], response["source"]) == (expected_text, expected_source)
        assert response["citations"][0]["document"] == "hire.md"
    assert EXCERPT in backend.bodies[0]["messages"][0]["content"]


def test_chat_small_model_quotes_and_ignored_fields_are_refused(backend, start_proxy):
    imitate_ollama(backend, parameter_count=360_000_000)
    proxy = start_proxy()
    for fields in ({"top_k": 5}, {"logit_bias": {"1": 1}}):
        assert post_completion(proxy, **fields).json()["error"]["param"] in fields
    response = post_completion(proxy, tools=[TOOL], tool_choice="required")
    assert (response.status_code, response.json()["error"]["param"]) == (400, "tool_choice")
    proxy.send_completion(tools=[TOOL])
    assert "tools" not in backend.bodies[0]
    add_document(proxy)
    assert proxy.send_chat(QUESTION, temperature=0)["source"] == "excerpt"
    assert len(backend.bodies) == 1


@pytest.mark.slow
def test_service_starts_before_backend(backend, start_proxy):
    backend.is_down = True
    proxy = start_proxy()
    assert post_completion(proxy).status_code == 503
    add_document(proxy)
    assert proxy.send_chat(QUESTION, temperature=0)["reply"] == EXCERPT
    backend.is_down = False
    wait_until(lambda: proxy.send_chat(QUESTION, temperature=0)["source"] == "generated", "a reply")


@pytest.mark.slow
def test_selector_and_ratings_survive_change_of_backend(backend, start_bot, training):
    options = {"round_interval_seconds": 0, "knowledge_only": False}
    bot = add_answers(start_bot(backend_url=backend.url, backend_model="first", **options))
    bot.add_rated_reply(message="zzz")
    checksum = train_selector_version(bot).checksums[SELECTOR_FILE]
    assert training.calls == []

    for overrides in ({"backend_url": backend.url, "backend_model": "second"}, {}):
        previous_base = bot.runner.base
        bot = start_bot(**overrides, **options)
        assert bot.runner.base != previous_base
        assert bot.get_version(bot.get_status("live_version")).checksums[SELECTOR_FILE] == checksum

    bot.run_round()
    (rated,) = training.dataset.rated
    assert rated.episode.token_ids == bot.runner.policies.pretrained.renderer.encode_reply(
        "Hello there."
    )


@pytest.mark.parametrize(
    ("variables", "expected_name"),
    [
        ({"BACKEND_MODEL": "a"}, "BACKEND_MODEL"),
        ({"BACKEND_URL": "http://127.0.0.1:1", "VLLM_URL": "http://127.0.0.1:2"}, "VLLM_URL"),
        ({"BACKEND_API_KEY": f"{API_KEY}\n"}, "BACKEND_API_KEY"),
    ],
)
def test_settings_reject_invalid_backend(monkeypatch, variables, expected_name):
    for name, value in variables.items():
        monkeypatch.setenv(f"RAPPORT_{name}", value)
    with pytest.raises(StartupError, match=f"RAPPORT_{expected_name}") as raised:
        Settings.from_environment()
    assert API_KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\n<think>Hmm, a < b.</think>\n\nHello", ("Hello", "Hmm, a < b.")),
        ("<think>Cut off </th", ("", "Cut off </th")),
        (" <table> and <think>", (" <table> and <think>", "")),
        ("<thi", ("<thi", "")),
    ],
)
def test_split_text_is_independent_of_chunking(text, expected):
    for chunks in ([text], list(text)):
        splitter = ThinkTagSplitter()
        parts = [*map(splitter.split_text, chunks), splitter.split_text("", is_last=True)]
        assert tuple(map("".join, zip(*parts, strict=True))) == expected
