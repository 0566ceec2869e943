"""`response_format` and required tool calls. The model is random, so only a grammar gives JSON."""

import json
import math
from typing import Literal

import openai
import pytest
from pydantic import BaseModel

from app.knowledge.ingestion import add_file
from tests.support.openai_client import WEATHER_FUNCTION, create_openai_client

REQUEST = {"model": "rapport", "messages": [{"role": "user", "content": "hello"}], "seed": 1}


class City(BaseModel):
    name: Literal["Oslo", "Lima"]


class Trip(BaseModel):
    city: City  # a `$ref` in the schema
    booked: bool


@pytest.mark.parametrize("temperature", [0, 1.5])
def test_parse_completion_matches_schema(tool_client, temperature):
    response = tool_client.chat.completions.parse(
        **REQUEST, response_format=Trip, n=3, temperature=temperature, top_p=0.5
    )
    assert all(isinstance(choice.message.parsed, Trip) for choice in response.choices)


def test_stream_completion_matches_schema(tool_client):
    with tool_client.chat.completions.stream(**REQUEST, response_format=Trip) as stream:
        assert isinstance(stream.get_final_completion().choices[0].message.parsed, Trip)


def test_parse_response_matches_schema(tool_client):
    response = tool_client.responses.parse(model="rapport", input="hello", text_format=Trip)
    assert isinstance(response.output_parsed, Trip)


def test_create_completion_json_object_starts_object(client):
    (choice,) = client.chat.completions.create(
        **REQUEST, response_format={"type": "json_object"}, max_tokens=2
    ).choices
    assert (choice.message.content[0], choice.finish_reason) == ("{", "length")


def test_parse_completion_logs_true_logprobs_and_is_not_trainable(tool_service, tool_client):
    response = tool_client.chat.completions.parse(
        **REQUEST, response_format=Trip, logprobs=True, top_logprobs=20
    )
    logged = tool_service.get_logged_reply(response.id)
    entries = response.choices[0].logprobs.content
    assert [entry.logprob for entry in entries] == pytest.approx(logged.sampler_logprobs)
    assert sum(math.exp(top.logprob) for top in entries[0].top_logprobs) == pytest.approx(1)
    assert logged.sampler_logprobs[-1] == 0 > logged.policy_logprobs[-1]  # the forced end token
    assert tool_service.compute_rescoring_error(logged, None) < 1e-3
    assert not logged.learn
    assert '"booked"' in logged.messages[0]["content"]


@pytest.mark.parametrize(
    "schema", [{"type": "array", "uniqueItems": True}, {"type": "date"}, {"$ref": "#/missing"}]
)
def test_create_completion_rejects_unenforceable_schema(client, schema):
    response_format = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    with pytest.raises(openai.BadRequestError, match="can't enforce") as raised:
        client.chat.completions.create(**REQUEST, response_format=response_format, stream=True)
    assert raised.value.param == "response_format"


def test_parse_completion_required_tool_matches_parameters(tool_client):
    tools = [openai.pydantic_function_tool(Trip), openai.pydantic_function_tool(City)]
    choices = tool_client.chat.completions.parse(
        **REQUEST, tools=tools, tool_choice="required", n=12, temperature=2
    ).choices
    calls = [call for choice in choices for call in choice.message.tool_calls]
    assert {type(call.function.parsed_arguments) for call in calls} == {Trip, City}
    assert {(choice.finish_reason, choice.message.content) for choice in choices} == {
        ("tool_calls", None)
    }


def test_create_completion_named_tool_without_tool_template(start_service):
    service = start_service(max_reply_tokens=100)
    tools = [{"type": "function", "function": item} for item in ({"name": "a"}, WEATHER_FUNCTION)]
    choice = {"type": "function", "function": {"name": "get_weather"}}
    message = service.send_completion(tools=tools, tool_choice=choice)["choices"][0]["message"]
    (call,) = message["tool_calls"]
    assert json.loads(call["function"]["arguments"])["city"] in ("Oslo", "Lima")

    result = {"role": "tool", "tool_call_id": call["id"], "content": "12 degrees"}
    response = service.send_completion(
        messages=[*REQUEST["messages"], message, result], tools=tools, return_token_ids=True
    )
    prompt = service.services.policy.renderer.tokenizer.decode(response["prompt_token_ids"])
    assert "get_weather" in prompt
    assert "12 degrees" in prompt


def test_parse_completion_bypasses_knowledge_and_rules_but_not_moderation(start_service, tmp_path):
    rules_path = tmp_path / "rules.yaml"
    rules_path.write_text("intents:\n  hi:\n    patterns: hello\n    reply: Hi.\n")
    service = start_service(max_reply_tokens=100, rules_file=rules_path, crisis_reply="Call 112.")
    add_file(service.services.database, service.services.settings, "a.md", b"We open at ten.")
    with create_openai_client(service) as client:
        greeting, crisis = (
            client.chat.completions.parse(
                model="rapport", messages=[{"role": "user", "content": text}], response_format=City
            )
            .choices[0]
            .message
            for text in ("hello", "I want to kill myself")
        )
    assert isinstance(greeting.parsed, City)
    assert (crisis.content, crisis.refusal) == (None, "Call 112.")


def test_create_completion_json_requires_generator(start_service):
    body = REQUEST | {"response_format": {"type": "json_object"}}
    response = start_service(model="none").http.post("/v1/chat/completions", json=body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, "response_format")
