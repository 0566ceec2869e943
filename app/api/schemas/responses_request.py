"""The request of OpenAI's Responses API."""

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
from app.settings import Settings
from app.text_fields import Id, Text
from model.types import ChatOptions, ResponseFormat, SamplingParams


class MessageItem(BaseModel):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class FunctionCallItem(BaseModel):
    type: Literal["function_call"]
    call_id: Id
    name: Id
    arguments: Text


class FunctionOutputItem(BaseModel):
    type: Literal["function_call_output"]
    call_id: Id
    output: Content


class ReasoningItem(BaseModel):
    type: Literal["reasoning"]


class ItemReference(BaseModel):
    type: Literal["item_reference"]
    id: Id


InputItem = Annotated[
    MessageItem | FunctionCallItem | FunctionOutputItem | ReasoningItem | ItemReference,
    Field(discriminator="type"),
]


def _expand_input(value: object) -> object:
    """Return `input` as a list of items that all have a `type`."""
    items = [{"role": "user", "content": value}] if isinstance(value, str) else value
    if not isinstance(items, list):
        return items
    return [
        item | {"type": "message" if "role" in item else "item_reference"}
        if isinstance(item, dict) and item.get("type") is None
        else item
        for item in items
    ]


class ToolType(BaseModel):
    type: Literal["function"]


class FunctionTool(FunctionIn, ToolType):
    """`type` is validated first, so that it is the error of a hosted tool, which has no `name`."""


class TextFormat(JsonSchemaIn):
    type: Literal["text", "json_object", "json_schema"]


class TextConfig(BaseModel):
    format: TextFormat | None = None


class ReasoningConfig(BaseModel):
    effort: ReasoningEffort | None = None


class ResponseIn(OpenAiRequest):
    unsupported_fields: ClassVar = {
        "background": (False,),
        "context_management": ([],),
        "conversation": (),
        "include": ([], ["reasoning.encrypted_content"]),  # reasoning is never read back
        "moderation": (),
        "prompt": (),
        "top_logprobs": (0,),
        # The chat API's, which a client that has moved from it may still send
        "audio": (),
        "continue_final_message": (False,),
        "frequency_penalty": (0,),
        "function_call": ("none",),
        "functions": ([],),
        "logit_bias": ({},),
        "max_completion_tokens": (),
        "min_p": (0,),
        "modalities": (["text"],),
        "n": (1,),
        "presence_penalty": (0,),
        "reasoning_effort": (),
        "repetition_penalty": (1,),
        "response_format": (),
        "stop": ([],),
        "structured_outputs": (),
        "web_search_options": (),
    }

    input: Annotated[
        list[InputItem], Field(max_length=MAX_MESSAGES), BeforeValidator(_expand_input)
    ]
    instructions: Text | None = None
    previous_response_id: Id | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    metadata: dict[Id, Text] | None = Field(None, max_length=16)
    reasoning: ReasoningConfig | None = None
    text: TextConfig | None = None
    tools: list[FunctionTool] | None = Field(None, max_length=MAX_TOOLS)
    truncation: Literal["auto", "disabled"] | None = None

    def build_sampling_params(self, settings: Settings, caller: Identity) -> SamplingParams:
        self.max_tokens = self.max_output_tokens or self.max_tokens
        return super().build_sampling_params(settings, caller)

    def build_chat_options(self) -> ChatOptions:
        return replace(
            self.build_tool_options(self.tools or ()),
            response_format=self._build_response_format(),
            reasoning_effort=self.reasoning.effort if self.reasoning else None,
        )

    def _build_response_format(self) -> ResponseFormat | None:
        text_format = self.text.format if self.text else None
        if text_format is None or text_format.type == "text":
            return None
        return text_format.to_response_format()
