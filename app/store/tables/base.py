"""The declarative base of all tables."""

from datetime import datetime
from typing import ClassVar

from sqlalchemy import (
    Double,
    MetaData,
)
from sqlalchemy.orm import DeclarativeBase

from app.store.columns import SanitizedText, UtcDateTime


class Table(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ck": "ck_%(table_name)s_%(constraint_name)s",
        }
    )
    type_annotation_map: ClassVar = {str: SanitizedText, datetime: UtcDateTime, float: Double}
