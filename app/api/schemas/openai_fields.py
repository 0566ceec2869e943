"""The request fields that OpenAI's chat and Responses APIs share."""

import json
from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    model_validator,
)

from app.api.schemas.common import TurnFields
from app.errors import RequestError
from app.store.columns import sanitize_text
from app.text_fields import Id, Text, UserName
from model.types import ChatOptions, Message, ResponseFormat, Tool

MAX_MESSAGES = 4096
MAX_TOOLS = 512


def _join_content_parts(content: object) -> object:
    """Return a list of text parts as one string, and null as an empty string."""
    if not isinstance(content, list):
        return "" if content is None else content
    texts = [
        part.get("text", part.get("refusal")) if isinstance(part, dict) else None
        for part in content
    ]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("only text parts are supported")
    return "\n".join(map(str, texts))


def _sanitize_json(value: object) -> object:
    return json.loads(sanitize_text(json.dumps(value, ensure_ascii=False, allow_nan=False)))


Content = Annotated[Text, BeforeValidator(_join_content_parts)]
JsonObject = Annotated[dict[str, JsonValue], AfterValidator(_sanitize_json)]
ReasoningEffort = Annotated[str, Field(pattern="^[a-z]{1,16}$")]


class FunctionIn(BaseModel):
    name: Id = Field(min_length=1)
    description: Text | None = None
    parameters: JsonObject | None = None
    strict: bool | None = None

    def to_tool(self) -> Tool:
        parameters = self.parameters or {"type": "object", "properties": {}}
        return Tool(self.name, self.description or "", parameters, bool(self.strict))


class JsonSchemaIn(BaseModel):
    name: Id = "response"
    json_schema: JsonObject | None = Field(None, alias="schema")
    strict: bool | None = None

    def to_response_format(self) -> ResponseFormat:
        return ResponseFormat(self.json_schema, self.name, bool(self.strict))


class OpenAiRequest(TurnFields):
    # Clients send fields that don't change the reply, such as `service_tier`.
    model_config = ConfigDict(extra="ignore")
    # The fields that would change it, with the values that don't.
    unsupported_fields: ClassVar[dict[str, tuple[object, ...]]] = {}

    model: Text | None = None
    safety_identifier: UserName | None = None  # OpenAI's successor to `user`
    store: bool | None = None  # OpenAI's opt-out from training: false counts as `learn: false`
    stream: bool | None = None
    tool_choice: Annotated[JsonValue, AfterValidator(_sanitize_json)] = None  # it is echoed
    parallel_tool_calls: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _reject_unsupported_fields(cls, body: object) -> object:
        for name, neutral_values in cls.unsupported_fields.items():
            if isinstance(body, dict) and body.get(name) not in (None, *neutral_values):
                raise RequestError(f"{name}: is not supported.", name, "unsupported_parameter")
        return body

    @property
    def allows_learning(self) -> bool:
        return self.learn and self.store is not False

    def build_tool_options(self, functions: Sequence[FunctionIn]) -> ChatOptions:
        """Return the options that `functions` and `tool_choice` determine."""
        tools = tuple(function.to_tool() for function in functions)
        match self.tool_choice:
            case None | "auto" | "required":
                pass
            case "none":
                tools = ()
            case {"type": "function", "function": {"name": name}} | {
                "type": "function",
                "name": name,
            }:
                tools = tuple(tool for tool in tools if tool.name == name)
            case _:
                message = "tool_choice: must be none, auto, required or a function."
                raise RequestError(message, "tool_choice")
        is_required = self.tool_choice not in (None, "auto", "none")
        if is_required and not tools:
            raise RequestError("tool_choice: requires a matching function in tools.", "tool_choice")
        return ChatOptions(
            tools, "required" if is_required else "auto", self.parallel_tool_calls is not False
        )


def check_tool_results(messages: Sequence[Message], param: str) -> None:
    """Raise `RequestError` if a tool result in `messages` follows no call with its id."""
    call_ids: set[str] = set()
    for message in messages:
        call_ids.update(call.id for call in message.tool_calls)
        if message.role == "tool" and message.tool_call_id not in call_ids:
            raise RequestError(
                f"{param}: a tool result has the id {message.tool_call_id!r}, of no earlier call.",
                param,
            )
