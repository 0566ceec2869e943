"""Column types that behave the same on SQLite and PostgreSQL."""

import re
from datetime import UTC, datetime
from typing import Any

import numpy as np
from sqlalchemy import BigInteger, DateTime, Dialect, Integer, LargeBinary, Text, TypeDecorator

_INVALID_CHARACTERS = re.compile("[\0\ud800-\udfff]")

# SQLite autoincrements only a column declared INTEGER, which has 64 bits there.
Serial = BigInteger().with_variant(Integer, "sqlite")


def get_current_time() -> datetime:
    return datetime.now(UTC)


def convert_to_utc(timestamp: datetime) -> datetime:
    """Return `timestamp` in UTC. A naive one is assumed to be in UTC already."""
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def sanitize_text(text: str) -> str:
    """Replace NUL, which PostgreSQL rejects, and lone surrogates, which UTF-8 can't encode."""
    is_clean = text.isascii() and "\0" not in text  # much faster than the regex
    return text if is_clean else _INVALID_CHARACTERS.sub("\ufffd", text)


class SanitizedText(TypeDecorator[str]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and sanitize_text(value)


class UtcDateTime(TypeDecorator[datetime]):
    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and convert_to_utc(value)


class PackedArray(TypeDecorator[list[Any]]):
    """A list of numbers as packed bytes, in the NumPy type `dtype`."""

    impl = LargeBinary
    cache_ok = True

    def __init__(self, dtype: str) -> None:
        super().__init__()
        self.dtype = dtype

    def process_bind_param(self, value: list[Any] | None, dialect: Dialect) -> bytes | None:
        return None if value is None else np.array(value, self.dtype).tobytes()

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> list[Any] | None:
        return None if value is None else list(np.frombuffer(value, self.dtype).tolist())
