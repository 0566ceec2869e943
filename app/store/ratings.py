"""Ratings, stored as revisions: a change or a withdrawal appends one."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import batched

from sqlalchemy import (
    ColumnElement,
    ColumnExpressionArgument,
    false,
    func,
    insert,
    or_,
    select,
    update,
)
from sqlalchemy.orm import Session

from app.errors import ConflictError, ForbiddenError, NotFoundError
from app.store import conversations, knowledge_answers, users
from app.store.database import increase_cache_size
from app.store.import_visibility import find_visible_revision_id, is_import_hidden
from app.store.tables import Rater, Rating, Reply

# The user name of a request that holds the API key, or is local, and names no end user.
OPERATOR = "operator"

_MAX_IDS_PER_STATEMENT = 10_000


@dataclass(frozen=True)
class RatingValue:
    score: float
    comment: str | None = None
    correction: str | None = None


@dataclass(frozen=True)
class RatingTarget:
    """The reply or conversation that `user` rates. Its row lock serializes their revisions."""

    user: str
    is_trainable: bool
    reply_id: str | None = None
    conversation_id: str | None = None


def lock_reply_target(
    session: Session, reply_id: str, user: str, *, by_operator: bool
) -> RatingTarget:
    """Lock a reply to `user`. With `by_operator`, any user may rate a reply to the operator."""
    users.register_user(session, user)  # someone who only rates the operator's replies counts too
    query = select(Reply.user, Reply.learn).where(Reply.id == reply_id).with_for_update()
    reply = session.execute(query).first()
    if reply is None or not (reply.user == user or (by_operator and reply.user == OPERATOR)):
        raise NotFoundError("reply_id names no reply to this user.", "reply_id")
    return RatingTarget(user, reply.learn, reply_id=reply_id)


def lock_conversation_target(session: Session, conversation_id: str, user: str) -> RatingTarget:
    conversations.get_conversation(session, conversation_id, user, lock=True)
    is_trainable = any(reply.learn for reply in conversations.list_turns(session, conversation_id))
    return RatingTarget(user, is_trainable, conversation_id=conversation_id)


def check_current_rating(session: Session, target: RatingTarget, expected_id: int | None) -> None:
    """Raise unless `expected_id` is the current rating's id, or is None and there is no rating."""
    rating = _find_visible_rating(session, target)
    if (rating.id if rating else None) != expected_id:
        raise ConflictError(
            "expected_rating_id: the rating has changed since it was read.",
            "expected_rating_id",
            "stale_rating",
        )


def upsert_rating(session: Session, target: RatingTarget, value: RatingValue) -> Rating:
    """Return the revision that holds `value`. A retry of the same request appends nothing."""
    rater = session.get(Rater, target.user)
    if rater and rater.standing == "blocked":
        raise ForbiddenError("user: the operator has blocked this user's ratings.", "user")
    previous = _find_visible_rating(session, target)
    # `stands` is false if a pending import has replaced it, and that import may still commit.
    if previous and previous.stands and _is_retry(session, previous, value):
        return previous
    return _append_revision(session, target, previous, value)


def withdraw_rating(session: Session, target: RatingTarget) -> None:
    if _find_visible_rating(session, target) or _find_current_rating(session, target):
        _append_revision(session, target, None, None)


def withdraw_ratings(session: Session, condition: ColumnElement[bool]) -> int:
    """Append a withdrawal to each current rating that matches `condition`. Return their count."""
    is_withdrawn = Rating.stands, condition
    columns = {
        "reply_id": Rating.reply_id,
        "conversation_id": Rating.conversation_id,
        "user": Rating.user,
        "teaches": Rating.teaches,
        "stands": false(),
        "unlearned": false(),
    }
    withdrawals = select(*columns.values()).where(*is_withdrawn)
    session.execute(insert(Rating).from_select(list(columns), withdrawals))
    statement = update(Rating).where(*is_withdrawn).values(stands=False, unlearned=False)
    withdrawn_count = session.connection().execute(statement).rowcount
    knowledge_answers.remove_correction_answers(session, condition)
    return withdrawn_count


