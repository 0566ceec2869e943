"""Tries a question as the selector would answer it, without logging it."""

from dataclasses import dataclass

import numpy as np

from app.chat.reply_plan import ReplyPlan
from app.chat.selection import plan_reply
from app.knowledge.index import Knowledge
from app.serving.loader import LoadedVersion
from app.settings import Settings
from model.policies.selector.policy import select
from model.policies.selector.types import Selection
from model.types import Message, SamplingParams


@dataclass(frozen=True)
class Explanation:
    plan: ReplyPlan
    selection: Selection | None  # None if `plan` needed no search


def explain_reply(
    knowledge: Knowledge, question: str, loaded_version: LoadedVersion, settings: Settings
) -> Explanation:
    """Return the reply's plan at temperature 0, and all the candidates behind it."""
    messages = [Message("user", question)]
    sampling = SamplingParams(settings.max_reply_tokens, temperature=0)
    plan = plan_reply(knowledge, messages, loaded_version, sampling, settings, is_learnable=False)
    if knowledge.is_empty or plan.source == "small_talk":
        return Explanation(plan, None)
    # The plan keeps only the candidates that could be chosen, and none of their text.
    rng = np.random.default_rng()
    return Explanation(
        plan, select(knowledge.search_index, messages, loaded_version.selector, 0, rng)
    )
