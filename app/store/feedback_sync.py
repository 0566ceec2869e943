"""The state of the fetch from Open WebUI: which rating holds each record, and the last error."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from app.store import merging
from app.store.columns import get_current_time
from app.store.database import Database, build_upsert
from app.store.tables import FeedbackLink, Rating, SyncError

_SOURCE = "open_webui"


class FetchedRating(NamedTuple):
    feedback_id: str
    reply_id: str
    user: str
    score: float | None
    comment: str | None


def link_ratings(session: Session, fetched_ratings: Sequence[FetchedRating]) -> None:
    """Link each feedback id to the current rating with its value, if there is one."""
    reply_ids = [fetched.reply_id for fetched in fetched_ratings]
    query = select(Rating.id, Rating.reply_id, Rating.user, Rating.score, Rating.comment)
    rows = session.execute(query.where(Rating.reply_id.in_(reply_ids), Rating.stands))
    rating_id_by_value = {tuple(value): rating_id for rating_id, *value in rows}
    links = [
        {"feedback_id": feedback_id, "rating_id": rating_id}
        for feedback_id, *value in fetched_ratings
        if (rating_id := rating_id_by_value.get(tuple(value)))
    ]
    if links:
        statement = build_upsert(session, FeedbackLink)
        statement = statement.on_conflict_do_update(
            index_elements=["feedback_id"], set_={"rating_id": statement.excluded.rating_id}
        )
        session.connection().execute(statement, links)


def get_users_by_feedback_id(session: Session) -> dict[str, str]:
    return dict(session.execute(select(FeedbackLink.feedback_id, Rating.user).join(Rating)).all())


def withdraw_feedback(session: Session, feedback_ids: Sequence[str]) -> None:
    """Withdraw the ratings of `feedback_ids`, unless revised since or held by another record."""
    statement = delete(FeedbackLink).where(FeedbackLink.feedback_id.in_(feedback_ids))
    rating_ids = session.scalars(statement.returning(FeedbackLink.rating_id)).all()
    is_linked = exists().where(FeedbackLink.rating_id == Rating.id)
    # `created_at` stays on Open WebUI's clock: a merge ignores a record older than the withdrawal.
    query = select(
        Rating.reply_id, Rating.conversation_id, Rating.user, Rating.teaches, Rating.created_at
    ).where(Rating.id.in_(rating_ids), Rating.stands, ~is_linked)
    no_value = {"score": None, "comment": None, "correction": None}
    withdrawals = [row._asdict() | no_value for row in session.execute(query)]
    merging.insert_rating_revisions(session, withdrawals, get_current_time())


def find_error_message(session: Session) -> str | None:
    return session.scalar(select(SyncError.message).where(SyncError.source == _SOURCE))


def set_error_message(database: Database, message: str | None) -> None:
    """Store `message` for the status. An unchanged one takes no write lock."""
    with database.read() as session:
        if message == find_error_message(session):
            return
    with database.write() as session:
        session.execute(delete(SyncError).where(SyncError.source == _SOURCE))
        if message:
            statement = build_upsert(session, SyncError).values(source=_SOURCE, message=message)
            session.execute(statement.on_conflict_do_nothing())
