"""Builds the log row of a reply, and decides whether its ratings may be trained on."""

from dataclasses import asdict, replace

from app.chat.checked_generation import ExcerptCompletion, get_source
from app.chat.history import History
from app.chat.preprocessing import PreparedRequest
from app.chat.prompting import flatten_message
from app.chat.turn_options import TurnOptions
from app.serving.backends.chat_generation import drop_oldest_messages
from app.serving.routing import is_in_control_group
from app.settings import Settings
from app.store.tables import Reply
from model.types import Completion


def build_reply(
    settings: Settings,
    history: History,
    prepared: PreparedRequest,
    options: TurnOptions,
    completion: Completion,
) -> Reply:
    """Return the log row of `completion`, with what training needs of either policy."""
    plan = prepared.plan
    source = get_source(plan, completion)
    sampled = completion if source == "generated" else replace(completion, tokens=[])
    if isinstance(completion, ExcerptCompletion) and completion.rejected:
        sampled = completion.rejected
    is_control = options.version is None and is_in_control_group(
        settings, options.user, history.get_conversation_key(options.user)
    )
    is_learnable = (
        prepared.learnable
        and not completion.tool_calls  # a rating is of the answer that follows the call
        and not is_missing_context(prepared, options)
    )
    messages = drop_oldest_messages(prepared.prompt.messages, completion.dropped_message_count)
    return Reply(
        user=options.user,
        learn=is_learnable and not plan.is_scripted,
        script={"rule": plan.rule, "learn": is_learnable} if plan.is_scripted else None,
        passages=plan.passage_names or None,
        source=source,
        confidence=plan.confidence,
        citations=[asdict(citation) for citation in plan.citations] or None,
        decision=plan.decision.to_json() if plan.decision and is_learnable else None,
        instructions=prepared.instructions.to_json() if prepared.instructions else None,
        base=prepared.loaded_version.base,
        version=prepared.loaded_version.number,
        control=is_control,
        frontend_id=options.frontend_id,
        # As text, which is all that the dashboard, the exports and the reward model read.
        messages=[flatten_message(message).to_json() for message in messages],
        text=flatten_message(completion.to_message()).content,
        finish_reason=completion.finish_reason,
        sampling=asdict(sampled.sampling),
        prompt_ids=sampled.prompt_ids,
        token_ids=sampled.token_ids,
        policy_logprobs=sampled.policy_logprobs,
        sampler_logprobs=[token.sampler_logprob for token in sampled.tokens],
    )


def is_missing_context(prepared: PreparedRequest, options: TurnOptions) -> bool:
    """Return whether the chat has attachments that only tools can read, and the model can't."""
    if not options.has_tool_only_context or prepared.chat_options.tools:
        return False
    is_answered_otherwise = prepared.plan.is_scripted or bool(prepared.plan.citations)
    return not (is_answered_otherwise and prepared.loaded_version.policy.supports_tools)
