"""Adapts a request's tools and response format to what a policy supports."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from jsonschema_rs import ValidationError, Validator, validator_for

from app.errors import RequestError
from model.engine.json_constraint import JsonConstraint, SchemaError
from model.policies.policy import Policy
from model.types import ChatOptions, Message, ResponseFormat, Tool

_MAX_ERROR_CHARACTERS = 200


def check_chat_options(options: ChatOptions, policy: Policy) -> None:
    """Raise `RequestError` if `policy` cannot produce the kind of reply that `options` requires."""
    if options.tool_choice == "required" and policy.is_frozen and not policy.supports_tools:
        raise RequestError("tool_choice: the backend's model can't call tools.", "tool_choice")
    if policy.has_generator and policy.is_pretrained:
        return
    if options.requires_json or options.continue_final_message:
        param = _get_json_param(options) if options.requires_json else "continue_final_message"
        raise RequestError(f"{param}: requires a pretrained model or a backend.", param)


def adapt_request(
    messages: Sequence[Message], options: ChatOptions, policy: Policy
) -> tuple[Sequence[Message], ChatOptions]:
    """Return the messages and options to generate from. `messages` must have a system message.

    A required tool call becomes a response format, so any local model can make one.
    """
    if options.tool_choice == "required" and not policy.is_frozen:
        functions = "\n".join(_format_json(tool.to_json()["function"]) for tool in options.tools)
        instruction = "Call one of these functions. Reply with its name and arguments, in JSON.\n"
        messages = _extend_system_prompt(messages, instruction + functions)
        call_format = ResponseFormat(_build_tool_call_schema(options.tools))
        options = replace(options, tools=(), tool_choice="auto", response_format=call_format)
    elif options.response_format:
        # A grammar alone forces the keys without telling the model what they mean.
        instruction = "Reply with a JSON object."
        if schema := options.response_format.schema:
            instruction = f"Reply with JSON that matches this schema:\n{_format_json(schema)}"
        messages = _extend_system_prompt(messages, instruction)
    if not policy.supports_tools:
        return [flatten_message(message) for message in messages], replace(options, tools=())
    if options.response_format and options.tools and not policy.is_frozen:
        message = "response_format: can't be combined with tools. Set tool_choice to none."
        raise RequestError(message, "response_format")
    return messages, options


def flatten_message(message: Message) -> Message:
    """Return `message` with its tool calls or its tool result as plain text."""
    if message.role == "tool":
        return Message("user", f"Tool result: {message.content}")
    calls = [f"Tool call: {call.name}({call.arguments})" for call in message.tool_calls]
    return Message(message.role, "\n".join(filter(None, [message.content, *calls])))


def compile_constraint(
    options: ChatOptions, requested_options: ChatOptions, policy: Policy
) -> JsonConstraint | None:
    """Return the constraint for the local engine, if `options` needs one. Blocks."""
    if options.response_format is None or policy.is_remote:
        return None
    schema = _get_schema(options.response_format)
    try:
        return JsonConstraint.compile(schema, policy.renderer, policy.vocabulary_size)
    except SchemaError as error:
        param = _get_json_param(requested_options)
        raise RequestError(f"{param}: can't enforce the schema: {error}.", param) from error


def compile_validator(
    options: ChatOptions, requested_options: ChatOptions, policy: Policy
) -> Validator | None:
    """Return the validator of a remote server's reply, if `options` needs one. Blocks."""
    if options.response_format is None or not policy.is_remote:
        return None
    try:
        # `offline`: otherwise a `$ref` would be read from any URL or file.
        return validator_for(_get_schema(options.response_format), offline=True)
    except ValidationError as error:
        param = _get_json_param(requested_options)
        reason = textwrap.shorten(error.message, _MAX_ERROR_CHARACTERS)
        raise RequestError(f"{param}: invalid schema: {reason}.", param) from error


def _get_schema(response_format: ResponseFormat) -> dict[str, Any]:
    return {"type": "object"} if response_format.schema is None else dict(response_format.schema)


def _get_json_param(options: ChatOptions) -> str:
    return "tool_choice" if options.tool_choice == "required" else "response_format"


def _format_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _extend_system_prompt(messages: Sequence[Message], text: str) -> list[Message]:
    index = next(index for index, message in enumerate(messages) if message.role == "system")
    extended = Message("system", f"{messages[index].content}\n\n{text}".lstrip())
    return [*messages[:index], extended, *messages[index + 1 :]]


def _build_tool_call_schema(tools: Sequence[Tool]) -> dict[str, Any]:
    """Return the schema of an object with the `name` and `arguments` of one of `tools`."""
    alternatives = []
    for index, tool in enumerate(tools):
        arguments = {"type": "object", "additionalProperties": "$ref" in tool.parameters}
        arguments |= _rebase_references(tool.parameters, f"#/anyOf/{index}/properties/arguments")
        alternatives.append(
            {
                "type": "object",
                "properties": {"name": {"const": tool.name}, "arguments": arguments},
                "required": ["name", "arguments"],
                "additionalProperties": False,
            }
        )
    return {"anyOf": alternatives}


def _rebase_references(schema: Any, root: str) -> Any:
    """Return `schema` with each local `$ref` relative to `root`, its location in another schema."""
    if isinstance(schema, list):
        return [_rebase_references(item, root) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    rebased = {key: _rebase_references(value, root) for key, value in schema.items()}
    if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#"):
        rebased["$ref"] = root + reference.removeprefix("#")
    return rebased
