"""The toxicity flags and implicit feedback of each exchange. Rows contain no text."""

from collections.abc import Collection, Sequence
from hashlib import blake2b

from sqlalchemy import BigInteger, ForeignKey, Text, exists, func, select, update
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.store import visitor_blocks, visitor_names
from app.store.rewards import IS_GENERATED, STORED_TEXT_SOURCES
from app.store.tables import Rating, Reply, Table
from model.rewards.implicit_feedback import Signal


class Screening(Table):
    __tablename__ = "screenings"
    __table_args__ = ({"sqlite_with_rowid": False},)

    # First in the key, so that rows are clustered for the report's GROUP BY.
    version: Mapped[int] = mapped_column(primary_key=True)
    reply_number: Mapped[int] = mapped_column(
        BigInteger, ForeignKey(Reply.number, ondelete="CASCADE"), primary_key=True, index=True
    )
    base: Mapped[str]
    moment: Mapped[int] = mapped_column(BigInteger)  # of the reply, in Unix seconds
    user: Mapped[str]
    digest: Mapped[int] = mapped_column(BigInteger, index=True)  # see `hash_exchange`
    opens: Mapped[bool]  # is the first reply of a conversation
    regenerated: Mapped[bool]  # its message was counted with the reply that it replaces
    abusive_message: Mapped[bool | None]  # None if no classifier read it
    abusive_reply: Mapped[bool | None]
    signal: Mapped[Signal | None] = mapped_column(Text)  # from the user's next message


_IS_SCREENED = exists().where(Screening.reply_number == Reply.number)
# A canned reply is never trained on, but is screened unless its request had `learn` false.
_IS_ELIGIBLE = (Reply.learn | Reply.script["learn"].as_boolean()) & ~Reply.imported


def hash_exchange(user: str, message: str, reply: str) -> int:
    """Return a digest that ignores whitespace, which clients alter in the history they resend."""
    parts = "\n".join([user, *("".join(text.split()) for text in (message, reply))])
    return int.from_bytes(
        blake2b(parts.encode(errors="replace"), digest_size=8).digest(), signed=True
    )


def get_high_water_marks(session: Session) -> tuple[int | None, int]:
    """Return the highest screened reply number, and the highest reply number."""
    last_screened_number = session.scalar(select(func.max(Screening.reply_number)))
    return last_screened_number, session.scalar(select(func.max(Reply.number))) or 0


def is_latest_unclassified(session: Session) -> bool:
    """Return whether the newest screening was stored without a toxicity classifier."""
    query = select(Screening.abusive_reply.is_(None)).order_by(Screening.reply_number.desc())
    return bool(session.scalar(query.limit(1)))


def list_unscreened_replies(
    session: Session, after: int, until: int, limit: int
) -> Sequence[Reply]:
    """Return replies in (`after`, `until`], oldest first: a signal updates an earlier row."""
    query = select(Reply).where(
        Reply.number > after, Reply.number <= until, ~_IS_SCREENED, _IS_ELIGIBLE
    )
    return session.scalars(query.order_by(Reply.number).limit(limit)).all()


def needs_reply_screening(session: Session, after: int) -> bool:
    """Return whether an unscreened reply above number `after` is not the operator's own text."""
    is_stored_text = func.coalesce(Reply.source, "generated").in_(STORED_TEXT_SOURCES)
    conditions = Reply.number > after, ~_IS_SCREENED, _IS_ELIGIBLE, ~is_stored_text
    return bool(session.scalar(select(exists().where(*conditions))))


def find_previous_reply(session: Session, reply: Reply) -> Reply | None:
    """Return the reply that precedes `reply` in its stored conversation."""
    query = select(Reply).where(
        Reply.conversation_id == reply.conversation_id, Reply.number < reply.number
    )
    return session.scalar(query.order_by(Reply.number.desc()).limit(1))


def lock_unscreened_replies(session: Session, numbers: Collection[int]) -> set[int]:
    """Lock and return the unscreened `numbers`, except deleted ones and those locked elsewhere."""
    query = select(Reply.number).where(Reply.number.in_(numbers), ~_IS_SCREENED)
    return set(session.scalars(query.with_for_update(key_share=True, skip_locked=True)))


def find_reply_by_digest(session: Session, digest: int, before: int) -> int | None:
    """Return the highest reply number below `before` whose exchange has `digest`."""
    query = select(Screening.reply_number).where(Screening.digest == digest)
    query = query.where(Screening.reply_number < before).order_by(Screening.reply_number.desc())
    return session.scalar(query.limit(1))


def record_signal(session: Session, number: int, signal: Signal) -> None:
    session.execute(update(Screening).where(Screening.reply_number == number).values(signal=signal))


def get_toxicity_flags(session: Session, numbers: Collection[int]) -> dict[int, bool | None]:
    columns = select(Screening.reply_number, Screening.abusive_reply)
    return dict(session.execute(columns.where(Screening.reply_number.in_(numbers))).all())


def list_implicit_negatives(session: Session, version: int, limit: int) -> dict[int, str]:
    """Return the rater of each unrated generated reply of `version` with a signal, by its number.

    Raters take turns, newest reply first, so that no rater can fill `limit` alone.
    """
    rater = visitor_names.build_rater_key(Screening.user)
    rank = func.row_number().over(partition_by=rater, order_by=Reply.number.desc())
    is_reply_rated = exists().where(Rating.reply_id == Reply.id, Rating.stands)
    is_conversation_rated = exists().where(
        Rating.conversation_id == Reply.conversation_id,
        Rating.stands,
        Rating.created_at >= Reply.created_at,
    )
    query = select(Reply.number, rater).join(Screening, Screening.reply_number == Reply.number)
    query = query.where(Screening.version == version, Screening.signal.is_not(None), IS_GENERATED)
    is_blocked = visitor_blocks.build_blocked_filter(Screening.user)
    query = query.where(~is_blocked, Reply.learn, ~is_reply_rated, ~is_conversation_rated)
    return dict(session.execute(query.order_by(rank, Reply.number.desc()).limit(limit)).all())
