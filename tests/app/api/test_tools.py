"""Tools that the model may call, reasoning, and the tools of Open WebUI."""

import json

import pytest

from app.knowledge.ingestion import add_file
from tests.support.openai_client import WEATHER_CALL_TEXT, WEATHER_FUNCTION, encode_model_output

QUESTION = {"role": "user", "content": "Why do zebras yodel?"}
TOOLS = [{"type": "function", "function": WEATHER_FUNCTION}]
SHEET = b"question,answer\nHow do I get a refund?,Within 45 days.\n"


def build_tools(*names, description=""):
    functions = [{"name": name, "description": description} for name in names]
    return [{"type": "function", "function": function} for function in functions]


OPEN_WEBUI_TOOLS = build_tools("calculate_timestamp", "query_knowledge_files")
ATTACHED_KNOWLEDGE = {
    "role": "system",
    "content": '<attached_knowledge>\n<knowledge type="collection" id="1"/>\n</attached_knowledge>',
}
ATTACHED_FILE = {
    "role": "user",
    "content": '<attached_files>\n<file type="chat" id="1"/>\n</attached_files>\n\nSummarize it.',
}
INLINED_SOURCE = {"role": "system", "content": '<source id="1">The text.</source>'}


def create_completion(client, streamed, **fields):
    fields = {"model": "rapport", "messages": [QUESTION], **fields}
    if not streamed:
        return client.chat.completions.create(**fields)
    with client.chat.completions.stream(**fields) as stream:
        return stream.get_final_completion()


@pytest.mark.parametrize("streamed", [False, True])
def test_create_completion_tool_round_trip(tool_service, tool_client, fake_sampler, streamed):
    fake_sampler.forced_token_ids = encode_model_output(tool_service, WEATHER_CALL_TEXT * 2)
    response = create_completion(tool_client, streamed, tools=TOOLS)
    (choice,) = response.choices
    calls = choice.message.tool_calls
    assert (choice.finish_reason, len({call.id for call in calls})) == ("tool_calls", 2)
    assert json.loads(calls[0].function.arguments) == {"city": "Oslo"}
    assert not choice.message.content
    assert not tool_service.get_logged_reply(response.id).learn

    fake_sampler.forced_token_ids = encode_model_output(tool_service, "Cold.")
    results = [{"role": "tool", "tool_call_id": call.id, "content": "2 C"} for call in calls]
    messages = [QUESTION, choice.message, *results]
    answer = create_completion(tool_client, streamed, messages=messages, tools=TOOLS)
    logged = tool_service.get_logged_reply(answer.id)
    assert "tool\n2 C" in tool_service.services.policy.renderer.tokenizer.decode(logged.prompt_ids)
    assert (answer.choices[0].message.content, logged.learn) == ("Cold.", False)

    messages += [answer.choices[0].message, QUESTION]
    follow_up = create_completion(tool_client, streamed, messages=messages, tools=TOOLS)
    assert tool_service.get_logged_reply(follow_up.id).learn


def test_create_completion_tool_choice_none_hides_tools(tool_service):
    prompts = [
        tool_service.send_completion(**fields, max_tokens=1, return_token_ids=True)
        for fields in ({}, {"tools": TOOLS, "tool_choice": "none"}, {"tools": TOOLS})
    ]
    plain, hidden, offered = (prompt["prompt_token_ids"] for prompt in prompts)
    assert plain == hidden != offered


@pytest.mark.parametrize("streamed", [False, True])
def test_create_completion_separates_reasoning(tool_service, tool_client, fake_sampler, streamed):
    fake_sampler.forced_token_ids = encode_model_output(tool_service, "<think>Hmm.</think>Yes.")
    response = create_completion(tool_client, streamed, reasoning_effort="low")
    message = response.choices[0].message
    assert (message.reasoning_content, message.content) == ("Hmm.", "Yes.")
    assert tool_service.get_logged_reply(response.id).text == "Yes."


def test_create_completion_knowledge_only_allows_only_tool_calls(
    start_service, tool_model, fake_sampler
):
    service = start_service(model=str(tool_model), max_reply_tokens=100)
    add_file(service.services.database, service.services.settings, "faq.csv", SHEET)
    fake_sampler.forced_token_ids = encode_model_output(service, WEATHER_CALL_TEXT)
    covered = service.send_completion("How do I get a refund?", tools=TOOLS, temperature=0)
    assert covered["source"] == "answer"
    assert service.get_logged_reply(covered["id"]).decision
    call = service.send_completion(messages=[QUESTION], tools=TOOLS)["choices"][0]["message"]

    fake_sampler.forced_token_ids = encode_model_output(service, "For fun.")
    declined = service.send_completion(messages=[QUESTION], tools=TOOLS)
    logged = service.get_logged_reply(declined["id"])
    assert (declined["source"], logged.source, logged.learn) == ("fallback", "fallback", True)
    assert declined["choices"][0]["message"]["content"] == service.services.settings.fallback_reply

    result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "2 C"}
    answer = service.send_completion(messages=[QUESTION, call, result], tools=TOOLS)
    assert answer["choices"][0]["message"]["content"] == "For fun."


@pytest.mark.parametrize(
    ("messages", "extra_tools", "is_trainable"),
    [
        ([QUESTION], [], True),
        ([INLINED_SOURCE, ATTACHED_FILE], [], True),
        ([ATTACHED_FILE], [], False),
        ([ATTACHED_KNOWLEDGE, QUESTION], [], False),
        ([QUESTION], build_tools("search_web"), False),
    ],
)
def test_create_completion_open_webui_context_behind_tools(
    start_service, tool_service, messages, extra_tools, is_trainable
):
    fields = {"messages": messages, "tools": OPEN_WEBUI_TOOLS + extra_tools, "max_tokens": 1}
    service = start_service()
    assert service.get_logged_reply(service.send_completion(**fields)["id"]).learn is is_trainable
    assert ("Function Calling: Legacy" in str(service.get_status()["problem"])) is not is_trainable
    assert tool_service.get_logged_reply(tool_service.send_completion(**fields)["id"]).learn


def test_create_completion_oversized_tools_are_dropped_only_for_open_webui(tool_service):
    tools = build_tools("large", description="~" * 5000)
    body = {"messages": [QUESTION], "tools": tools, "max_tokens": 1}
    error = tool_service.http.post("/v1/chat/completions", json=body).json()["error"]
    assert error["code"] == "context_length_exceeded"
    tools += OPEN_WEBUI_TOOLS
    assert tool_service.get_logged_reply(tool_service.send_completion(**body)["id"]).learn
    body["messages"].insert(0, ATTACHED_KNOWLEDGE)
    assert not tool_service.get_logged_reply(tool_service.send_completion(**body)["id"]).learn
