"""The validated contents of a rules file."""

from dataclasses import dataclass

from app.chat.rules.patterns import Pattern
from app.chat.rules.templates import Template


@dataclass(frozen=True, eq=False)
class Slot:
    name: str
    ask_templates: tuple[Template, ...]
    retry_templates: tuple[Template, ...]
    value_pattern: Pattern | None  # None accepts any text
    distinctive_pattern: Pattern | None  # `value_pattern`, unless it matches arbitrary words
    full_match_pattern: Pattern | None  # `value_pattern`, anchored to the entire message
    values: dict[str, str]  # case-folded spelling -> canonical value
    context_patterns: tuple[Pattern, ...]
    max_words: int | None

    def accepts_text(self, text: str) -> bool:
        return self.max_words is None or len(text.split()) <= self.max_words

    def get_canonical_value(self, text: str) -> str:
        return self.values.get(text.casefold(), text)

    def is_requested_in(self, reply: str) -> bool:
        return any(
            template.matches_reply(reply)
            for template in (*self.ask_templates, *self.retry_templates)
        )


@dataclass(frozen=True, eq=False)
class Intent:
    name: str
    patterns: tuple[Pattern, ...]
    catch_all: Pattern | None  # tried last, and never interrupts slot filling
    examples: tuple[str, ...]
    slots: tuple[Slot, ...]
    replies: tuple[Template, ...]
    interruptible: bool


@dataclass(frozen=True)
class CancelRule:
    pattern: Pattern
    replies: tuple[Template, ...]
