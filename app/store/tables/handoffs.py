"""The table of visitors' requests for a person."""

from datetime import datetime
from typing import Literal

from sqlalchemy import ForeignKey, Index, Text, text
from sqlalchemy.orm import Mapped, mapped_column

from app.store.columns import get_current_time
from app.store.tables.base import Table

# waiting: the visitor wrote last. answered: a person wrote last. Both count as open.
HandoffStatus = Literal["waiting", "answered", "closed"]

_IS_OPEN = text("status <> 'closed'")


class Handoff(Table):
    """A person's replies are rows of `replies`. Erasure reaches this row by the cascade."""

    __tablename__ = "handoffs"
    __table_args__ = (
        Index(None, "status", "updated_at"),
        Index(
            "uq_handoffs_open",
            "conversation_id",
            unique=True,
            sqlite_where=_IS_OPEN,
            postgresql_where=_IS_OPEN,
        ),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    conversation_id: Mapped[str] = mapped_column(
        ForeignKey("conversations.id", ondelete="CASCADE"), index=True
    )
    status: Mapped[HandoffStatus] = mapped_column(Text)
    contact: Mapped[str | None]
    message: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=get_current_time)
    updated_at: Mapped[datetime] = mapped_column(default=get_current_time)
    answered_at: Mapped[datetime | None]  # of a person's latest reply
    # The next delivery attempt. None without a webhook, after delivery, and after the last attempt.
    webhook_due_at: Mapped[datetime | None] = mapped_column(index=True)
    webhook_attempt_count: Mapped[int] = mapped_column(default=0)
    webhook_error: Mapped[str | None]  # of the latest attempt
