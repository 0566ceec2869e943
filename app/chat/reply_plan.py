"""Where a reply's text comes from, which is decided before any of it is generated."""

from dataclasses import dataclass, field

from app.store.knowledge import Citation
from app.store.tables import ReplySource
from model.policies.selector.types import Decision


@dataclass(frozen=True)
class ReplyPlan:
    source: ReplySource
    # The whole reply. If `source` is "generated", the excerpt to ground it in, or "" for none.
    text: str = ""
    rule: dict[str, object] | None = None  # the rule that matched, in the API's format
    confidence: float | None = None  # None if the selector did not choose the reply
    citations: list[Citation] = field(default_factory=list)
    passage_names: list[str] = field(default_factory=list)
    decision: Decision | None = None
    # If set, the generator may only call a tool, and this replaces any text that it generates.
    fallback_reply: str | None = None

    @property
    def is_generated(self) -> bool:
        return self.source == "generated"

    @property
    def is_scripted(self) -> bool:
        """Whether neither policy chose it, so that its ratings train nothing."""
        return self.source in ("rule", "moderation", "small_talk")
