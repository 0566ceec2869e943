"""Builds the history of a Responses request from its input items and from stored responses."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from sqlalchemy.orm import Session

from app.api.schemas.responses_request import (
    FunctionCallItem,
    FunctionOutputItem,
    InputItem,
    ItemReference,
    MessageItem,
    ResponseIn,
)
from app.api.schemas.responses_response import parse_item_id
from app.errors import NotFoundError
from app.store.ratings import OPERATOR
from app.store.stored_responses import Transcript, find_transcript
from model.types import Message, ToolCall


def load_input(session: Session, body: ResponseIn, user: str | None) -> Transcript:
    """Return the history without `instructions`.

    If `user` is None, it is that of the responses referred to, whose erasure must reach this one.
    """
    sources: list[Transcript] = []

    @cache
    def load_transcript(response_id: str, param: str) -> Transcript:
        transcript = find_transcript(session, response_id)
        owner = user or (sources[0].user if sources else None)
        if transcript is None or owner not in (None, transcript.user):
            raise NotFoundError(f"{param}: refers to no stored response of this user.", param)
        sources.append(transcript)
        return transcript

    messages: list[Message] = []
    if body.previous_response_id:
        messages += load_transcript(body.previous_response_id, "previous_response_id").messages
    for item in body.input:
        message = _convert_item(item, lambda id_: load_transcript(id_, "input").messages[-1])
        if message is None:
            continue
        if message.tool_calls and messages and messages[-1].role == "assistant":
            calls = messages[-1].tool_calls + message.tool_calls
            messages[-1] = replace(messages[-1], tool_calls=calls)
        else:
            messages.append(message)
    return Transcript(
        messages,
        user or (sources[0].user if sources else OPERATOR),
        learnable=body.allows_learning and all(source.learnable for source in sources),
    )


def _convert_item(item: InputItem, load_reply: Callable[[str], Message]) -> Message | None:
    """Return `item` as a message, or None if it is reasoning."""
    match item:
        case MessageItem():
            return Message("system" if item.role == "developer" else item.role, item.content)
        case FunctionCallItem():
            return Message("assistant", "", (ToolCall(item.call_id, item.name, item.arguments),))
        case FunctionOutputItem():
            return Message("tool", item.output, tool_call_id=item.call_id)
        case ItemReference():
            kind, response_id, index = parse_item_id(item.id)
            reply = load_reply(response_id)
            if kind == "msg":
                return Message("assistant", reply.content)
            if kind == "fc" and index < len(reply.tool_calls):
                return Message("assistant", "", (reply.tool_calls[index],))
    return None
