"""The tables of the knowledge base."""

from datetime import datetime
from typing import Literal
from uuid import uuid4

from sqlalchemy import JSON, BigInteger, ForeignKey, Index, LargeBinary, Text, text
from sqlalchemy.orm import Mapped, mapped_column

from app.store.columns import Serial, get_current_time
from app.store.tables.base import Table

DocumentKind = Literal["document", "sheet"]
# staged: its items are being inserted. live: visible. deleted: its items are being deleted.
DocumentState = Literal["staged", "live", "deleted"]
# link: more questions for the item `target_id`. out_of_scope: questions that get the fallback.
KnowledgeItemKind = Literal["answer", "passage", "link", "out_of_scope"]

_IS_LIVE = text("state = 'live'")


def generate_token() -> str:
    """Return a random id or revision. Unlike a counter's value, it is unique across restores."""
    return uuid4().hex


class Document(Table):
    """One upload of a file or a page. Adding it again replaces the row, and keeps `id`."""

    __tablename__ = "documents"
    __table_args__ = (
        Index(
            "uq_documents_id", "id", unique=True, sqlite_where=_IS_LIVE, postgresql_where=_IS_LIVE
        ),
        {"sqlite_autoincrement": True},
    )

    number: Mapped[int] = mapped_column(Serial, primary_key=True)
    id: Mapped[str]  # a digest of `name`
    name: Mapped[str]
    kind: Mapped[DocumentKind] = mapped_column(Text)
    title: Mapped[str]
    source_path: Mapped[str | None]  # of the file that the command read; never cited
    state: Mapped[DocumentState] = mapped_column(Text, index=True)
    revision: Mapped[str] = mapped_column(default=generate_token)  # changes with any of its items
    item_count: Mapped[int]
    import_id: Mapped[int | None]
    updated_at: Mapped[datetime] = mapped_column(default=get_current_time)


class KnowledgeItem(Table):
    """A passage of a document, an approved answer of a sheet, or a standalone answer or fix."""

    __tablename__ = "knowledge_items"
    __table_args__ = ({"sqlite_autoincrement": True},)

    number: Mapped[int] = mapped_column(Serial, primary_key=True)
    # Stable across edits, since logged decisions and the selector's weights refer to it.
    id: Mapped[str] = mapped_column(default=generate_token, index=True)
    document_number: Mapped[int | None] = mapped_column(
        ForeignKey("documents.number", ondelete="CASCADE"), index=True
    )
    # The rating whose approved correction this answer is.
    rating_id: Mapped[int | None] = mapped_column(
        ForeignKey("ratings.id", ondelete="CASCADE"), unique=True
    )
    # Of the correction's author, so that erasure finds the answer after its rating has expired.
    author_digest: Mapped[str | None] = mapped_column(index=True)
    kind: Mapped[KnowledgeItemKind] = mapped_column(Text)
    # No foreign key: a link must outlive the rows of a document that is added again.
    target_id: Mapped[str | None]
    title: Mapped[str] = mapped_column(default="")  # a passage's heading path
    text: Mapped[str]
    questions: Mapped[list[str]] = mapped_column(JSON, default=list)
    url: Mapped[str | None]
    page: Mapped[int | None]
    revision: Mapped[str] = mapped_column(default=generate_token)  # changes with its text
    updated_at: Mapped[datetime] = mapped_column(default=get_current_time)
    import_id: Mapped[int | None]
    encoder_name: Mapped[str | None]  # of `embeddings`
    # float16, [1 + question, dimension]. None until a process with an encoder computes them.
    embeddings: Mapped[bytes | None] = mapped_column(LargeBinary, deferred=True)


class KnowledgeState(Table):
    """A single row, which each process reads to tell whether its search index is stale."""

    __tablename__ = "knowledge_state"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    # Triggers increment it, so it also counts the deletions that cascade from `ratings`.
    change_count: Mapped[int] = mapped_column(BigInteger)
    encoder_name: Mapped[str | None]  # chosen from the documents' text
