"""The tables of topics and fixes."""

from datetime import datetime

from sqlalchemy import JSON, BigInteger, ForeignKey, LargeBinary, Text
from sqlalchemy.orm import Mapped, mapped_column

from app.store.columns import Serial, get_current_time
from app.store.tables.base import Table
from app.store.tables.log import ReplySource


class TopicQuestion(Table):
    """The question of one recent reply.

    A topic has no row of its own, so deleting a reply leaves nothing that was derived from it.
    """

    __tablename__ = "topic_questions"

    reply_number: Mapped[int] = mapped_column(
        Serial,
        ForeignKey("replies.number", ondelete="CASCADE"),
        primary_key=True,
        autoincrement=False,
    )
    reply_id: Mapped[str]
    conversation_id: Mapped[str | None]
    user: Mapped[str]
    moment: Mapped[int] = mapped_column(BigInteger)  # of the reply, in Unix seconds
    source: Mapped[ReplySource | None] = mapped_column(Text)
    confidence: Mapped[float | None]
    item_id: Mapped[str | None]  # the answer or passage that was sent
    topic_id: Mapped[int | None] = mapped_column(BigInteger)  # None until it is clustered
    centrality: Mapped[float] = mapped_column(default=0.0)  # its cosine with the topic's centroid
    # The selector's best candidate, and the knowledge's change count, when it was last replayed.
    best_item_id: Mapped[str | None]
    best_score: Mapped[float | None]
    replayed_change_count: Mapped[int | None] = mapped_column(BigInteger)
    resolved_by: Mapped[str | None]  # the id of the fix or item, added since, that answers it
    text: Mapped[str]
    encoder_name: Mapped[str]
    embedding: Mapped[bytes] = mapped_column(LargeBinary, deferred=True)  # float16


class Fix(Table):
    """Marks a standalone knowledge item as an admin's fix."""

    __tablename__ = "fixes"

    item_number: Mapped[int] = mapped_column(
        Serial,
        ForeignKey("knowledge_items.number", ondelete="CASCADE"),
        primary_key=True,
        autoincrement=False,
    )
    caught_count: Mapped[int] = mapped_column(default=0)
    # For erasure: by the digest of each question or answer that was copied, its users' digests.
    authors: Mapped[dict[str, list[str]]] = mapped_column(JSON, default=dict)
    created_at: Mapped[datetime] = mapped_column(default=get_current_time)
