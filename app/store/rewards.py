"""Ratings as rewards: each current rating, assigned to the replies that it covers."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

from sqlalchemy import ColumnElement, Select, exists, func, select
from sqlalchemy.orm import Session, aliased

from app.store import knowledge, ratings, visitor_blocks, visitor_names
from app.store.raters import BLOCKED_USERS, IS_IMPORTED_RATING
from app.store.tables import Document, KnowledgeItem, Rating, Reply, ReplySource
lazy from model.policies.selector.terms import normalize_question

_MAX_RATER_FRACTION = 0.1  # of a selection, once there are at least 10 raters
_MAX_REWARDS_PER_ROUND = 2000  # the reward model's cost is cubic in this
_SYNTHETIC_RATER_COUNT = 15  # odd, so that each gets both sides of preference pairs

RATER_KEY = visitor_names.build_rater_key(Rating.user)
# On PostgreSQL, a rating can commit just after a block has withdrawn its author's other ratings.
TRAINABLE_CONDITIONS = (Rating.stands, Rating.teaches, Rating.user.not_in(BLOCKED_USERS))
# Replies with these sources are the operator's own text, which the selector chose.
STORED_TEXT_SOURCES: tuple[ReplySource, ...] = ("answer", "excerpt", "fallback")
# Imported replies, and those from before sources were recorded, have none.
IS_GENERATED = Reply.source.is_(None) | (Reply.source == "generated")
# The excerpt replaced a generation that failed the fact check, whose tokens the row has.
_IS_REPLACED = (Reply.source == "excerpt") & (func.length(Reply.token_ids) > 0)
UNRATED_CONDITIONS = (
    Reply.learn,
    Reply.finish_reason != "cancelled",
    ~exists().where(Rating.reply_id == Reply.id, Rating.stands),
    ~visitor_blocks.build_blocked_filter(Reply.user),
    ~Reply.imported,
)


@dataclass(frozen=True)
class Reward:
    rating_id: int
    reply_number: int
    version: int
    rater: str  # the unit of weight capping and trust estimation
    score: float
    user: str | None  # None for a synthetic rater
    source: ReplySource | None
    weight: float = 1.0  # the replies of a rated conversation split a weight of 1


def list_recent_rewards(
    session: Session,
    limit: int,
    *conditions: ColumnElement[bool],
    version: int | None = None,
    reply_condition: ColumnElement[bool] | None = None,
) -> list[Reward]:
    """Return up to `limit` of the newest rewards, oldest first, with a quota for each rater.

    `conditions` filter the ratings. `reply_condition` and `version` filter the replies.
    """
    reply_conditions = [] if reply_condition is None else [reply_condition]
    rating_conditions = [*TRAINABLE_CONDITIONS, *conditions]
    if version is not None:
        reply_conditions += [Reply.version == version, ~Reply.imported]
    if reply_conditions:
        rating_conditions.append(
            exists().where(Reply.id == Rating.reply_id, *reply_conditions)
            | exists().where(Reply.conversation_id == Rating.conversation_id, *reply_conditions)
        )
    rater_count = session.scalar(select(func.count(RATER_KEY.distinct())).where(*rating_conditions))
    rater_quota = max(limit // (rater_count or 1), ceil(limit * _MAX_RATER_FRACTION))
    rank = func.row_number().over(partition_by=RATER_KEY, order_by=Rating.id.desc())
    ranked = select(Rating.id, rank.label("rank")).where(*rating_conditions).subquery()
    within_quota = select(ranked.c.id).where(ranked.c.rank <= rater_quota)
    rating_ids = session.scalars(within_quota.order_by(ranked.c.id.desc()).limit(limit)).all()

    columns = select(
        Rating.id, Reply.number, Reply.version, RATER_KEY, Rating.score, Rating.user, Reply.source
    )
    queries = join_rated_replies(columns.where(Rating.id.in_(rating_ids), *reply_conditions))
    rows: list[Any] = sorted(row for query in queries for row in session.execute(query))
    reply_counts = Counter(row[0] for row in rows)
    rewards = [replace(Reward(*row), weight=1 / reply_counts[row[0]]) for row in rows]
    # Applied again, since a conversation's rating expands into one reward per reply.
    return _apply_rater_quota(rewards, rater_quota)[-limit:]


def select_round_rewards(session: Session) -> list[Reward]:
    """Return the generator's rewards, oldest first. Imported ones count as older than served ones.

    Pending imported ratings get up to half of `_MAX_REWARDS_PER_ROUND`, and any unused capacity.
    """
    capacity = _MAX_REWARDS_PER_ROUND
    served = list_recent_rewards(
        session, capacity, ~IS_IMPORTED_RATING, reply_condition=IS_GENERATED | _IS_REPLACED
    )
    imported = list_recent_rewards(
        session, capacity, IS_IMPORTED_RATING, reply_condition=IS_GENERATED
    )
    answer_numbers = find_approved_answer_replies(session, imported)
    imported = [reward for reward in imported if reward.reply_number not in answer_numbers]
    pending_count = ratings.count_ratings(session, Rating.unlearned, IS_IMPORTED_RATING)
    reserved_count = min(pending_count, capacity // 2)
    imported_count = min(len(imported), max(capacity - len(served), reserved_count))
    served_count = min(len(served), capacity - imported_count)
    return [
        *map(_assign_synthetic_rater, imported[len(imported) - imported_count :]),
        *served[len(served) - served_count :],
    ]


def find_approved_answer_replies(session: Session, rewards: Sequence[Reward]) -> set[int]:
    """Return the reply numbers of `rewards` whose text is an approved answer's."""
    if not rewards:
        return set()
    answers = select(KnowledgeItem.text).outerjoin(Document).where(KnowledgeItem.kind == "answer")
    answer_texts = session.scalars(answers.where(knowledge.IS_VISIBLE))
    answer_keys = {normalize_question(text) for text in answer_texts}
    if not answer_keys:
        return set()
    numbers = {reward.reply_number for reward in rewards}
    rows = session.execute(select(Reply.number, Reply.text).where(Reply.number.in_(numbers)))
    return {number for number, text in rows if normalize_question(text) in answer_keys}


