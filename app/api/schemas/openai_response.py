"""Serializes a `ResponseStream` in OpenAI's chat completion format."""

import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict

from app.api.schemas.openai_request import CompletionIn
from app.api.streaming import format_event
from app.chat.checked_generation import get_source
from app.chat.reply_plan import ReplyPlan
from app.chat.response_stream import ResponseStream
from model.engine.generation import Delta
from model.types import Completion, Token, ToolCall

MODEL_ID = "rapport"

Json = dict[str, object]


class CompletionWriter:
    def __init__(self, request_body: CompletionIn, stream: ResponseStream) -> None:
        self._request_body = request_body
        self._stream = stream
        self._metadata = stream.metadata
        self._created_at = int(time.time())
        options = request_body.stream_options
        self._streams_usage = bool(options and options.include_usage)
        self._text_field = "refusal" if self._metadata.is_refusal else "content"

    def build_response(self, completions: list[Completion]) -> Json:
        """Return the `chat.completion` object, with one choice for each of `completions`."""
        choices = []
        for index, completion in enumerate(completions):
            message: Json = {"role": "assistant", "content": None, "refusal": None}
            if completion.text or not completion.tool_calls:
                message[self._text_field] = completion.text
            if completion.reasoning:
                message["reasoning_content"] = completion.reasoning
            if completion.tool_calls:
                message["tool_calls"] = list(map(_build_tool_call, completion.tool_calls))
            choice = self._build_choice(index, completion.tokens, completion)
            choice |= _build_reported_logprobs(completion)
            choices.append(choice | {"message": message})
        return {
            **self._build_envelope("chat.completion", choices),
            "usage": self._build_usage(completions),
            **self._build_extension_fields(completions[0]),
        }

    async def stream_chunks(self) -> AsyncIterator[bytes]:
        """Yield the `chat.completion.chunk` events, and then `[DONE]`."""
        reports_tokens = self._request_body.logprobs or self._request_body.return_token_ids
        for index in range(len(self._metadata.reply_ids)):
            choice = self._build_choice(index) | {"delta": {"role": "assistant", "content": ""}}
            yield self._format_chunk([choice], **self._build_extension_fields())
        completions = []
        async for index, event in self._stream.iter_events():
            if isinstance(event, Completion):
                completions.append(event)
                if calls := [
                    _build_tool_call(call) | {"index": call_index}
                    for call_index, call in enumerate(event.tool_calls)
                ]:
                    choice = self._build_choice(index) | {"delta": {"tool_calls": calls}}
                    yield self._format_chunk([choice])
                choice = self._build_choice(index, completion=event)
                # Repeated, since a failed fact check changes `source` after the first chunk.
                fields = build_source_fields(self._metadata.plan, event)
                yield self._format_chunk([choice | {"delta": {}}], **fields)
            elif event.text or event.reasoning or reports_tokens:
                choice = self._build_choice(index, [event.token] if event.token else [])
                choice |= _build_reported_logprobs(event)
                delta = {self._text_field: event.text}
                if event.reasoning:
                    delta["reasoning_content"] = event.reasoning
                yield self._format_chunk([choice | {"delta": delta}])
        if self._streams_usage:
            yield self._format_chunk([], usage=self._build_usage(completions))
        yield b"data: [DONE]\n\n"

    def _format_chunk(self, choices: list[Json], **extra_fields: object) -> bytes:
        chunk = self._build_envelope("chat.completion.chunk", choices)
        if self._streams_usage:
            chunk["usage"] = None
        return format_event(chunk | extra_fields)

    def _build_envelope(self, object_type: str, choices: list[Json]) -> Json:
        return {
            "id": self._metadata.reply_ids[0],
            "object": object_type,
            "created": self._created_at,
            "model": MODEL_ID,
            "system_fingerprint": f"v{self._metadata.version}",
            "choices": choices,
        }

    def _build_choice(
        self, index: int, tokens: Sequence[Token] = (), completion: Completion | None = None
    ) -> Json:
        """Return the choice at `index`. `completion` is None while it is still generating."""
        choice: Json = {"index": index, "finish_reason": None, "logprobs": None}
        if completion:
            choice["finish_reason"] = _get_finish_reason(completion)
        if len(self._metadata.reply_ids) > 1:
            choice["reply_id"] = self._metadata.reply_ids[index]
            if completion:
                choice["source"] = get_source(self._metadata.plan, completion)
        if tokens and self._request_body.logprobs:
            content = [self._build_token_logprobs(token) for token in tokens]
            choice["logprobs"] = {"content": content, "refusal": None}
        if tokens and self._request_body.return_token_ids:
            choice["token_ids"] = [token.id for token in tokens]
        return choice

    def _build_token_logprobs(self, token: Token) -> Json:
        top_logprobs = [self._build_logprob_entry(*pair) for pair in token.top_logprobs]
        entry = self._build_logprob_entry(token.id, token.sampler_logprob)
        return entry | {"top_logprobs": top_logprobs}

    def _build_logprob_entry(self, token_id: int, logprob: float) -> Json:
        token_bytes = self._metadata.policy.renderer.get_token_bytes(token_id)
        text = token_bytes.decode(errors="backslashreplace")
        return {"token": text, "logprob": logprob, "bytes": list(token_bytes)}

    def _build_extension_fields(self, completion: Completion | None = None) -> Json:
        """Return the top-level fields that Rapport adds to OpenAI's format."""
        plan = self._metadata.plan
        fields: Json = {"rule": plan.rule, "passages": plan.passage_names}
        fields |= build_source_fields(plan, completion)
        if self._request_body.return_token_ids:
            fields["prompt_token_ids"] = self._metadata.prompt_ids
        return fields

    def _build_usage(self, completions: list[Completion]) -> Json:
        prompt_token_count = completions[0].usage.prompt_tokens
        completion_token_count = sum(choice.usage.completion_tokens for choice in completions)
        return {
            "prompt_tokens": prompt_token_count,
            "completion_tokens": completion_token_count,
            "total_tokens": prompt_token_count + completion_token_count,
        }


def build_source_fields(plan: ReplyPlan, completion: Completion | None) -> Json:
    return {
        "source": get_source(plan, completion) if completion else plan.source,
        "confidence": plan.confidence,
        "citations": [asdict(citation) for citation in plan.citations],
    }


def _build_reported_logprobs(event: Delta | Completion) -> Json:
    """Return a choice's `logprobs` field if a backend supplied it, and otherwise nothing."""
    content = event.reported_logprobs
    return {"logprobs": {"content": content, "refusal": None}} if content else {}


def _get_finish_reason(completion: Completion) -> str:
    if completion.finish_reason != "stop":
        return "length"  # OpenAI's format has no "cancelled"
    return "tool_calls" if completion.tool_calls else "stop"


def _build_tool_call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}
