"""OpenAI's own client, and a tiny model whose template has tools and reasoning."""

from pathlib import Path

import openai

from tests.support.service import Service
from tests.support.tiny_model import build_tokenizer, save_model

_TOOL_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content.split('</think>')[-1] }}"
    "{% for call in message.tool_calls or [] %}"
    "<tool_call>{{ call.function | tojson }}</tool_call>"
    "{% endfor %}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WEATHER_FUNCTION = {
    "name": "get_weather",
    "parameters": {
        "type": "object",
        "properties": {"city": {"enum": ["Oslo", "Lima"]}},
        "required": ["city"],
    },
}
WEATHER_CALL_TEXT = '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>'


def create_openai_client(service: Service) -> openai.OpenAI:
    """Return a client that also validates each response against OpenAI's types."""
    return openai.OpenAI(
        base_url=f"{service.url}/v1",
        api_key="unused",
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
        _strict_response_validation=True,
    )


def save_tool_model(directory: Path) -> Path:
    tokenizer = build_tokenizer(_TOOL_TEMPLATE)
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "<think>", "</think>"])
    return save_model(directory, tokenizer=tokenizer)


def encode_model_output(service: Service, text: str) -> list[int]:
    """Return the ids of a reply in which, unlike in a user's text, markers are control tokens."""
    renderer = service.services.policy.renderer
    return [*renderer.tokenizer.encode(text).ids, renderer.end_of_turn_id]
