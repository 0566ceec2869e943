"""Lists all users' conversations, each by its last reply that matches a filter.

A reply to a stateless request belongs to no stored conversation, and is listed as one of its own.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Literal

from sqlalchemy import ColumnElement, Select, func, select
from sqlalchemy.orm import Session

from app.store import search
from app.store.knowledge import IS_STANDALONE
from app.store.tables import KnowledgeItem, Rating, RatingFact, Reply, ReplyFact, ReplySource

_ROWS_PER_QUERY = 500
# A common word fills a page from the newest replies, which saves collecting all of its matches.
_RECENT_REPLY_COUNT = 20_000
_MAX_EXCERPT_LENGTH = 300  # characters


@dataclass(frozen=True)
class ConversationFilters:
    search: str = ""
    source: ReplySource | None = None
    thumb: Literal["up", "down"] | None = None
    item_id: str | None = None


@dataclass(frozen=True)
class ConversationMatch:
    conversation_id: str | None
    reply_id: str
    user: str
    message: str  # shortened, like `reply`
    reply: str
    source: ReplySource
    up_count: int  # of this reply
    down_count: int
    reply_count: int  # of the whole conversation
    created_at: datetime


@dataclass(frozen=True)
class ConversationPage:
    data: list[ConversationMatch]
    unsearched: int  # replies that are not in the search index yet


def search_conversations(
    session: Session, filters: ConversationFilters, limit: int, offset: int
) -> ConversationPage:
    """Return a page of the conversations with a reply that matches `filters`, newest first."""
    numbers = list(islice(_iter_last_matches(session, filters), offset, offset + limit))
    needs_index = filters.search or filters.item_id
    return ConversationPage(
        _load_summaries(session, numbers),
        unsearched=search.count_unindexed_replies(session) if needs_index else 0,
    )


def has_served_replies(session: Session) -> bool:
    return session.scalar(select(ReplyFact.reply_number).limit(1)) is not None


def _iter_last_matches(session: Session, filters: ConversationFilters) -> Iterator[int]:
    """Yield the number of each conversation's last matching reply, newest first."""
    seen_ids = set[str]()
    for query in _build_queries(session, filters):
        number_column = query.selected_columns.reply_number
        page_query = query.order_by(number_column.desc())
        row_limit = _ROWS_PER_QUERY
        rows = session.execute(page_query.limit(row_limit)).all()
        while True:
            for number, conversation_id in rows:
                if conversation_id not in seen_ids:
                    yield number
                if conversation_id is not None:
                    seen_ids.add(conversation_id)
            if len(rows) < row_limit:
                break
            row_limit *= 4  # each query evaluates the filters again, so a deep page needs few
            older_rows = page_query.where(number_column < rows[-1].reply_number)
            rows = session.execute(older_rows.limit(row_limit)).all()


def _build_queries(session: Session, filters: ConversationFilters) -> list[Select[int, str | None]]:
    """Return queries whose matches are disjoint, the newer ones first."""
    query = select(ReplyFact.reply_number, ReplyFact.conversation_id)
    query = query.where(*_build_conditions(session, filters))
    if not filters.search:
        return [query]
    terms = search.extract_search_terms(filters.search)
    if not terms:
        return []
    matches = search.select_matching_replies(session, terms)
    number = matches.selected_columns[0]
    boundary = (session.scalar(select(func.max(ReplyFact.reply_number))) or 0) - _RECENT_REPLY_COUNT
    windows = [
        (number > boundary, ReplyFact.reply_number > boundary),
        (number <= boundary, ReplyFact.reply_number <= boundary),
    ]
    # Materialized, or a LIMIT makes PostgreSQL walk the whole table in search of a rare word.
    results = [
        query.where(is_fact_in_window, ReplyFact.reply_number.in_(matches.where(is_in_window)))
        .cte()
        .prefix_with("MATERIALIZED")
        for is_in_window, is_fact_in_window in windows
    ]
    return [select(result.c.reply_number, result.c.conversation_id) for result in results]


def _build_conditions(session: Session, filters: ConversationFilters) -> list[ColumnElement[bool]]:
    conditions = []
    if filters.source:
        conditions.append(ReplyFact.source == filters.source)
    if filters.thumb:
        has_sign = RatingFact.score > 0 if filters.thumb == "up" else RatingFact.score < 0
        rated_numbers = select(RatingFact.reply_number).where(has_sign)
        conditions.append(ReplyFact.reply_number.in_(rated_numbers))
    if filters.item_id:
        links = select(KnowledgeItem.id).where(
            IS_STANDALONE, KnowledgeItem.target_id == filters.item_id
        )
        conditions.append(ReplyFact.item_id.in_([filters.item_id, *session.scalars(links)]))
    return conditions


def _load_summaries(session: Session, numbers: list[int]) -> list[ConversationMatch]:
    query = select(Reply, ReplyFact.source).join(ReplyFact, ReplyFact.reply_number == Reply.number)
    rows = session.execute(
        query.where(Reply.number.in_(numbers)).order_by(Reply.number.desc())
    ).all()
    reply_ids = [reply.id for reply, _ in rows]
    conversation_ids = {reply.conversation_id for reply, _ in rows} - {None}
    counts = select(Reply.conversation_id, func.count()).group_by(Reply.conversation_id)
    counts = counts.where(Reply.conversation_id.in_(conversation_ids))
    reply_counts = dict(session.execute(counts).all())
    # Through the indexes of `ratings`, since `rating_facts` has none on the reply.
    ratings = select(RatingFact.reply_number, RatingFact.score > 0)
    ratings = ratings.join(Rating, Rating.id == RatingFact.rating_id).where(
        Rating.reply_id.in_(reply_ids) | Rating.conversation_id.in_(conversation_ids),
        RatingFact.score != 0,
    )
    thumb_counts = Counter((number, bool(is_up)) for number, is_up in session.execute(ratings))
    return [
        ConversationMatch(
            conversation_id=reply.conversation_id,
            reply_id=reply.id,
            user=reply.user,
            message=reply.history[-1].content[:_MAX_EXCERPT_LENGTH],
            reply=reply.text[:_MAX_EXCERPT_LENGTH],
            source=source,
            up_count=thumb_counts[reply.number, True],
            down_count=thumb_counts[reply.number, False],
            reply_count=reply_counts.get(reply.conversation_id, 1),
            created_at=reply.created_at,
        )
        for reply, source in rows
    ]
