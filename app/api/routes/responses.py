"""OpenAI's Responses API."""

import asyncio
from dataclasses import replace

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from app.api.auth import Caller
from app.api.dependencies import AppServices
from app.api.frontend_headers import FrontendHeaders
from app.api.openai_turns import build_turn_options, check_request, get_requested_user
from app.api.response_history import load_input
from app.api.schemas.openai_fields import check_tool_results
from app.api.schemas.responses_request import ResponseIn
from app.api.schemas.responses_response import RESPONSE_ID_PREFIX, ResponseWriter
from app.api.streaming import STREAMING_RESPONSES, ReplyEventStream, wait_for_completions
from app.chat.service import DISCONNECT_GRACE_SECONDS
from app.errors import RequestError
from app.store.stored_responses import Transcript
from model.types import Message

router = APIRouter(prefix="/v1", tags=["openai"])


@router.post("/responses", responses=STREAMING_RESPONSES)
async def create_response(
    body: ResponseIn,
    request: Request,
    services: AppServices,
    caller: Caller,
    headers: FrontendHeaders,
) -> Response:
    check_request(body, services.settings, caller, "input")

    def read_input() -> Transcript:
        with services.database.read() as session:
            return load_input(session, body, get_requested_user(body, headers))

    if body.previous_response_id:  # its client may have stopped it a moment ago
        await services.chat.wait_until_logged(body.previous_response_id, DISCONNECT_GRACE_SECONDS)
    transcript = await asyncio.to_thread(read_input)
    if not transcript.messages:
        raise RequestError("input: has no message.", "input")
    check_tool_results(transcript.messages, "input")
    messages = list(transcript.messages)
    if body.instructions:
        messages.insert(0, Message("system", body.instructions))
    chat_options = body.build_chat_options()
    options = build_turn_options(body, messages, chat_options, headers, services.settings, caller)
    options = replace(
        options,
        user=transcript.user,
        learn=options.learn and transcript.learnable,
        reply_id_prefix=RESPONSE_ID_PREFIX,
        transcript=None if body.store is False else transcript,
        allows_truncation=body.truncation != "disabled",
    )
    stream = await services.chat.complete_messages(messages, options, "input")
    writer = ResponseWriter(body, stream)
    if body.stream:
        return ReplyEventStream(stream, writer.stream_events())
    (completion,) = await wait_for_completions(request, stream)
    return JSONResponse(writer.build_response(completion))
