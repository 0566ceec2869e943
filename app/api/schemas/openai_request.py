"""OpenAI's chat request, in the variants that clients send."""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, Field

from app.api.identity import Identity
from app.api.schemas.openai_fields import (
    MAX_MESSAGES,
    MAX_TOOLS,
    Content,
    FunctionIn,
    JsonSchemaIn,
    OpenAiRequest,
    ReasoningEffort,
)
from app.errors import RequestError
from app.settings import Settings
from app.text_fields import Id, Text
from model.types import ChatOptions, Message, ResponseFormat, SamplingParams, ToolCall


def _wrap_in_list(stop: object) -> object:
    return [stop] if isinstance(stop, str) else stop


class FunctionCallIn(BaseModel):
    name: Id
    arguments: Text


class ToolCallIn(BaseModel):
    id: Id
    function: FunctionCallIn


class MessageIn(BaseModel):
    """An earlier reply's `reasoning_content` is ignored: reasoning is no part of the history."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content = ""
    tool_calls: list[ToolCallIn] | None = None
    tool_call_id: Id | None = None

    def to_message(self, param: str) -> Message:
        """Return the message, or raise `RequestError` for `param`, its location in the body."""
        if self.role == "assistant":
            calls = (
                ToolCall(call.id, call.function.name, call.function.arguments)
                for call in self.tool_calls or ()
            )
            return Message("assistant", self.content, tuple(calls))
        if "content" not in self.model_fields_set:
            raise RequestError(f"{param}.content: Field required.", f"{param}.content")
        if self.role == "tool":
            return Message("tool", self.content, tool_call_id=self.tool_call_id)
        return Message("user" if self.role == "user" else "system", self.content)


class ToolIn(BaseModel):
    type: Literal["function"]
    function: FunctionIn


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class TemplateKwargs(BaseModel, extra="forbid"):
    enable_thinking: bool | None = None

    def to_reasoning_effort(self) -> str | None:
        return {True: "medium", False: "none", None: None}[self.enable_thinking]


class ResponseFormatIn(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchemaIn | None = None

    def to_response_format(self) -> ResponseFormat | None:
        if self.type != "json_schema":
            return ResponseFormat() if self.type == "json_object" else None
        if self.json_schema is None:
            param = "response_format.json_schema"
            raise RequestError(f"{param}: Field required.", param)
        return self.json_schema.to_response_format()


StopString = Annotated[str, Field(max_length=256)]
TokenId = Annotated[int, Field(ge=0, strict=False)]  # JSON keys are strings
Penalty = Annotated[float, Field(ge=-2, le=2)]
RepetitionPenalty = Annotated[float, Field(ge=0.1, le=10)]


class CompletionIn(OpenAiRequest):
    unsupported_fields: ClassVar = {
        # OpenAI's
        "audio": (),
        "function_call": ("none",),
        "functions": ([],),
        "modalities": (["text"],),
        "moderation": (),
        "web_search_options": (),
        # vLLM's and llama.cpp's
        "allowed_token_ids": (),
        "bad_words": ([],),
        "chat_template": (),
        "echo": (False,),
        "grammar": ("",),
        "guided_choice": (),
        "guided_grammar": (),
        "guided_json": (),
        "guided_regex": (),
        "json_schema": (),
        "min_tokens": (0,),
        "stop_token_ids": ([],),
        "structured_outputs": (),
        "use_beam_search": (False,),
    }

    messages: list[MessageIn] = Field(min_length=1, max_length=MAX_MESSAGES)
    stream_options: StreamOptions | None = None
    n: int | None = Field(None, ge=1, le=128)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: Annotated[
        list[StopString] | None, Field(max_length=16), BeforeValidator(_wrap_in_list)
    ] = None
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None
    repetition_penalty: RepetitionPenalty | None = None
    repeat_penalty: RepetitionPenalty | None = None  # llama.cpp's and Open WebUI's name for it
    min_p: float | None = Field(None, ge=0, le=1)
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] | None = Field(
        None, max_length=1024
    )
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)
    ignore_eos: bool | None = None
    return_token_ids: bool | None = None
    response_format: ResponseFormatIn | None = None
    tools: list[ToolIn] | None = Field(None, max_length=MAX_TOOLS)
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None
    reasoning_effort: ReasoningEffort | None = None
    chat_template_kwargs: TemplateKwargs | None = None  # vLLM's and llama.cpp's

    def build_messages(self) -> list[Message]:
        return [
            message.to_message(f"messages[{index}]") for index, message in enumerate(self.messages)
        ]

    def build_sampling_params(self, settings: Settings, caller: Identity) -> SamplingParams:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs: requires logprobs=true.", "top_logprobs")
        self.max_tokens = self.max_completion_tokens or self.max_tokens
        self.repetition_penalty = self.repetition_penalty or self.repeat_penalty
        return replace(
            super().build_sampling_params(settings, caller),
            frequency_penalty=self.frequency_penalty or 0.0,
            presence_penalty=self.presence_penalty or 0.0,
            repetition_penalty=self.repetition_penalty or 1.0,
            min_p=self.min_p or 0.0,
            logit_bias=self.logit_bias or {},
            stop=tuple(filter(None, self.stop or ())),
            ignore_eos=bool(self.ignore_eos),
            top_logprobs=self.top_logprobs or 0,
        )

    def build_chat_options(self) -> ChatOptions:
        functions = [tool.function for tool in self.tools or ()]
        response_format = (
            self.response_format.to_response_format() if self.response_format else None
        )
        template_kwargs = self.chat_template_kwargs or TemplateKwargs()
        options = replace(
            self.build_tool_options(functions),
            response_format=response_format,
            continue_final_message=bool(self.continue_final_message),
            reasoning_effort=self.reasoning_effort or template_kwargs.to_reasoning_effort(),
        )
        # Each of these could end or begin the reply inside the JSON.
        for name in ("stop", "ignore_eos", "continue_final_message"):
            if options.requires_json and getattr(self, name):
                message = f"{name}: can't be combined with response_format or a required tool."
                raise RequestError(message, name)
        if options.continue_final_message and self.messages[-1].role != "assistant":
            message = "continue_final_message: the last message must be the assistant's."
            raise RequestError(message, "continue_final_message")
        if self.add_generation_prompt is False and not options.continue_final_message:
            message = "add_generation_prompt: false requires continue_final_message."
            raise RequestError(message, "add_generation_prompt")
        return options
