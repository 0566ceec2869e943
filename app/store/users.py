"""Everyone who has chatted or rated here, by a digest of their name. Rows are never deleted.

A request holds its user's row id from start to finish. Erasure clears the row's digest, which
fences off every request that began earlier, on any replica. A later request gets a new row.
"""

from hashlib import sha256

from sqlalchemy import delete, exists, select, update
from sqlalchemy.orm import Session

from app.errors import ConflictError
from app.store import knowledge_answers
from app.store.columns import sanitize_text
from app.store.database import acquire_advisory_lock, build_upsert
from app.store.tables import KnowledgeItem, Rater, Rating, User

TRUSTED_USERS = select(Rater.user).where(Rater.standing == "trusted")


def hash_name(user: str) -> str:
    return sha256(sanitize_text(user).encode()).hexdigest()


def find_id(session: Session, user: str, *, lock: bool = False) -> int | None:
    """With `lock`, an erasure of `user` waits until this transaction ends."""
    query = select(User.id).where(User.digest == hash_name(user))
    return session.scalar(query.with_for_update(read=True) if lock else query)


def register_user(session: Session, user: str) -> int:
    """Return the user's row id. Call this before taking any row lock."""
    while (user_id := find_id(session, user, lock=True)) is None and has_multiple_users(session):
        # No advisory lock: only the arrival of the second user changes anything else.
        statement = build_upsert(session, User).values(digest=hash_name(user))
        session.execute(statement.on_conflict_do_nothing(index_elements=["digest"]))
    if user_id:
        return user_id
    acquire_advisory_lock(session)
    if find_id(session, user) or has_multiple_users(session):  # registered during the wait
        return register_user(session, user)
    return _insert_user(session, hash_name(user))


def register_anonymous_user(session: Session) -> None:
    """Count a user who has no name of their own, such as another holder of the API key."""
    _insert_user(session, None)


def check_not_erased(session: Session, user_id: int) -> None:
    """Raise if the user was erased since `register_user`. Call this before any other row lock."""
    query = select(User.digest).where(User.id == user_id).with_for_update(read=True)
    if session.scalar(query) is None:
        raise ConflictError(
            "The user was erased while this reply was being generated, so it was discarded.", "user"
        )


def anonymize_user(session: Session, user: str) -> None:
    session.execute(update(User).where(User.digest == hash_name(user)).values(digest=None))


def remove_authored_answers(session: Session, user: str) -> None:
    """Remove the answers that came from the corrections of `user`, also from expired ones."""
    session.execute(delete(KnowledgeItem).where(KnowledgeItem.author_digest == hash_name(user)))


def has_multiple_users(session: Session) -> bool:
    return session.scalar(select(User.id).offset(1).limit(1)) is not None


def has_other_users(session: Session, user: str) -> bool:
    return bool(
        session.scalar(select(exists().where(User.digest.is_distinct_from(hash_name(user)))))
    )


def _insert_user(session: Session, digest: str | None) -> int:
    """Return the new row's id. The second user ends the trust in the first one's corrections."""
    acquire_advisory_lock(session)
    had_multiple_users = has_multiple_users(session)
    row = User(digest=digest)
    session.add(row)
    session.flush()
    if not had_multiple_users and has_multiple_users(session):
        is_unreviewed = Rating.review == "pending", Rating.user.not_in(TRUSTED_USERS)
        knowledge_answers.remove_correction_answers(session, *is_unreviewed)
    return row.id
