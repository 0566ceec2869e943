"""Replies to a request for a person, so that no model invents a support channel."""

from dataclasses import replace

from app.chat.history import History
from app.chat.person_requests import detect_person_request
from app.chat.reply_plan import ReplyPlan
from app.chat.turn_options import TurnOptions
from app.settings import Settings
from app.store.handoffs import OFFER_INTENT, RELAY_INTENT

_RELAY_REPLY = "Your message was passed on."


def revise_plan_for_handoff(
    plan: ReplyPlan, history: History, options: TurnOptions, settings: Settings
) -> ReplyPlan:
    """Return `plan`, unless the last message asks for a person or is addressed to one."""
    if options.skip_rules:
        return plan
    if history.is_handed_off:
        return _plan_builtin_reply(RELAY_INTENT, _RELAY_REPLY)
    last_message = history.messages[-1]
    # A caller's own system prompt may describe a support channel of theirs.
    has_system_prompt = any(message.role == "system" for message in history.messages)
    if plan.is_scripted or has_system_prompt or not options.uses_knowledge:
        return plan
    language = detect_person_request(last_message.content) if last_message.role == "user" else None
    if language is None:
        return plan
    if settings.offers_handoff and history.conversation_ref:
        return _plan_builtin_reply(OFFER_INTENT, language.offer_reply)
    if plan.citations:  # the operator's own text
        return plan
    # An operator's own fallback reply may name another channel.
    is_default = settings.fallback_reply == Settings.model_fields["fallback_reply"].default
    text = language.unavailable_reply if is_default else settings.fallback_reply
    return replace(plan, source="fallback", text=text)


def _plan_builtin_reply(intent: str, text: str) -> ReplyPlan:
    return ReplyPlan("rule", text, {"intent": intent, "slots": {}, "complete": True})
