"""The Responses API, through OpenAI's own client."""

import openai
import pytest

from app.store.tables.responses import StoredResponse
from tests.support.openai_client import (
    WEATHER_CALL_TEXT,
    WEATHER_FUNCTION,
    create_openai_client,
    encode_model_output,
)

TOOLS = [{"type": "function", **WEATHER_FUNCTION}]


def create_response(client, text="hello", *, streamed=False, **fields):
    fields = {"model": "rapport", "input": text, **fields}
    if not streamed:
        return client.responses.create(**fields)
    with client.responses.stream(**fields) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    response = events[-1].response
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == response.output_text
    done_ids = [event.item.id for event in events if event.type == "response.output_item.done"]
    assert done_ids == [item.id for item in response.output]
    return response


def get_history(service, response):
    return [tuple(turn.values()) for turn in service.get_logged_reply(response.id).messages]


@pytest.mark.parametrize("streamed", [False, True])
def test_create_response_is_logged_and_rated(service, client, fake_sampler, streamed):
    fake_sampler.forced_token_ids = encode_model_output(service, "hi 🙂")
    response = create_response(client, streamed=streamed, user="ann")
    logged = service.get_logged_reply(response.id)
    assert (response.status, response.output_text, logged.learn) == ("completed", "hi 🙂", True)
    assert response.usage.total_tokens == len(logged.prompt_ids + logged.token_ids)
    service.send_rating(reply_id=response.id, user="ann", score=1)

    truncated = create_response(client, streamed=streamed, max_output_tokens=1)
    assert (truncated.status, truncated.usage.output_tokens) == ("incomplete", 1)
    assert truncated.incomplete_details.reason == "max_output_tokens"


def test_create_response_continues_previous_until_erased(service_on_each_database):
    service = service_on_each_database
    with create_openai_client(service) as client:
        first = create_response(client, "one", instructions="Be brief.", user="ann")
        second = create_response(client, "two", previous_response_id=first.id)
        third = create_response(client, "3", previous_response_id=second.id, instructions="Rhyme.")
        assert get_history(service, third) == [
            ("system", "Rhyme."),
            ("user", "one"),
            ("assistant", first.output_text),
            ("user", "two"),
            ("assistant", second.output_text),
            ("user", "3"),
        ]
        with pytest.raises(openai.NotFoundError, match="previous_response_id"):
            create_response(client, previous_response_id=first.id, user="bob")
    service.admin.post("/v1/admin/erasures", json={"user": "ann"}).raise_for_status()
    assert service.count_rows(StoredResponse) == 0


def test_create_response_opt_outs(service, client):
    unstored = create_response(client, store=False)
    assert not service.get_logged_reply(unstored.id).learn
    with pytest.raises(openai.NotFoundError):
        create_response(client, previous_response_id=unstored.id)
    private = create_response(client, extra_body={"learn": False})
    follow_up = create_response(client, previous_response_id=private.id)
    assert not service.get_logged_reply(follow_up.id).learn


@pytest.mark.parametrize("streamed", [False, True])
def test_create_response_tool_round_trip(tool_service, tool_client, fake_sampler, streamed):
    output = f"<think>Hmm.</think>Wait.{WEATHER_CALL_TEXT}"
    fake_sampler.forced_token_ids = encode_model_output(tool_service, output)
    first = create_response(tool_client, streamed=streamed, tools=TOOLS)
    reasoning, _, call = first.output
    assert (reasoning.content[0].text, first.output_text) == ("Hmm.", "Wait.")

    question = {"role": "user", "content": [{"type": "input_text", "text": "hello"}]}
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "2 C"}
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    for fields in (
        {"input": [result], "previous_response_id": first.id},
        {"input": [question, *first.output, result]},
        {"input": [question, *references, result]},  # as Vercel's AI SDK sends
    ):
        answer = create_response(tool_client, tools=TOOLS, max_output_tokens=1, **fields)
        assert get_history(tool_service, answer)[1:] == [
            ("user", "hello"),
            ("assistant", f"Wait.\nTool call: get_weather({call.arguments})"),
            ("user", "Tool result: 2 C"),
        ]


def test_stream_events_reports_generation_error(client, fake_sampler):
    fake_sampler.error = RuntimeError("out of memory")
    with pytest.raises(openai.APIError, match="The server failed"):
        list(client.responses.create(model="rapport", input="hello", stream=True))


LONG_HISTORY = [{"role": role, "content": "~" * 2000} for role in ("user", "assistant", "user")]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": []}, "input"),
        ({"input": [{"type": "function_call_output", "call_id": "a", "output": ""}]}, "input"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].message.content",
        ),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": TOOLS, "tool_choice": {"type": "file_search"}}, "tool_choice"),
        ({"background": True}, "background"),
        ({"extra_body": {"response_format": {"type": "json_object"}}}, "response_format"),
        ({"extra_body": {"stop": ["."]}}, "stop"),
        ({"extra_body": {"functions": [{"name": "clock"}]}}, "functions"),
        ({"extra_body": {"web_search_options": {}}}, "web_search_options"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"include": ["message.output_text.logprobs"]}, "include"),
        ({"input": LONG_HISTORY, "truncation": "disabled"}, "truncation"),
    ],
)
def test_create_response_invalid_field(client, fields, param):
    with pytest.raises(openai.BadRequestError) as raised:
        create_response(client, **fields)
    assert raised.value.param == param
