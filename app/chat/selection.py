"""Chooses among an approved answer, an excerpt, generation, small talk and the fallback."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from app.chat.reply_plan import ReplyPlan
from app.chat.small_talk import SmallTalk, detect_small_talk
from app.knowledge.index import Knowledge
from app.serving.loader import LoadedVersion
from app.settings import Settings
from model.policies.policy import Policy
from model.policies.selector.policy import select
from model.policies.selector.types import Candidate
from model.policies.selector.weights import SelectorWeights
from model.types import Message, SamplingParams

# RAPPORT_ANSWER_MODE=auto generates from this size on. A smaller model often drops the fact that
# its passage states, and takes seconds to do so.
_MIN_GENERATOR_PARAMETERS = 3_000_000_000
_MAX_NAME_LENGTH = 100  # characters


def plan_reply(
    knowledge: Knowledge,
    messages: Sequence[Message],
    loaded_version: LoadedVersion,
    sampling: SamplingParams,
    settings: Settings,
    *,
    is_learnable: bool,
) -> ReplyPlan:
    """Return the plan of the reply to `messages`. Blocks on the search models."""
    policy = loaded_version.policy
    knowledge_only = settings.knowledge_only
    if knowledge_only is None:
        knowledge_only = knowledge.has_documents
    declines = knowledge_only or not policy.has_generator
    if messages[-1].role == "user" and (small_talk := detect_small_talk(messages[-1].content)):
        if plan := _find_small_talk_answer(knowledge, messages[-1].content, small_talk):
            return plan if plan.text else plan_default_reply(settings, declines=True)
        return ReplyPlan("small_talk", small_talk.reply) if declines else ReplyPlan("generated")
    default_plan = plan_default_reply(settings, declines=declines)
    if knowledge.is_empty:
        return default_plan

    # Exploring pays only if its rating is learned from, and if the alternative is to decline.
    temperature = sampling.temperature if is_learnable and declines else 0
    rng = np.random.default_rng(None if sampling.seed is None else sampling.seed % 2**64)
    # Small talk is no subject for a follow-up.
    history = [message for message in messages if not detect_small_talk(message.content)]
    selection = select(knowledge.search_index, history, loaded_version.selector, temperature, rng)
    plan = _plan_candidate(knowledge, selection.choice) if selection.choice else default_plan
    if plan is None:
        return default_plan  # the item was removed during the search
    if selection.choice and not selection.choice.text:  # marked as out of scope
        plan = plan_default_reply(settings, declines=True)
    if plan.source == "excerpt" and generates_from_passages(policy, settings):
        plan = replace(plan, source="generated")
    return replace(plan, confidence=selection.confidence, decision=selection.to_decision())


def plan_default_reply(settings: Settings, *, declines: bool) -> ReplyPlan:
    """Return the plan of a reply that uses no knowledge."""
    return ReplyPlan("fallback", settings.fallback_reply) if declines else ReplyPlan("generated")


def find_passages(knowledge: Knowledge, question: str) -> tuple[str, ...]:
    """Return the text that the untrained selector chooses for `question`, if it chooses any."""
    history = [Message("user", question)]
    rng = np.random.default_rng()
    choice = select(knowledge.search_index, history, SelectorWeights(), 0, rng).choice
    return (choice.text,) if choice and choice.text else ()


def generates_from_passages(policy: Policy, settings: Settings) -> bool:
    """Return whether `policy` rewords a chosen excerpt, which is otherwise the reply."""
    if settings.answer_mode == "auto":
        return policy.supports_passages and policy.parameter_count >= _MIN_GENERATOR_PARAMETERS
    return policy.supports_passages and settings.answer_mode == "generate"


def _find_small_talk_answer(
    knowledge: Knowledge, message: str, small_talk: SmallTalk
) -> ReplyPlan | None:
    """Return the approved answer to `message` or to an equivalent phrase, if there is one."""
    for question in (message, *small_talk.phrases):
        if answer := knowledge.search_index.find_exact_answer(question):
            return _plan_candidate(knowledge, Candidate(answer.id, "answer", answer.text, {}, 1.0))
    return None


def _plan_candidate(knowledge: Knowledge, candidate: Candidate) -> ReplyPlan | None:
    """Return the plan that sends `candidate`'s text, or None if its item has been removed."""
    item = knowledge.search_index.get_item(candidate.item_id)
    citation = knowledge.get_citation(candidate.item_id)
    if item is None or citation is None:
        return None
    passage_names = []
    if citation.document:
        heading = item.title.rpartition(" > ")[2]
        name = heading or knowledge.get_sheet_question(item.id) or citation.document
        passage_names.append(_format_name(name))
    return ReplyPlan(
        "answer" if candidate.kind == "answer" else "excerpt",
        candidate.text,
        confidence=candidate.score,
        citations=[citation],
        passage_names=passage_names,
    )


def _format_name(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _MAX_NAME_LENGTH else f"{line[: _MAX_NAME_LENGTH - 1]}\u2026"
