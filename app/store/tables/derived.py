"""The tables that are derived from the log by triggers, to make counts and reports fast."""

from sqlalchemy import (
    BigInteger,
    Index,
    Text,
)
from sqlalchemy.orm import Mapped, mapped_column

from app.store.columns import Serial
from app.store.tables.base import Table
from app.store.tables.log import ReplySource


class CounterDelta(Table):
    """A change in the rating count of `rater`, or in the reply count if `rater` is None."""

    __tablename__ = "tally_changes"

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    rater: Mapped[str | None]
    amount: Mapped[int] = mapped_column(BigInteger)


class Totals(Table):
    """A single row: the numbers of replies and current ratings, without the pending deltas."""

    __tablename__ = "totals"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    replies: Mapped[int] = mapped_column(BigInteger)
    ratings: Mapped[int] = mapped_column(BigInteger)


class RaterCounter(Table):
    __tablename__ = "rater_tallies"
    __table_args__ = (Index(None, "ratings", "user"),)

    user: Mapped[str] = mapped_column(primary_key=True)
    ratings: Mapped[int] = mapped_column(BigInteger)


class ConversationStart(Table):
    """The first reply of a conversation, if it was served here and is trainable."""

    __tablename__ = "openings"
    __table_args__ = ({"sqlite_with_rowid": False},)

    base: Mapped[str] = mapped_column(primary_key=True)
    moment: Mapped[int] = mapped_column(BigInteger, primary_key=True)  # in Unix seconds
    reply_number: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    version: Mapped[int]
    control: Mapped[bool]
    user: Mapped[str]


class RatingFact(Table):
    """A current rating joined with its reply, without their text."""

    __tablename__ = "rating_facts"
    __table_args__ = (Index(None, "searchable", "rating_id"),)

    rating_id: Mapped[int] = mapped_column(Serial, primary_key=True, autoincrement=False)
    reply_number: Mapped[int] = mapped_column(BigInteger)  # of a conversation, the last one seen
    user: Mapped[str]
    score: Mapped[float]
    commented: Mapped[bool]
    corrected: Mapped[bool]
    base: Mapped[str]
    version: Mapped[int]
    control: Mapped[bool]
    learn: Mapped[bool]
    imported: Mapped[bool]
    moment: Mapped[int] = mapped_column(BigInteger)  # of the reply, in Unix seconds
    searchable: Mapped[bool]  # indexed in `rating_words` by app/store/search.py


class ReplyFact(Table):
    """A reply that was served here, without its text."""

    __tablename__ = "reply_facts"
    __table_args__ = (
        Index(None, "learn", "moment", "source", "user"),  # covers the report's outcome counts
        Index(None, "item_id", "moment"),
        Index(None, "searchable", "reply_number"),
    )

    reply_number: Mapped[int] = mapped_column(Serial, primary_key=True, autoincrement=False)
    conversation_id: Mapped[str | None]
    user: Mapped[str]
    source: Mapped[ReplySource] = mapped_column(Text)
    learn: Mapped[bool]
    moment: Mapped[int] = mapped_column(BigInteger)  # in Unix seconds
    # app/store/search.py sets both, since PostgreSQL's JSON functions fail on some escapes.
    item_id: Mapped[str | None]  # of the knowledge item that the reply used
    searchable: Mapped[bool]  # indexed in `reply_words`
