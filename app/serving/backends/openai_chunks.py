"""Reads a streamed chat completion into a `ChatGeneration`."""

from collections.abc import AsyncIterable
from dataclasses import replace
from uuid import uuid4

from pydantic import BaseModel, Field, ValidationError, model_validator

from app.errors import RequestError, UnavailableError
from app.serving.backends.chat_generation import ChatGeneration
from app.serving.backends.http_client import Json
from app.serving.backends.think_tags import ThinkTagSplitter
from app.store.columns import sanitize_text
from model.types import FinishReason, ToolCall, Usage

_TRUNCATION_REASONS = ("length", "model_length")  # the latter is Mistral's
_FAILURE_REASONS = (None, "error", "abort", "insufficient_system_resource")  # the last: DeepSeek


class _ChunkPart(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _normalize_fields(cls, fields: object) -> object:
        """Treat null as an omitted field, and make each string encodable as UTF-8."""
        if not isinstance(fields, dict):
            return fields
        return {
            name: sanitize_text(value) if isinstance(value, str) else value
            for name, value in fields.items()
            if value is not None
        }


class _FunctionDelta(_ChunkPart):
    name: str | None = None
    arguments: str | None = None


class _ToolCallDelta(_ChunkPart):
    index: int | None = None
    id: str | None = None
    function: _FunctionDelta = _FunctionDelta()


class _MessageDelta(_ChunkPart):
    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = None  # Ollama and vLLM
    reasoning_content: str | None = None  # llama.cpp and DeepSeek
    tool_calls: list[_ToolCallDelta] | None = None


class _Logprob(_ChunkPart):
    token: str
    logprob: float = Field(allow_inf_nan=False)
    utf8: list[int] | None = Field(None, alias="bytes")
    top_logprobs: list[_Logprob] | None = None

    def to_json(self) -> Json:
        return {"token": self.token, "logprob": self.logprob, "bytes": self.utf8}


class _Logprobs(_ChunkPart):
    content: list[_Logprob] | None = None


class _Choice(_ChunkPart):
    delta: _MessageDelta = _MessageDelta()
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Usage(_ChunkPart):
    prompt_tokens: int = 0
    completion_tokens: int = 0


class _Chunk(_ChunkPart):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None


async def relay_chunks(events: AsyncIterable[Json], generation: ChatGeneration) -> FinishReason:
    """Append each of `events` to `generation`, and return the finish reason."""
    finish_reason = None
    splitter = ThinkTagSplitter()
    tool_calls: list[tuple[int | None, ToolCall]] = []  # with each call's `index`
    async for event in events:
        try:
            chunk = _Chunk.model_validate(event)
        except ValidationError:  # not chained: it quotes the reply
            raise UnavailableError("The backend sent a chunk in an unknown format.") from None
        if chunk.usage:
            generation.usage = Usage(chunk.usage.prompt_tokens, chunk.usage.completion_tokens)
        for choice in chunk.choices or ():
            finish_reason = choice.finish_reason or finish_reason
            _append_choice(choice, generation, splitter)
            for call_delta in choice.delta.tool_calls or ():
                _merge_tool_call(tool_calls, call_delta)
    if finish_reason in _FAILURE_REASONS:
        raise UnavailableError("The backend ended a reply early.")
    if finish_reason == "content_filter":
        raise RequestError("The backend's content filter stopped the reply.", code="content_filter")
    if finish_reason in _TRUNCATION_REASONS:
        return "length"  # without tool calls, whose arguments may be incomplete
    calls = tuple(replace(call, arguments=call.arguments or "{}") for _, call in tool_calls)
    generation.tool_calls = calls if generation.chat_options.parallel_tool_calls else calls[:1]
    return "stop"


def _append_choice(choice: _Choice, generation: ChatGeneration, splitter: ThinkTagSplitter) -> None:
    delta = choice.delta
    content = delta.content or delta.refusal or ""
    text, inline_reasoning = splitter.split_text(content, is_last=bool(choice.finish_reason))
    logprobs: list[Json] = []
    if generation.reports_logprobs:
        top_count = generation.sampling.top_logprobs
        entries = choice.logprobs.content if choice.logprobs else None
        for entry in entries or ():
            top_logprobs = [top.to_json() for top in (entry.top_logprobs or [])[:top_count]]
            logprobs.append(entry.to_json() | {"top_logprobs": top_logprobs})
        if text and not logprobs and not any(old.reported_logprobs for old in generation.deltas):
            raise RequestError("logprobs: the backend doesn't return them.", "logprobs")
    reasoning = delta.reasoning_content or delta.reasoning or inline_reasoning
    if text or reasoning or logprobs:
        generation.append_delta(text, reasoning, logprobs)


def _merge_tool_call(calls: list[tuple[int | None, ToolCall]], delta: _ToolCallDelta) -> None:
    """Extend the call that `delta` continues, or add one. Some servers reuse or omit `index`."""
    arguments = delta.function.arguments or ""
    for position, (index, call) in reversed(list(enumerate(calls))):
        if index == delta.index and (delta.id == call.id if delta.id else not delta.function.name):
            calls[position] = index, replace(call, arguments=call.arguments + arguments)
            return
    call_id = delta.id or f"call_{uuid4().hex[:24]}"
    calls.append((delta.index, ToolCall(call_id, delta.function.name or "", arguments)))
