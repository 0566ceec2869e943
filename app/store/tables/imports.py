"""The tables of imports over HTTP, and of the ratings that are fetched from Open WebUI."""

from datetime import datetime

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from app.store.columns import get_current_time
from app.store.tables.base import Table


class Import(Table):
    """An uploaded file. The rows that it added have its id as `import_id`. The file is not kept."""

    __tablename__ = "imports"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    file_name: Mapped[str]
    # By record type. None while it runs, and if its process was killed.
    added_counts: Mapped[dict[str, int] | None] = mapped_column(JSON(none_as_null=True))
    last_version: Mapped[int]  # the newest when it began: only later ones can have trained on it
    created_at: Mapped[datetime] = mapped_column(default=get_current_time)
    undone_at: Mapped[datetime | None]


class FeedbackLink(Table):
    """The rating that holds a feedback record of Open WebUI. Erasure reaches it by the cascade."""

    __tablename__ = "feedback_links"

    feedback_id: Mapped[str] = mapped_column(primary_key=True)
    rating_id: Mapped[int] = mapped_column(ForeignKey("ratings.id", ondelete="CASCADE"), index=True)


class SyncError(Table):
    """Why the worker's last fetch from `source` failed. A successful fetch deletes the row."""

    __tablename__ = "sync_errors"

    source: Mapped[str] = mapped_column(primary_key=True)
    message: Mapped[str]
