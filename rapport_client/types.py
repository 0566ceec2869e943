"""Types of the chat and admin routes. Times are ISO 8601 strings in UTC."""

from typing import Literal, TypedDict

from rapport_client.generated_types import (
    AddedDocument,
    ApprovedAnswer,
    Change,
    Check,
    Conversation,
    ConversationSummary,
    Correction,
    Document,
    Erasure,
    Rater,
    Rating,
    RebuildCost,
    Refusal,
    Reply,
    Round,
    RoundDetail,
    Rule,
    StandingChange,
    Status,
    TrainingStep,
    Turn,
    Version,
)

__all__ = [
    "AddedDocument",
    "ApprovedAnswer",
    "Change",
    "ChatOptions",
    "Check",
    "Conversation",
    "ConversationSummary",
    "Correction",
    "Document",
    "Erasure",
    "FinishReason",
    "Rater",
    "Rating",
    "RebuildCost",
    "Refusal",
    "Reply",
    "Review",
    "Round",
    "RoundDetail",
    "Rule",
    "Standing",
    "StandingChange",
    "Status",
    "TrainingStep",
    "Turn",
    "Version",
]

Standing = Literal["ordinary", "trusted", "blocked"]
Review = Literal["pending", "approved", "refused"]
FinishReason = Literal["stop", "length", "cancelled"]


class ChatOptions(TypedDict, total=False):
    """The optional keyword arguments of `Client.chat`, `stream` and `regenerate`."""

    learn: bool
    knowledge: bool  # False skips the knowledge base; requires the API key
    max_tokens: int
    temperature: float
    top_p: float
    top_k: int
    seed: int
    version: int  # requires the admin key
