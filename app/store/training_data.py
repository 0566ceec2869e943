"""Queries on the ratings and replies that a round, the schedule and the canary read."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from app.store import ratings, rewards
from app.store.raters import IS_IMPORTED_RATING
from app.store.tables import Rating, Reply


def list_pending_rating_ids(session: Session) -> list[int]:
    return list(session.scalars(select(Rating.id).where(Rating.unlearned)))


def count_pending_ratings(session: Session, created_after: datetime | None = None) -> int:
    conditions = [Rating.created_at > created_after] if created_after else []
    return ratings.count_ratings(session, Rating.unlearned, *conditions)


def count_live_traffic(session: Session, since: datetime) -> tuple[int, int]:
    """Return the numbers of raters and of trainable ratings after `since`, without imports."""
    conditions = Rating.teaches, Rating.created_at > since, ~IS_IMPORTED_RATING
    query = select(func.count(rewards.RATER_KEY.distinct())).where(*conditions)
    return session.scalar(query) or 0, ratings.count_ratings(session, *conditions)


def list_version_rewards(
    session: Session, version: int, since: datetime, limit: int
) -> list[rewards.Reward]:
    """Return about `limit` recent rewards of the replies of `version`, rated from `since` on."""
    return rewards.list_recent_rewards(session, limit, Rating.created_at >= since, version=version)


def find_replies_without_logprobs(session: Session, base: str, limit: int) -> set[Reply]:
    """Return the replies of `base` that have a pending rating and no `policy_logprobs`.

    `limit` applies separately to rated replies and to the replies of rated conversations.
    """
    unscored_replies = select(Reply).where(
        Rating.unlearned,
        Reply.base == base,
        ~Reply.imported,
        func.length(Reply.policy_logprobs) == 0,
        func.length(Reply.token_ids) > 0,
    )
    queries = rewards.join_rated_replies(unscored_replies)
    return {reply for query in queries for reply in session.scalars(query.limit(limit))}


def set_policy_logprobs(session: Session, reply_number: int, logprobs: Sequence[float]) -> None:
    statement = update(Reply).where(Reply.number == reply_number)
    session.execute(statement.values(policy_logprobs=logprobs))
