"""Converts a request of either OpenAI API, chat or Responses, to the options of a turn."""

from collections.abc import Sequence

from app.api import open_webui
from app.api.frontend_headers import FrontendHeaders
from app.api.identity import Identity
from app.api.schemas.openai_fields import OpenAiRequest
from app.api.schemas.openai_response import MODEL_ID
from app.chat.turn_options import TurnOptions
from app.errors import ForbiddenError, NotFoundError
from app.settings import Settings
from model.types import ChatOptions, Message


def check_request(body: OpenAiRequest, settings: Settings, caller: Identity, param: str) -> None:
    """Raise unless `caller` may send a history, in the field `param`, to `body.model`."""
    if caller.visitor:
        raise ForbiddenError("A visitor can't set the history. Use /v1/chat.", param)
    check_model_name(body.model, settings)


def check_model_name(name: str | None, settings: Settings) -> None:
    if name and name not in (MODEL_ID, settings.model):
        message = f'model: this server has only the model "{MODEL_ID}".'
        raise NotFoundError(message, "model", "model_not_found")


def get_requested_user(body: OpenAiRequest, headers: FrontendHeaders) -> str | None:
    return body.user or body.safety_identifier or headers.user


def build_turn_options(
    body: OpenAiRequest,
    messages: Sequence[Message],
    chat_options: ChatOptions,
    headers: FrontendHeaders,
    settings: Settings,
    caller: Identity,
) -> TurnOptions:
    is_probable_task = bool(headers.task)
    if headers.task is None:
        is_probable_task = open_webui.is_task_prompt(messages[-1].content)
    has_fixed_form = (
        is_probable_task or chat_options.requires_json or chat_options.continue_final_message
    )
    # The others use neither knowledge nor training. A grammar's forced tokens are not the policy's
    # choices, a continuation is not a whole reply, and a tool's result is the client's own data.
    is_ordinary_turn = not has_fixed_form and messages[-1].role != "tool"
    return TurnOptions(
        user=caller.resolve_user(get_requested_user(body, headers)),
        sampling=body.build_sampling_params(settings, caller),
        learn=body.allows_learning and is_ordinary_turn,
        streamed=bool(body.stream),
        chat_options=chat_options,
        version=body.get_requested_version(caller),
        # Only the header counts: a user could bypass the rules by typing a task prompt.
        is_frontend_task=bool(headers.task),
        uses_knowledge=body.get_knowledge_flag(caller) and is_ordinary_turn,
        allows_instructions=not has_fixed_form,
        frontend_id=None if is_probable_task else headers.message_id,
        has_frontend_tools=open_webui.has_builtin_tools(chat_options.tools),
        has_tool_only_context=open_webui.has_tool_only_context(messages, chat_options.tools),
    )
