"""The read queries of import and export. Large results are streamed in batches."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import batched
from typing import Any

from sqlalchemy import func, select, union_all
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.store import raters, rewards
from app.store.merging import RowDict
from app.store.ratings import OPERATOR
from app.store.tables import Rating, Reply

_BATCH_SIZE = 500


def iter_table_rows(
    session: Session, order_column: InstrumentedAttribute[Any], column_names: Collection[str]
) -> Iterator[RowDict]:
    """Yield the rows of `order_column`'s table, with those of `column_names` that it has."""
    query = select(*_select_columns(order_column, column_names)).order_by(order_column)
    for row in session.execute(query.execution_options(yield_per=_BATCH_SIZE)):
        yield row._asdict()


def iter_rated_rows(
    session: Session,
    order_column: InstrumentedAttribute[Any],
    column_names: Collection[str],
    foreign_key: InstrumentedAttribute[str | None],
    rating_column_names: Collection[str],
) -> Iterator[RowDict]:
    """Like `iter_table_rows`, with each row's rating revisions, oldest first, under "ratings".

    `foreign_key` is the column of `Rating` that refers to the row.
    """
    rating_columns = _select_columns(foreign_key, rating_column_names)
    query = select(foreign_key.label("target_id"), *rating_columns).order_by(Rating.id)
    rows = iter_table_rows(session, order_column, column_names)
    for batch in batched(rows, _BATCH_SIZE, strict=False):
        revisions_by_id = defaultdict(list)
        row_ids = [row["id"] for row in batch]
        for revision in session.execute(query.where(foreign_key.in_(row_ids))):
            fields = revision._asdict()
            revisions_by_id[fields.pop("target_id")].append(fields)
        for row in batch:
            yield row | {"ratings": revisions_by_id[row["id"]]}


def iter_scored_replies(session: Session) -> Iterator[tuple[list[Any], str, float]]:
    """Yield the history, text and mean score of each completed reply with trainable ratings."""
    ratings = select(Reply.number, Rating.score).where(*rewards.TRAINABLE_CONDITIONS)
    scores = union_all(*rewards.join_rated_replies(ratings)).subquery()
    mean_scores = (
        select(scores.c.number, func.avg(scores.c.score).label("score"))
        .group_by(scores.c.number)
        .subquery()
    )
    query = (
        select(Reply.messages, Reply.text, mean_scores.c.score)
        .join(mean_scores, mean_scores.c.number == Reply.number)
        .where(Reply.finish_reason != "cancelled")
        .order_by(Reply.number)
    )
    for row in session.execute(query.execution_options(yield_per=_BATCH_SIZE)):
        yield row.messages, row.text, row.score


def iter_corrections(session: Session, *, local_only: bool) -> Iterator[tuple[list[Any], str]]:
    """Yield the history and the text of each trainable correction."""
    query = (
        select(Reply.messages, Rating.correction)
        .join(Reply, Reply.id == Rating.reply_id)
        .where(raters.build_trainable_correction_filter(session, local_only=local_only))
    )
    for history, correction in session.execute(query.execution_options(yield_per=_BATCH_SIZE)):
        yield history, correction or ""


def get_reply(session: Session, reply_id: str) -> Reply:
    return session.scalars(select(Reply).where(Reply.id == reply_id)).one()


def find_frontend_reply_id(session: Session, frontend_id: str, user: str) -> str | None:
    """Return the id of the reply to `user` that a frontend calls `frontend_id`.

    A frontend's users choose their message ids, so another user's reply must never match.
    """
    query = select(Reply.id).where(
        Reply.frontend_id == frontend_id, Reply.user.in_([user, OPERATOR])
    )
    # "Continue" generates again under the same id. The first reply is the one to the user.
    return session.scalar(query.order_by(Reply.number).limit(1))


def has_frontend_replies(session: Session) -> bool:
    return (
        session.scalar(select(Reply.id).where(Reply.frontend_id.is_not(None)).limit(1)) is not None
    )


def _select_columns(attribute: InstrumentedAttribute[Any], names: Collection[str]) -> list[Any]:
    """Return the columns of `attribute`'s table that are in `names`."""
    return [
        column for column in attribute.parent.mapper.local_table.columns if column.name in names
    ]
