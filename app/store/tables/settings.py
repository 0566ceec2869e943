"""The table of the settings that change without a restart."""

from typing import Any

from sqlalchemy import JSON
from sqlalchemy.orm import Mapped, mapped_column

from app.store.tables.base import Table


class StoredSetting(Table):
    """A setting at its default has no row. See app/store/live_settings.py."""

    __tablename__ = "settings"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[Any] = mapped_column(JSON)
