"""Creates the stream of a prepared request, and the generation or fixed reply of each choice."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from uuid import uuid4

from app.chat.checked_generation import CheckedListener
from app.chat.history import History
from app.chat.output_listeners import (
    Listener,
    ToolCallOrFallbackListener,
    forward_as_tool_call,
    forward_checked_output,
)
from app.chat.preprocessing import PreparedRequest
from app.chat.response_stream import ResponseMetadata, ResponseStream
from app.chat.turn_options import TurnOptions
from app.serving.backends.chat_generation import ChatGeneration
from app.serving.backends.dispatcher import AnyGeneration
from model.engine.generation import Delta, Generation
from model.text.facts import FactChecker
from model.types import Completion, Token


def create_stream(
    history: History, prepared: PreparedRequest, options: TurnOptions
) -> ResponseStream:
    """Return a stream of `options.choice_count` choices, none of them started."""
    conversation_ref = history.conversation_ref
    metadata = ResponseMetadata(
        reply_ids=[options.reply_id_prefix + uuid4().hex for _ in range(options.choice_count)],
        conversation_id=conversation_ref.conversation_id if conversation_ref else None,
        version=prepared.loaded_version.number,
        prompt_ids=prepared.prompt.ids,
        policy=prepared.loaded_version.policy,
        plan=prepared.plan,
        is_refusal=options.chat_options.requires_json and not prepared.plan.is_generated,
    )
    is_regeneration = bool(conversation_ref and conversation_ref.replaced_reply_id)
    return ResponseStream(metadata, stores_partial_reply=options.streamed and not is_regeneration)


def create_generation(
    stream: ResponseStream, choice_index: int, prepared: PreparedRequest, options: TurnOptions
) -> AnyGeneration:
    """Return the generation of one choice."""
    loaded_version = prepared.loaded_version
    seed = prepared.sampling.seed
    sampling = replace(prepared.sampling, seed=None if seed is None else seed + choice_index)
    listener = stream.create_listener(choice_index)
    generation: AnyGeneration
    if loaded_version.policy.is_frozen:
        generation = ChatGeneration(
            prepared.instructed_messages,
            sampling,
            prepared.chat_options,
            listener,
            reports_logprobs=options.reports_tokens,
            allows_truncation=options.allows_truncation,
            has_optional_tools=options.has_frontend_tools,
        )
    else:
        generation = Generation(
            loaded_version.policy.renderer,
            prepared.prompt.ids,
            sampling,
            loaded_version.adapter,
            listener,
            chat_options=prepared.chat_options,
            constraint=prepared.constraint and prepared.constraint.copy(),
        )
    generation.listener = _wrap_listener(generation.listener, generation.cancel, prepared, options)
    return generation


def _wrap_listener(
    listener: Listener, cancel: Callable[[], None], prepared: PreparedRequest, options: TurnOptions
) -> Listener:
    """Return `listener` behind the checks that the request's output needs, if any."""
    if options.chat_options.tool_choice != prepared.chat_options.tool_choice:
        listener = partial(forward_as_tool_call, listener)  # see `adapt_request`
    if prepared.chat_options.requires_json:
        return partial(forward_checked_output, listener, prepared.chat_options, prepared.validator)
    if prepared.plan.fallback_reply is not None:
        return ToolCallOrFallbackListener(listener, prepared.plan.fallback_reply, cancel)
    if excerpt := prepared.plan.text:
        titles = [citation.title for citation in prepared.plan.citations]
        checker = FactChecker("\n".join([*titles, excerpt]))
        return CheckedListener(
            listener, checker, excerpt, prepared.sampling, cancel, is_streamed=options.streamed
        )
    return listener


def emit_fixed_reply(
    stream: ResponseStream, choice_index: int, prepared: PreparedRequest, options: TurnOptions
) -> None:
    """Emit the plan's whole text, regardless of `max_tokens`. Tokenize it only on request."""
    policy = prepared.loaded_version.policy
    text = prepared.plan.text
    tokens = []
    if options.reports_tokens and policy.has_tokenizer:
        tokens = [Token(token_id, 0.0, 0.0) for token_id in policy.renderer.encode_reply(text)]
    listener = stream.create_listener(choice_index)
    listener(Delta(tokens[0] if tokens else None, text))
    for token in tokens[1:]:
        listener(Delta(token, ""))
    listener(Completion([], tokens, text, "stop", prepared.sampling))
