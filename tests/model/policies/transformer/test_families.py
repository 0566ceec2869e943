"""Each model family's prompts and replies, with templates that imitate the real ones."""

import json
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest

from model.engine.detokenizer import decode_answer_tokens
from model.engine.generation import Generation
from model.errors import PromptError
from model.policies.transformer.rag_prompt import add_passages
from model.policies.transformer.renderer import ChatTemplateRenderer
from model.training.offline.on_policy import decode_reply
from model.types import (
    DEFAULT_CHAT_OPTIONS,
    ChatOptions,
    Message,
    ResponseFormat,
    SamplingParams,
    Token,
    TokenizedExample,
    Tool,
    ToolCall,
)
from tests.support.model_families import FAMILIES, build_family_tokenizer

QUESTION = [Message("system", "Be kind."), Message("user", "Hi")]
PARAMETERS = {"properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
WITH_TOOLS = ChatOptions(tools=(Tool("get_weather", "Forecasts.", PARAMETERS),))
WITH_REASONING = ChatOptions(reasoning_effort="high")
TOOL_FAMILIES = [name for name, family in FAMILIES.items() if family.tool_call]

for_each_family = pytest.mark.parametrize("name", FAMILIES)
for_each_tool_family = pytest.mark.parametrize("name", TOOL_FAMILIES)


@cache
def get_renderer(name):
    return ChatTemplateRenderer(build_family_tokenizer(name))


def render_ids(name, messages, options=DEFAULT_CHAT_OPTIONS):
    return get_renderer(name).render_prompt(messages, 10**5, options).ids


def render_text(name, messages, options=DEFAULT_CHAT_OPTIONS):
    token_ids = render_ids(name, messages, options)
    return get_renderer(name).tokenizer.decode(token_ids, skip_special_tokens=False)


def encode_output(name, output):
    renderer = get_renderer(name)
    return [*renderer.tokenizer.encode(output).ids, renderer.end_of_turn_id]


def generate_reply(name, output, options, messages=QUESTION, max_tokens=1000, stop=()):
    """Return the completion of a model that generates `output`: text, or else token ids."""
    events = []
    generation = Generation(
        get_renderer(name),
        render_ids(name, messages, options),
        SamplingParams(max_tokens, stop=stop),
        None,
        events.append,
        chat_options=options,
    )
    token_ids = encode_output(name, output) if isinstance(output, str) else output
    generation.emit_tokens([Token(token_id, 0, 0) for token_id in token_ids])
    *deltas, completion = events
    assert "".join(delta.text for delta in deltas) == completion.text
    assert "".join(delta.reasoning for delta in deltas) == completion.reasoning
    return completion


@for_each_family
def test_generation_separates_reasoning(name):
    output = FAMILIES[name].reply
    completion = generate_reply(name, output, WITH_REASONING, stop=("greets",))
    assert completion.text == "Hello!"
    assert completion.reasoning == ("" if output == "Hello!" else "User greets.")
    assert completion.token_ids == encode_output(name, output)


@for_each_family
def test_decode_answer_tokens_omits_reasoning(name):
    prompt_ids = render_ids(name, QUESTION, WITH_REASONING)
    example = TokenizedExample(prompt_ids, encode_output(name, FAMILIES[name].reply))
    texts = decode_answer_tokens(get_renderer(name), example)
    assert ("".join(texts), len(texts)) == ("Hello!", len(example.token_ids))
    policy = SimpleNamespace(renderer=get_renderer(name))
    assert decode_reply(policy, example.token_ids, prompt_ids) == "Hello!"


@for_each_family
def test_encode_reply_is_parsed_as_answer(name):
    text = "Write <think> and <|channel|> or [THINK]."
    completion = generate_reply(name, get_renderer(name).encode_reply(text), DEFAULT_CHAT_OPTIONS)
    assert (completion.text, completion.reasoning.strip()) == (text, "")


@for_each_family
def test_render_prompt_ends_reasoning_on_request(name):
    options = ChatOptions(reasoning_effort="none")
    assert generate_reply(name, "Hello!", options).text == "Hello!"
    json_options = replace(WITH_REASONING, response_format=ResponseFormat())
    assert render_ids(name, QUESTION, json_options) == render_ids(name, QUESTION, options)
    assert generate_reply(name, '{"a": "<think>"}', json_options).text == '{"a": "<think>"}'


@for_each_family
def test_generation_with_passages_returns_answer(name):
    messages = add_passages(QUESTION, ["A passage."])
    assert generate_reply(name, FAMILIES[name].reply, WITH_REASONING, messages).text == "Hello!"


@for_each_family
def test_render_prompt_removes_earlier_reasoning(name):
    def build_history(reply):
        return [*QUESTION, Message("assistant", reply), Message("user", "<think>a</think>")]

    renderer = get_renderer(name)
    prompt = renderer.render_prompt(build_history("<think>\nHm.\n</think>\n\nHello!"), 1000)
    assert prompt == renderer.render_prompt(build_history("Hello!"), 1000)
    assert prompt.messages[-1].content == "<think>a</think>"


@for_each_family
@pytest.mark.parametrize(
    "roles",
    [
        "system system user",
        "system user user",
        "system assistant user",
        "assistant assistant user",
        "system user assistant system user",
        "user assistant assistant user system user",
    ],
)
def test_render_prompt_keeps_every_message(name, roles):
    messages = [Message(role, f"text-{index}") for index, role in enumerate(roles.split())]
    text = render_text(name, messages)
    assert [text.count(message.content) for message in messages] == [1] * len(messages)


@for_each_family
def test_render_prompt_continues_final_message(name):
    messages = [*QUESTION, Message("assistant", "Once upon")]
    options = ChatOptions(continue_final_message=True)
    assert render_text(name, messages, options).endswith("Once upon")
    assert generate_reply(name, " a time", options, messages).text == " a time"


@for_each_family
def test_render_prompt_escapes_messages_and_tools(name):
    renderer = get_renderer(name)
    added_tokens = renderer.tokenizer.get_added_tokens_decoder()

    def list_control_ids(text):
        messages = [Message("system", text), Message("user", text)]
        options = DEFAULT_CHAT_OPTIONS
        if renderer.supports_tools:
            options = ChatOptions(tools=(Tool(text, text, {"properties": {text: [text]}}),))
            # The arguments spell "<" with a JSON escape, which parsing resolves.
            call = ToolCall(text, text, json.dumps({text: text}).replace("<", "\\u003c"))
            messages += [Message("assistant", text, (call,)), Message("tool", text, (), text)]
        token_ids = render_ids(name, messages, options)
        return [token_id for token_id in token_ids if token_id in added_tokens]

    all_tokens = "".join(token.content for token in added_tokens.values())
    assert list_control_ids(all_tokens) == list_control_ids("plain")


@for_each_family
def test_supports_tools_matches_template(name):
    assert get_renderer(name).supports_tools == (name in TOOL_FAMILIES)


@for_each_tool_family
def test_generation_parses_tool_call(name):
    completion = generate_reply(name, FAMILIES[name].tool_call, WITH_TOOLS)
    (call,) = completion.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Oslo", "days": 2})
    assert (completion.text, completion.finish_reason) == ("", "stop")
    result = Message("tool", "Sunny.", tool_call_id=call.id)
    text = render_text(name, [*QUESTION, Message("assistant", "", (call,)), result], WITH_TOOLS)
    assert text.index("Forecasts.") < text.index("Oslo") < text.index("Sunny.")


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5", "mistral3"])
@pytest.mark.parametrize(("is_parallel", "expected_count"), [(True, 2), (False, 1)])
def test_generation_parses_parallel_tool_calls(name, is_parallel, expected_count):
    options = replace(WITH_TOOLS, parallel_tool_calls=is_parallel)
    call_text = FAMILIES[name].tool_call
    completion = generate_reply(name, f"One moment.{call_text}\n{call_text}", options)
    assert len({call.id for call in completion.tool_calls}) == expected_count
    assert completion.text == "One moment."


@for_each_tool_family
@pytest.mark.parametrize("fault", ["truncated", "unknown function"])
def test_generation_returns_invalid_tool_call_as_text(name, fault):
    output = FAMILIES[name].tool_call
    max_tokens = 1000
    if fault == "truncated":
        max_tokens = len(encode_output(name, output.partition("days")[0]))
    else:
        output = output.replace("get_weather", "get_time")
    completion = generate_reply(name, output, WITH_TOOLS, max_tokens=max_tokens)
    assert completion.tool_calls == ()
    assert "Oslo" in completion.text


@pytest.mark.parametrize(
    "body", ["{Oslo", '["Oslo"]', '{"name": "get_weather", "arguments": "Oslo"}']
)
def test_generation_continues_after_malformed_tool_call(body):
    completion = generate_reply("qwen3", f"<tool_call>{body}</tool_call> Sorry.", WITH_TOOLS)
    assert (completion.text, completion.tool_calls) == (f"{body} Sorry.", ())


def test_generation_keeps_tool_call_text_without_tools():
    output = FAMILIES["qwen3"].tool_call
    completion = generate_reply("qwen3", output, DEFAULT_CHAT_OPTIONS)
    assert (completion.text, completion.tool_calls) == (output, ())


def test_render_prompt_rejects_invalid_tool_arguments():
    call = Message("assistant", "", (ToolCall("call_1", "get_weather", "{"),))
    with pytest.raises(PromptError, match="call_1 are not JSON"):
        render_ids("qwen3", [*QUESTION, call], WITH_TOOLS)
