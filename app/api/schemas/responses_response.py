"""Serializes a `ResponseStream` in the format of OpenAI's Responses API."""

import re
import time
from collections.abc import AsyncIterator, Iterator
from itertools import count
from typing import Literal

from app.api.schemas.openai_response import MODEL_ID, Json, build_source_fields
from app.api.schemas.responses_request import ResponseIn
from app.api.streaming import build_stream_error, format_event
from app.chat.response_stream import ResponseStream
from app.errors import NotFoundError
from model.types import Completion, ToolCall

RESPONSE_ID_PREFIX = "resp_"

type _TextKind = Literal["rs", "msg"]  # the id prefixes of reasoning and of a message

_ITEM_ID_PATTERN = re.compile(r"(rs|msg|fc)_([0-9a-f]{32})_([0-9]{1,4})")


def parse_item_id(item_id: str) -> tuple[str, str, int]:
    """Return an output item's kind, the id of its response, and its index among that kind."""
    if match := _ITEM_ID_PATTERN.fullmatch(item_id):
        return match[1], RESPONSE_ID_PREFIX + match[2], int(match[3])
    raise NotFoundError("input: an item_reference names no stored item.", "input")


class ResponseWriter:
    def __init__(self, request_body: ResponseIn, stream: ResponseStream) -> None:
        self._body = request_body
        self._stream = stream
        self._metadata = stream.metadata
        self._created_at = int(time.time())
        self._sequence_numbers = count()
        self._streamed_kinds: list[_TextKind] = []  # by output index

    def build_response(self, completion: Completion | None, status: str | None = None) -> Json:
        """Return the `response` object. `completion` is None if the reply has not finished."""
        body = self._body
        status = status or _get_status(completion)
        is_incomplete = status == "incomplete"
        return {
            "id": self._metadata.reply_ids[0],
            "object": "response",
            "created_at": self._created_at,
            "model": MODEL_ID,
            "status": status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if is_incomplete else None,
            "output": self._build_output(completion) if completion else [],
            "usage": _build_usage(completion) if completion else None,
            "instructions": body.instructions,
            "max_output_tokens": body.max_output_tokens,
            "metadata": body.metadata or {},
            "parallel_tool_calls": body.parallel_tool_calls is not False,
            "previous_response_id": body.previous_response_id,
            "store": body.store is not False,
            "temperature": completion.sampling.temperature if completion else body.temperature,
            "top_p": completion.sampling.top_p if completion else body.top_p,
            "text": body.text and body.text.model_dump(by_alias=True, exclude_unset=True),
            "tool_choice": body.tool_choice or "auto",
            "tools": [tool.model_dump() for tool in body.tools or ()],
            "system_fingerprint": f"v{self._metadata.version}",
            "rule": self._metadata.plan.rule,
            **build_source_fields(self._metadata.plan, completion),
        }

    async def stream_events(self) -> AsyncIterator[bytes]:
        for event_type in ("created", "in_progress"):
            yield self._format_event(event_type, response=self.build_response(None))
        try:
            async for _, event in self._stream.iter_events():
                if isinstance(event, Completion):
                    yield b"".join(self._format_ending(event))
                else:
                    chunks = [
                        *self._format_delta("rs", event.reasoning),
                        *self._format_delta("msg", event.text),
                    ]
                    yield b"".join(chunks)
        except Exception as error:
            detail = build_stream_error(error).error.model_dump()
            # The `openai` package raises only if an event has an `error` member.
            fields = detail | {"type": "error", "error": detail}
            yield format_event(fields | {"sequence_number": next(self._sequence_numbers)}, "error")
            response = self.build_response(None, "failed") | {"error": detail}
            yield self._format_event("failed", response=response)

    def _format_delta(self, kind: _TextKind, text: str) -> Iterator[bytes]:
        if not text:
            return
        yield from self._format_item_start(kind)
        event_type = f"{self._build_part(kind, '')['type']}.delta"
        yield self._format_event(event_type, **self._locate_part(kind), delta=text, logprobs=[])

    def _format_item_start(self, kind: _TextKind) -> Iterator[bytes]:
        """Yield the events that open the item of `kind`, unless it is open."""
        if kind in self._streamed_kinds:
            return
        item = self._build_text_item(kind, "", "in_progress") | {"content": []}
        index = len(self._streamed_kinds)
        self._streamed_kinds.append(kind)
        yield self._format_event("output_item.added", output_index=index, item=item)
        part = self._build_part(kind, "")
        yield self._format_event("content_part.added", **self._locate_part(kind), part=part)

    def _format_ending(self, completion: Completion) -> Iterator[bytes]:
        for kind in self._list_text_kinds(completion):
            yield from self._format_item_start(kind)
        output = self._build_output(completion)
        for index, kind in enumerate(self._streamed_kinds):
            part = self._build_part(kind, _get_text(completion, kind))
            location = self._locate_part(kind)
            text_fields = {name: part[name] for name in ("text", "refusal") if name in part}
            yield self._format_event(f"{part['type']}.done", **location, **text_fields, logprobs=[])
            yield self._format_event("content_part.done", **location, part=part)
            yield self._format_event("output_item.done", output_index=index, item=output[index])
        for index in range(len(self._streamed_kinds), len(output)):
            yield from self._format_function_call(index, output[index])
        yield self._format_event(_get_status(completion), response=self.build_response(completion))

    def _format_function_call(self, index: int, item: Json) -> Iterator[bytes]:
        empty_item = item | {"arguments": "", "status": "in_progress"}
        yield self._format_event("output_item.added", output_index=index, item=empty_item)
        location = {"item_id": item["id"], "output_index": index}
        arguments = item["arguments"]
        yield self._format_event("function_call_arguments.delta", **location, delta=arguments)
        yield self._format_event(
            "function_call_arguments.done", **location, name=item["name"], arguments=arguments
        )
        yield self._format_event("output_item.done", output_index=index, item=item)

    def _format_event(self, event_type: str, /, **fields: object) -> bytes:
        name = f"response.{event_type}"
        header = {"type": name, "sequence_number": next(self._sequence_numbers)}
        return format_event(header | fields, name)

    def _locate_part(self, kind: _TextKind) -> Json:
        index = self._streamed_kinds.index(kind)
        return {"item_id": self._build_item_id(kind), "output_index": index, "content_index": 0}

    def _list_text_kinds(self, completion: Completion) -> list[_TextKind]:
        """Return the kinds of the output's items before its function calls, in streamed order."""
        kinds = list(self._streamed_kinds)
        if completion.reasoning:
            kinds.append("rs")
        if completion.text or not completion.tool_calls:
            kinds.append("msg")
        return list(dict.fromkeys(kinds))

    def _build_output(self, completion: Completion) -> list[Json]:
        text_items = [
            self._build_text_item(kind, _get_text(completion, kind), _get_status(completion))
            for kind in self._list_text_kinds(completion)
        ]
        return text_items + [self._build_call(*pair) for pair in enumerate(completion.tool_calls)]

    def _build_text_item(self, kind: _TextKind, text: str, status: str) -> Json:
        content = [self._build_part(kind, text)]
        item: Json = {"id": self._build_item_id(kind), "status": status, "content": content}
        if kind == "rs":
            return item | {"type": "reasoning", "summary": []}
        return item | {"type": "message", "role": "assistant"}

    def _build_part(self, kind: _TextKind, text: str) -> Json:
        if kind == "rs":
            return {"type": "reasoning_text", "text": text}
        if self._metadata.is_refusal:
            return {"type": "refusal", "refusal": text}
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}

    def _build_call(self, index: int, call: ToolCall) -> Json:
        return {
            "id": self._build_item_id("fc", index),
            "type": "function_call",
            "status": "completed",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }

    def _build_item_id(self, kind: str, index: int = 0) -> str:
        return f"{kind}_{self._metadata.reply_ids[0].removeprefix(RESPONSE_ID_PREFIX)}_{index}"


def _get_text(completion: Completion, kind: _TextKind) -> str:
    return completion.reasoning if kind == "rs" else completion.text


def _get_status(completion: Completion | None) -> str:
    if completion is None:
        return "in_progress"
    return "completed" if completion.finish_reason == "stop" else "incomplete"


def _build_usage(completion: Completion) -> Json:
    """Cached and reasoning tokens are not counted separately, but clients require the fields."""
    usage = completion.usage
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
