"""Detects a second person behind the one user name of a keyless service.

Callers who name no user are all `operator`, whose corrections are trusted while it is the only
user. A local proxy or tunnel lets other people in under that name. So two browser sessions count
as two users, unless both have presented the admin key.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.store import users
from app.store.database import Database, acquire_advisory_lock
from app.store.tables import BrowserSession


def record_session(database: Database, tag: str, *, is_signed_in: bool) -> None:
    """Record the browser session `tag`, and register a second user if it implies one.

    Takes the write lock only on a session's first request, and on its first sign-in.
    """
    with database.read() as session:
        if not _needs_recording(session, tag, is_signed_in=is_signed_in):
            return
    with database.write() as session:
        acquire_advisory_lock(session)
        if not _needs_recording(session, tag, is_signed_in=is_signed_in):
            return
        session.merge(BrowserSession(tag=tag, is_signed_in=is_signed_in))
        session.flush()
        signed_in_flags = session.scalars(select(BrowserSession.is_signed_in)).all()
        if len(signed_in_flags) > 1 and not all(signed_in_flags):
            users.register_anonymous_user(session)


def _needs_recording(session: Session, tag: str, *, is_signed_in: bool) -> bool:
    if users.has_multiple_users(session):  # irreversible, so further rows would change nothing
        return False
    row = session.get(BrowserSession, tag)
    return row is None or (is_signed_in and not row.is_signed_in)
