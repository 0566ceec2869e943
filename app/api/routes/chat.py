"""Chat with server-side history, and the stored conversations."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import APIRouter, Request

from app.api.auth import Caller, MessageCaller
from app.api.dependencies import AppServices, Pagination, UserQuery
from app.api.identity import Identity
from app.api.schemas.chat import (
    ChatIn,
    ConversationList,
    ConversationOut,
    ConversationSummary,
    RegenerateIn,
    ReplyOut,
    ReplyStart,
    TurnOut,
)
from app.api.schemas.handoffs import HandoffOut
from app.api.schemas.ratings import RatingOut
from app.api.streaming import (
    STREAMING_RESPONSES,
    ReplyEventStream,
    format_event,
    wait_for_completions,
)
from app.chat.response_stream import ResponseStream
from app.chat.service import DISCONNECT_GRACE_SECONDS
from app.chat.turn_options import TurnOptions
from app.errors import RequestError
from app.settings import Settings
from app.store import conversations, handoffs, ratings
from app.store.database import Database
from app.text_fields import Id
from model.types import Completion

router = APIRouter(prefix="/v1", tags=["chat"])


@router.post("/chat", name="chat", response_model=ReplyOut, responses=STREAMING_RESPONSES)
async def send_message(
    body: ChatIn, request: Request, services: AppServices, caller: MessageCaller
) -> ReplyOut | ReplyEventStream:
    options = _build_turn_options(body, services.settings, caller)
    if body.conversation_id is not None:
        caller.check_conversation_use(body.conversation_id)
    elif body.expected_reply_id is not None:
        raise RequestError("expected_reply_id: requires conversation_id.", "expected_reply_id")
    stream = await services.chat.continue_conversation(
        body.conversation_id, body.message, options, body.expected_reply_id
    )
    return await _build_response(request, stream, is_streamed=body.stream)


@router.post(
    "/conversations/{conversation_id}/regenerate",
    name="regenerate",
    response_model=ReplyOut,
    responses=STREAMING_RESPONSES,
)
async def regenerate_reply(
    conversation_id: Id,
    request: Request,
    services: AppServices,
    caller: MessageCaller,
    body: RegenerateIn | None = None,
) -> ReplyOut | ReplyEventStream:
    caller.check_conversation_use(conversation_id)
    body = body or RegenerateIn()
    options = _build_turn_options(body, services.settings, caller)
    stream = await services.chat.continue_conversation(
        conversation_id, None, options, body.expected_reply_id
    )
    return await _build_response(request, stream, is_streamed=body.stream)


@router.get("/conversations")
def list_conversations(
    services: AppServices, caller: Caller, page: Pagination, user: UserQuery = None
) -> ConversationList:
    user = caller.resolve_user(user)
    id_prefix = caller.get_readable_prefix()
    with services.database.read() as session:
        rows = conversations.list_conversations(session, user, page.limit, page.offset, id_prefix)
        return ConversationList(data=[ConversationSummary.model_validate(row) for row in rows])


@router.get("/conversations/{conversation_id}")
async def read_conversation(
    conversation_id: Id, services: AppServices, caller: Caller, user: UserQuery = None
) -> ConversationOut:
    caller.check_conversation_read(conversation_id)
    await services.chat.wait_until_logged(conversation_id, DISCONNECT_GRACE_SECONDS)
    return await asyncio.to_thread(
        _load_conversation, services.database, conversation_id, caller.resolve_user(user)
    )


@router.delete("/conversations/{conversation_id}", status_code=204)
def delete_conversation(
    conversation_id: Id, services: AppServices, caller: Caller, user: UserQuery = None
) -> None:
    caller.check_conversation_read(conversation_id)
    with services.database.write() as session:
        conversations.delete_conversation(session, conversation_id, caller.resolve_user(user))


def _load_conversation(database: Database, conversation_id: str, user: str) -> ConversationOut:
    with database.read() as session:
        conversation = conversations.get_conversation(session, conversation_id, user)
        ratings_by_id = ratings.get_conversation_ratings(
            session, conversation_id, conversation.user
        )
        # Before the turns, which then include every reply up to its `answered_at`.
        handoff = handoffs.find_latest_handoff(session, conversation_id)
        replies = conversations.list_turns(session, conversation_id)
        conversation_rating = ratings_by_id.get(conversation_id)
        return ConversationOut(
            **dict(ConversationSummary.model_validate(conversation)),
            turns=[TurnOut.from_reply(reply, ratings_by_id.get(reply.id)) for reply in replies],
            rating=RatingOut.model_validate(conversation_rating) if conversation_rating else None,
            handoff=HandoffOut.model_validate(handoff) if handoff else None,
        )


def _build_turn_options(body: RegenerateIn, settings: Settings, caller: Identity) -> TurnOptions:
    return TurnOptions(
        sampling=body.build_sampling_params(settings, caller),
        version=body.get_requested_version(caller),
        user=caller.resolve_user(body.user),
        learn=body.learn,
        streamed=body.stream,
        uses_knowledge=body.get_knowledge_flag(caller),
        conversation_id_prefix=caller.get_new_conversation_prefix(),
    )


async def _build_response(
    request: Request, stream: ResponseStream, *, is_streamed: bool
) -> ReplyOut | ReplyEventStream:
    if await request.is_disconnected():  # the client left during preprocessing
        stream.cancel()
    if is_streamed:
        return ReplyEventStream(stream, _format_events(stream))
    (completion,) = await wait_for_completions(request, stream)
    return ReplyOut.from_completion(stream.metadata, completion)


async def _format_events(stream: ResponseStream) -> AsyncIterator[bytes]:
    """Yield a `start` event, a `delta` event for each piece of text, and a `done` event."""
    yield format_event(ReplyStart.from_metadata(stream.metadata).model_dump(), "start")
    async for _, event in stream.iter_events():
        if isinstance(event, Completion):
            reply = ReplyOut.from_completion(stream.metadata, event)
            yield format_event(reply.model_dump(), "done")
        elif event.text:
            yield format_event({"delta": event.text}, "delta")
