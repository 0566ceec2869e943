"""A visitor's name starts with a tag of the address that it was issued to.

All names with one tag count as one rater, so requesting new names adds no weight. A name also
records whether that address was blocked at the time, so queries on logged rows can apply the block.
"""

import secrets

from sqlalchemy import ColumnElement, Integer, Text, case, func, literal_column
from sqlalchemy.orm import InstrumentedAttribute

PREFIX = "visitor-"

_TAG_LENGTH = 12
_SUFFIX_START = len(PREFIX) + _TAG_LENGTH + 1
_BLOCK_MARKER = "x"  # replaces the first hexadecimal digit of the random suffix
_MARKED_PATTERN = f"{PREFIX}{'_' * _TAG_LENGTH}-{_BLOCK_MARKER}{'_' * 31}"


def generate_name(tag: str | None) -> str:
    return PREFIX + (f"{tag[:_TAG_LENGTH]}-" if tag else "") + secrets.token_hex(16)


def add_block_marker(visitor: str) -> str:
    """Return the tagged name `visitor`, marked as issued to a blocked address."""
    return visitor[:_SUFFIX_START] + _BLOCK_MARKER + visitor[_SUFFIX_START + 1 :]


def has_block_marker(visitor: str) -> bool:
    return visitor.startswith(f"-{_BLOCK_MARKER}", _SUFFIX_START - 1)


def build_block_marker_filter(user: InstrumentedAttribute[str]) -> ColumnElement[bool]:
    return user.like(_MARKED_PATTERN)


def get_address_prefix(visitor: str) -> str | None:
    """Return the prefix that all names of one address share, or None if `visitor` has no tag."""
    prefix = visitor[:_SUFFIX_START]
    return prefix if prefix.endswith("-") else None


def build_rater_key(user: InstrumentedAttribute[str]) -> ColumnElement[str]:
    """Return an expression for the address prefix of a tagged visitor, or else `user` itself."""
    # Literals, so that PostgreSQL sees the same expression wherever a query repeats it.
    tagged_pattern = literal_column(f"'{PREFIX}{'_' * _TAG_LENGTH}-{'_' * 32}'", Text)
    start = literal_column("1", Integer)
    length = literal_column(str(len(PREFIX) + _TAG_LENGTH), Integer)
    return case((user.like(tagged_pattern), func.substr(user, start, length)), else_=user)
