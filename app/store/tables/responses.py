"""The state of the Responses API."""

from typing import Any

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from app.store.tables.base import Table


class StoredResponse(Table):
    """What a request with `previous_response_id` continues. It is deleted with its reply."""

    __tablename__ = "stored_responses"

    reply_id: Mapped[str] = mapped_column(
        ForeignKey("replies.id", ondelete="CASCADE"), primary_key=True
    )
    # The input without `instructions`, and then the reply, each as `Message.to_json` returns it.
    messages: Mapped[list[dict[str, Any]]] = mapped_column(JSON)
    learnable: Mapped[bool]  # False if this request or one that it continues opted out
