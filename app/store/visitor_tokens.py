"""When each visitor's token was last used, and whether it is revoked.

A token carries its issue time, so a visitor gets a row only after using it for a while. A row
older than `TOKEN_LIFETIME` can be deleted, since the token's issue time is older still.
"""

from datetime import datetime, timedelta

from sqlalchemy import delete
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.store import visitor_names
from app.store.columns import get_current_time
from app.store.database import build_upsert
from app.store.tables import Table
from app.store.users import hash_name

TOKEN_LIFETIME = timedelta(days=90)
_UPGRADE_DIGEST = "upgrade"  # the migration's row, which dates the tokens that carry no issue time


class VisitorTokenState(Table):
    __tablename__ = "visitor_tokens"

    digest: Mapped[str] = mapped_column(primary_key=True)  # not the name: it outlives an erasure
    last_used_at: Mapped[datetime] = mapped_column(index=True)
    revoked: Mapped[bool]


def get_last_use(session: Session, visitor: str, issued_at: datetime | None) -> datetime | None:
    """Return None if the token is revoked or has expired."""
    state = session.get(VisitorTokenState, hash_name(visitor))
    if state is None and issued_at is None:
        state = session.get(VisitorTokenState, _UPGRADE_DIGEST)
    if state and state.revoked:
        return None
    last_used_at = state.last_used_at if state else issued_at
    return (
        last_used_at
        if last_used_at and get_current_time() - last_used_at < TOKEN_LIFETIME
        else None
    )


def record_use(session: Session, visitor: str) -> None:
    _upsert_state(session, visitor, {"last_used_at": get_current_time()})
    is_expired = VisitorTokenState.last_used_at < get_current_time() - TOKEN_LIFETIME
    session.execute(delete(VisitorTokenState).where(is_expired))


def revoke_token(session: Session, user: str) -> None:
    if user.startswith(visitor_names.PREFIX):
        _upsert_state(session, user, {"last_used_at": get_current_time(), "revoked": True})


def _upsert_state(session: Session, visitor: str, values: dict[str, object]) -> None:
    """Update only `values`, so that a concurrent use can't undo a revocation."""
    insert = build_upsert(session, VisitorTokenState)
    row = {"digest": hash_name(visitor), "revoked": False} | values
    session.execute(
        insert.values(row).on_conflict_do_update(index_elements=["digest"], set_=values)
    )
