"""Types of the dashboard's routes: the report, rated replies and comparisons."""

from typing import Literal, TypedDict

from rapport_client.generated_types import (
    Answer,
    Comparison,
    Conduct,
    Contrast,
    Contrasts,
    Counts,
    Estimate,
    Figures,
    Flood,
    RatedPage,
    RatedReply,
    Report,
    Side,
    Step,
    VersionCounts,
    VersionFigures,
    Vote,
    VoteTally,
)

__all__ = [
    "Answer",
    "Choice",
    "Comparison",
    "Conduct",
    "Contrast",
    "Contrasts",
    "ConversationFilters",
    "Counts",
    "Estimate",
    "Figures",
    "Finding",
    "Flood",
    "KnowledgeFilters",
    "RatedPage",
    "RatedReply",
    "RatingFilters",
    "Report",
    "SettingsChanges",
    "Side",
    "Source",
    "Step",
    "Thumbs",
    "VersionCounts",
    "VersionFigures",
    "Vote",
    "VoteTally",
]

Finding = Literal["better", "worse", "unclear", "too_few"]
Source = Literal["served", "imported", "other_model"]
Choice = Literal["first", "second", "tie"]


class Thumbs(TypedDict):
    """The keys that `Figures` and `Side` share. The schema has no component for them."""

    up: int
    down: int
    neutral: int
    raters: int
    enough: bool
    approval: Estimate | None


class RatingFilters(TypedDict, total=False):
    """The optional keyword arguments of `Admin.ratings`."""

    search: str
    thumb: Literal["up", "down", "neutral"]
    remark: Literal["comment", "correction"]
    source: Source
    version: int
    user: str


class ConversationFilters(TypedDict, total=False):
    """The optional keyword arguments of `Admin.search_conversations`."""

    search: str
    source: str  # a reply's, such as "fallback"
    thumb: Literal["up", "down"]
    item_id: str


class KnowledgeFilters(TypedDict, total=False):
    """The optional keyword arguments of `Admin.list_documents`, `list_answers`, `list_passages`."""

    search: str
    sort: Literal["most_used", "least_used", "worst_rated"]


class SettingsChanges(TypedDict, total=False):
    """The keyword arguments of `Admin.update_settings`."""

    bot_name: str | None
    greeting: str | None
    suggested_questions: list[str] | None
    accent_color: str | None
    language: str | None
    translations: dict[str, dict[str, str]] | None
    system_prompt: str | None
    fallback_reply: str | None
    handoff_enabled: bool | None
    logo: str | None  # a PNG, JPEG, WebP or GIF file, in base64