def mark_trained(session: Session, rating_ids: Iterable[int]) -> None:
    increase_cache_size(session)
    for batch_ids in batched(rating_ids, _MAX_IDS_PER_STATEMENT, strict=False):
        statement = update(Rating).where(Rating.id.in_(batch_ids)).values(unlearned=False)
        session.execute(statement.execution_options(synchronize_session=False))


def get_conversation_ratings(
    session: Session, conversation_id: str, user: str
) -> dict[str, Rating]:
    """Return the current ratings of `user`, by the id of the reply or of the conversation."""
    reply_ids = select(Reply.id).where(Reply.conversation_id == conversation_id)
    has_target = or_(Rating.conversation_id == conversation_id, Rating.reply_id.in_(reply_ids))
    query = select(Rating).where(has_target, Rating.user == user, Rating.stands)
    return {rating.reply_id or conversation_id: rating for rating in session.scalars(query)}


def count_ratings(session: Session, *conditions: ColumnExpressionArgument[bool]) -> int:
    """Return the number of current ratings that match `conditions`."""
    return session.scalar(select(func.count()).where(Rating.stands, *conditions)) or 0


def get_latest_rating_id(session: Session) -> int | None:
    return session.scalar(select(func.max(Rating.id)))


def get_oldest_pending_time(session: Session) -> datetime | None:
    """Return when the oldest rating that waits for a round was given."""
    return session.scalar(select(func.min(Rating.created_at)).where(Rating.unlearned))


def _find_current_rating(session: Session, target: RatingTarget) -> Rating | None:
    if target.reply_id:
        has_target = Rating.reply_id == target.reply_id
    else:
        has_target = Rating.conversation_id == target.conversation_id
    query = select(Rating).where(has_target, Rating.user == target.user, Rating.stands)
    return session.scalar(query)


def _find_visible_rating(session: Session, target: RatingTarget) -> Rating | None:
    """Return the rating that readers see. A write transaction also sees a pending import's."""
    connection = session.connection()
    if not is_import_hidden(connection):
        return _find_current_rating(session, target)
    rating_id = find_visible_revision_id(
        connection, target.user, target.reply_id, target.conversation_id
    )
    return None if rating_id is None else session.get(Rating, rating_id)


def _is_retry(session: Session, rating: Rating, value: RatingValue) -> bool:
    """Return whether `value` adds nothing to `rating`."""
    if value != RatingValue(rating.score or 0.0, rating.comment, rating.correction):
        return False
    if rating.conversation_id is None:
        return True
    # A repeated conversation rating extends to the replies added since.
    (last_reply,) = conversations.list_turns(session, rating.conversation_id, limit=1)
    return last_reply.created_at <= rating.created_at


def _append_revision(
    session: Session, target: RatingTarget, previous: Rating | None, value: RatingValue | None
) -> Rating:
    """Replace the current revision with `value`, or with a withdrawal if `value` is None."""
    if current := _find_current_rating(session, target):
        current.stands = False
        current.unlearned = False
        session.flush()
    revision = Rating(
        reply_id=target.reply_id,
        conversation_id=target.conversation_id,
        user=target.user,
        stands=value is not None,
        teaches=target.is_trainable,
        unlearned=value is not None and target.is_trainable,
        **(asdict(value) if value else {}),
    )
    # A review applies to one text: it survives a change of the score, but not of the correction.
    has_same_correction = (
        previous and revision.correction and revision.correction == previous.correction
    )
    if previous and has_same_correction:
        revision.review = previous.review
        revision.question = previous.question
    elif revision.correction:
        revision.review = "pending"
    session.add(revision)
    session.flush()
    if previous and has_same_correction:
        knowledge_answers.move_correction_answer(session, previous.id, revision.id)
    if replaced_ids := [old.id for old in (previous, current) if old and old.correction]:
        knowledge_answers.remove_correction_answers(session, Rating.id.in_(replaced_ids))
    return revision
