"""Builds the body of a chat completion request, in the dialect of the server that receives it."""

from dataclasses import asdict
from typing import Literal

from app.errors import RequestError
from app.serving.backends.chat_generation import ChatGeneration
from app.serving.backends.http_client import Json
from model.text.renderer import clean_text
from model.types import ChatOptions, Message, ResponseFormat, SamplingParams

type Dialect = Literal["ollama", "llama.cpp", "generic"]

# Left out at these values, since a hosted API rejects the fields that it doesn't know.
_NEUTRAL_SAMPLING_FIELDS: Json = {
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "seed": None,
    "stop": (),
    "ignore_eos": False,
}
# Ollama 0.24 answers 200 and ignores these.
_FIELDS_IGNORED_BY_OLLAMA = (
    "top_k",
    "min_p",
    "repetition_penalty",
    "logit_bias",
    "ignore_eos",
    "tool_choice",
    "continue_final_message",
)
# llama-server's own defaults for these are not neutral.
_LLAMA_CPP_TRUNCATION_FIELDS = ("top_p", "top_k", "min_p")
_MAX_SEED = 2**31  # llama.cpp's seed has 32 bits, and its highest value means "random"


def build_request_body(generation: ChatGeneration, model: str, dialect: Dialect) -> Json:
    """Return the body, or raise `RequestError` for a field that `dialect` would ignore."""
    body = {
        "model": model,
        "messages": [_format_message(message) for message in generation.get_sent_messages()],
        "stream": True,
        "stream_options": {"include_usage": True},
        **_build_sampling_fields(generation.sampling, dialect),
        **_build_option_fields(generation.chat_options),
    }
    if generation.reports_logprobs:
        # With top_logprobs=0, llama-server returns no log-probs at all.
        body |= {"logprobs": True, "top_logprobs": max(generation.sampling.top_logprobs, 1)}
    for name in _FIELDS_IGNORED_BY_OLLAMA:
        if dialect == "ollama" and name in body:
            raise RequestError(f"{name}: the backend, Ollama, doesn't support this value.", name)
    if dialect == "llama.cpp" and "repetition_penalty" in body:
        body["repeat_penalty"] = body.pop("repetition_penalty")
    return body


def _build_sampling_fields(sampling: SamplingParams, dialect: Dialect) -> Json:
    values = asdict(sampling)
    fields = {
        name: values[name]
        for name, neutral_value in _NEUTRAL_SAMPLING_FIELDS.items()
        if values[name] != neutral_value
    }
    if dialect == "llama.cpp":
        set_names = set(_LLAMA_CPP_TRUNCATION_FIELDS) - set(sampling.unset_fields)
        fields |= {name: values[name] for name in set_names}
    # Without a temperature, Ollama samples at 1. Hosted reasoning models reject any other value.
    if dialect == "ollama" or "temperature" not in sampling.unset_fields:
        fields["temperature"] = sampling.temperature
    if sampling.top_p == 0:  # keeps only the top token, but servers reject 0 or read it as unset
        del fields["top_p"]
        fields["temperature"] = 0
    if sampling.seed is not None:
        fields["seed"] = sampling.seed % _MAX_SEED
    return fields | {"max_tokens": sampling.max_tokens}


def _build_option_fields(options: ChatOptions) -> Json:
    fields: Json = {}
    if options.tools:
        fields["tools"] = [tool.to_json() for tool in options.tools]
        if options.tool_choice != "auto":
            fields["tool_choice"] = options.tool_choice
        if not options.parallel_tool_calls:
            fields["parallel_tool_calls"] = False
    if options.response_format:
        fields["response_format"] = _format_response_format(options.response_format)
    if options.reasoning_effort:
        fields["reasoning_effort"] = options.reasoning_effort
    if options.continue_final_message:
        fields |= {"continue_final_message": True, "add_generation_prompt": False}
    return fields


def _format_response_format(response_format: ResponseFormat) -> Json:
    if response_format.schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": asdict(response_format)}


def _format_message(message: Message) -> Json:
    fields: Json = {"role": message.role, "content": clean_text(message.content)}
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        fields["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in message.tool_calls
        ]
    return fields
