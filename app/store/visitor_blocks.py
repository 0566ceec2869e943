"""A visitor's block also covers the identities that their address is issued afterwards."""

from sqlalchemy import ColumnElement, and_, exists, or_, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.errors import ForbiddenError
from app.store import visitor_names
from app.store.tables import Rater


def is_address_blocked(session: Session, visitor: str) -> bool:
    """Return whether a visitor issued to the same address as `visitor` is blocked."""
    prefix = visitor_names.get_address_prefix(visitor)
    if prefix is None:
        return False
    is_blocked = exists().where(Rater.standing == "blocked", Rater.user.startswith(prefix))
    return bool(session.scalar(select(is_blocked)))


def check_address_block(session: Session, visitor: str) -> None:
    """Raise while the address has a block, unless an admin has marked `visitor` as trusted."""
    rater = session.get(Rater, visitor)
    if not (rater and rater.standing == "trusted") and is_address_blocked(session, visitor):
        raise ForbiddenError("user: the operator has blocked ratings from this address.", "user")


def build_blocked_filter(user: InstrumentedAttribute[str]) -> ColumnElement[bool]:
    """Return the condition that `user` may not rate: they are blocked, or their address is."""
    is_blocked = Rater.standing == "blocked"
    blocked_addresses = select(visitor_names.build_rater_key(Rater.user)).where(is_blocked)
    has_address_block = and_(
        visitor_names.build_block_marker_filter(user),
        visitor_names.build_rater_key(user).in_(blocked_addresses),
        user.not_in(select(Rater.user).where(Rater.standing == "trusted")),
    )
    return or_(user.in_(select(Rater.user).where(is_blocked)), has_address_block)