def join_rated_replies(query: Select[*tuple[Any, ...]]) -> list[Select[*tuple[Any, ...]]]:
    """Return `query` joined from ratings to trainable replies, once for each kind of target.

    A conversation's rating covers its earlier replies that the user didn't rate individually.
    """
    reply_rating = aliased(Rating)
    has_reply_rating = exists().where(
        reply_rating.reply_id == Reply.id, reply_rating.user == Rating.user, reply_rating.stands
    )
    is_covered = Reply.created_at <= Rating.created_at, ~Reply.superseded, ~has_reply_rating
    trainable = query.select_from(Rating).where(Reply.learn)
    return [
        trainable.join(Reply, Reply.id == Rating.reply_id),
        trainable.join(Reply, Reply.conversation_id == Rating.conversation_id).where(*is_covered),
    ]


def get_replies_by_number(session: Session, numbers: Collection[int]) -> dict[int, Reply]:
    replies = session.scalars(select(Reply).where(Reply.number.in_(numbers)))
    return {reply.number: reply for reply in replies}


def list_unrated_replies(session: Session, limit: int) -> Sequence[Reply]:
    """Return the newest trainable replies that were generated here, completed and not rated."""
    query = select(Reply).where(IS_GENERATED, *UNRATED_CONDITIONS)
    return session.scalars(query.order_by(Reply.number.desc()).limit(limit)).all()


def _assign_synthetic_rater(reward: Reward) -> Reward:
    """Spread imported ratings without a user over synthetic raters, to avoid the per-rater cap."""
    if reward.user != ratings.OPERATOR:
        return reward
    return replace(reward, rater=f"\t{reward.rating_id % _SYNTHETIC_RATER_COUNT}", user=None)


def _apply_rater_quota(rewards: list[Reward], rater_quota: int) -> list[Reward]:
    """Return the last `rater_quota` rewards of each rater, in their order in `rewards`."""
    remaining_counts = Counter(reward.rater for reward in rewards)
    selected_rewards = []
    for reward in rewards:
        if remaining_counts[reward.rater] <= rater_quota:
            selected_rewards.append(reward)
        remaining_counts[reward.rater] -= 1
    return selected_rewards
