"""The OpenAI-compatible routes: chat completions and models."""

from dataclasses import replace

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from app.api.auth import Caller
from app.api.dependencies import AppServices
from app.api.frontend_headers import FrontendHeaders
from app.api.openai_turns import build_turn_options, check_model_name, check_request
from app.api.schemas.openai_fields import check_tool_results
from app.api.schemas.openai_request import CompletionIn
from app.api.schemas.openai_response import MODEL_ID, CompletionWriter, Json
from app.api.streaming import STREAMING_RESPONSES, ReplyEventStream, wait_for_completions
from app.errors import RequestError
from app.settings import Settings
from app.store import versions

router = APIRouter(prefix="/v1", tags=["openai"])


@router.post("/chat/completions", name="complete", responses=STREAMING_RESPONSES)
async def create_completion(
    body: CompletionIn,
    request: Request,
    services: AppServices,
    caller: Caller,
    headers: FrontendHeaders,
) -> Response:
    check_request(body, services.settings, caller, "messages")
    messages = body.build_messages()
    check_tool_results(messages, "messages")
    options = replace(
        build_turn_options(
            body, messages, body.build_chat_options(), headers, services.settings, caller
        ),
        choice_count=_get_choice_count(body, services.settings),
        reports_tokens=bool(body.logprobs or body.return_token_ids),
        reports_token_ids=bool(body.return_token_ids),
    )
    stream = await services.chat.complete_messages(messages, options)
    writer = CompletionWriter(body, stream)
    if body.stream:
        return ReplyEventStream(stream, writer.stream_chunks())
    return JSONResponse(writer.build_response(await wait_for_completions(request, stream)))


@router.get("/models")
def list_models(services: AppServices, caller: Caller) -> Json:
    return {"object": "list", "data": [read_model(MODEL_ID, services, caller)]}


@router.get("/models/{model:path}")
def read_model(model: str, services: AppServices, _: Caller) -> Json:
    check_model_name(model, services.settings)
    with services.database.read() as session:
        created = int(versions.get_deployment(session, services.base).created_at.timestamp())
    return {"id": MODEL_ID, "object": "model", "created": created, "owned_by": "rapport"}


def _get_choice_count(body: CompletionIn, settings: Settings) -> int:
    capacity = settings.slots + settings.queue_size
    if body.n and body.n > capacity:  # a 429 would invite retries that can never succeed
        message = f"n: {body.n} exceeds this server's capacity of {capacity} concurrent replies."
        raise RequestError(message, "n")
    return body.n or 1
