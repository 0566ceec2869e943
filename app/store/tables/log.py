"""The tables of conversations, replies, ratings and their users."""

from datetime import datetime
from typing import Any, Literal

from sqlalchemy import (
    JSON,
    CheckConstraint,
    ForeignKey,
    Index,
    Text,
    false,
    text,
)
from sqlalchemy.orm import Mapped, mapped_column

from app.store.columns import PackedArray, Serial, get_current_time
from app.store.tables.base import Table
from model.types import FinishReason, Message

RaterStatus = Literal["ordinary", "trusted", "blocked"]
ReviewStatus = Literal["pending", "approved", "refused"]
ReplySource = Literal[
    "rule", "moderation", "small_talk", "answer", "excerpt", "generated", "fallback", "human"
]


def _build_partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(
        name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where)
    )


class Conversation(Table):
    __tablename__ = "conversations"
    __table_args__ = (Index(None, "user", "updated_at"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    user: Mapped[str]
    title: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=get_current_time)
    updated_at: Mapped[datetime] = mapped_column(default=get_current_time)
    import_id: Mapped[int | None]


class Reply(Table):
    __tablename__ = "replies"
    __table_args__ = (
        _build_partial_index(
            "ix_replies_frontend_id", "frontend_id", where="frontend_id IS NOT NULL"
        ),
        {"sqlite_autoincrement": True},
    )

    number: Mapped[int] = mapped_column(Serial, primary_key=True)  # the order of arrival
    id: Mapped[str] = mapped_column(unique=True)
    user: Mapped[str]
    conversation_id: Mapped[str | None] = mapped_column(
        ForeignKey("conversations.id", ondelete="CASCADE"), index=True
    )
    superseded: Mapped[bool] = mapped_column(default=False)  # by a regenerated reply
    learn: Mapped[bool]
    base: Mapped[str]  # the fingerprint of the model that the ids and log-probs belong to
    version: Mapped[int]
    control: Mapped[bool] = mapped_column(default=False)  # its user is in the control group
    # Generated elsewhere, so `version` refers to none of this store's versions.
    imported: Mapped[bool] = mapped_column(server_default=false())
    import_id: Mapped[int | None]
    frontend_id: Mapped[str | None]  # its id in a frontend that stores ratings itself
    messages: Mapped[list[dict[str, Any]]] = mapped_column(JSON)  # the prompt's messages
    text: Mapped[str]
    finish_reason: Mapped[FinishReason] = mapped_column(Text)
    # Only for a canned reply: its `rule`, if any, and the request's `learn` flag.
    script: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    passages: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))  # their names
    source: Mapped[ReplySource | None] = mapped_column(Text)  # None if it was not recorded
    confidence: Mapped[float | None]  # the selector's
    citations: Mapped[list[dict[str, Any]] | None] = mapped_column(JSON(none_as_null=True))
    # The selector's `Decision`. It holds the user's query, so it is None unless `learn` is set.
    decision: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    # The `InstructionChoice` for a frozen model. `messages` omits its text.
    instructions: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    sampling: Mapped[dict[str, Any]] = mapped_column(JSON)
    prompt_ids: Mapped[list[int]] = mapped_column(PackedArray("<i4"))
    token_ids: Mapped[list[int]] = mapped_column(PackedArray("<i4"))
    policy_logprobs: Mapped[list[float]] = mapped_column(PackedArray("<f4"))
    sampler_logprobs: Mapped[list[float]] = mapped_column(PackedArray("<f4"))
    created_at: Mapped[datetime] = mapped_column(default=get_current_time)

    @property
    def history(self) -> tuple[Message, ...]:
        return tuple(Message(**message) for message in self.messages)


class Rating(Table):
    """One revision of a user's rating of a reply or a conversation. No score means withdrawn."""

    __tablename__ = "ratings"
    __table_args__ = (
        CheckConstraint("(reply_id IS NULL) <> (conversation_id IS NULL)", name="one_subject"),
        _build_partial_index("uq_ratings_reply", "reply_id", "user", where="stands", unique=True),
        _build_partial_index(
            "uq_ratings_conversation", "conversation_id", "user", where="stands", unique=True
        ),
        {"sqlite_autoincrement": True},  # versions store rating ids, so none may be reused
    )

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    reply_id: Mapped[str | None] = mapped_column(
        ForeignKey("replies.id", ondelete="CASCADE"), index=True
    )
    conversation_id: Mapped[str | None] = mapped_column(
        ForeignKey("conversations.id", ondelete="CASCADE"), index=True
    )
    user: Mapped[str] = mapped_column(index=True)
    score: Mapped[float | None]
    comment: Mapped[str | None]
    correction: Mapped[str | None]
    review: Mapped[ReviewStatus | None] = mapped_column(Text, index=True)  # of the correction
    question: Mapped[str | None]  # an admin's standalone question for the correction
    stands: Mapped[bool]  # is current: neither replaced nor withdrawn
    teaches: Mapped[bool]  # is trainable: its target was not excluded from learning
    # Is pending for a round. Not a high-water mark, since PostgreSQL commits ids out of order.
    unlearned: Mapped[bool] = mapped_column(index=True)
    created_at: Mapped[datetime] = mapped_column(default=get_current_time, index=True)
    import_id: Mapped[int | None]


class Demonstration(Table):
    """An imported, unrated dialogue for supervised training."""

    __tablename__ = "demonstrations"

    id: Mapped[str] = mapped_column(primary_key=True)  # a digest of the messages
    messages: Mapped[list[dict[str, Any]]] = mapped_column(JSON)
    unlearned: Mapped[bool] = mapped_column(index=True)
    created_at: Mapped[datetime] = mapped_column(default=get_current_time)
    import_id: Mapped[int | None]


class Rater(Table):
    """A user's status and estimated reliability. Most users have no row."""

    __tablename__ = "raters"

    user: Mapped[str] = mapped_column(primary_key=True)
    standing: Mapped[RaterStatus] = mapped_column(Text, default="ordinary", index=True)
    agreement: Mapped[float | None]  # the probability that they rate like the consensus


class User(Table):
    """Someone who has chatted or rated here. See app/store/users.py."""

    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[str | None] = mapped_column(unique=True)  # of the name; None once erased


class Tombstone(Table):
    """The first version that may have trained on a user's deleted rows."""

    __tablename__ = "traces"

    digest: Mapped[str] = mapped_column(primary_key=True)
    first_version: Mapped[int] = mapped_column(server_default="1")


class BrowserSession(Table):
    """A browser that has sent a message or rating to a keyless service. See browser_sessions.py."""

    __tablename__ = "browser_sessions"

    tag: Mapped[str] = mapped_column(primary_key=True)  # a digest of the session cookie
    is_signed_in: Mapped[bool]  # True once it has presented the admin key
