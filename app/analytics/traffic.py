"""The ratings and conversations that a report covers, as column arrays."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array
from sqlalchemy import JSON, ColumnElement, Integer, Select, case, cast, func, null, select
from sqlalchemy.orm import Session

from app.store.raters import BLOCKED_USERS
from app.store.screenings import Screening
from app.store.tables import ConversationStart, RatingFact
from model.types import Floats, Indices

NO_RATER = -1

_MAX_ARM_COUNT = 2**26
_SIGN_COUNT = 3


@dataclass(frozen=True)
class ReportScope:
    base: str
    since: int  # in Unix seconds, like every timestamp in this package
    until: int

    def build_conditions(
        self, table: type[ConversationStart | RatingFact | Screening]
    ) -> list[ColumnElement[bool]]:
        """Return the conditions that a row of `table` is in scope and its user is not blocked."""
        return [
            table.base == self.base,
            table.moment >= self.since,
            table.moment < self.until,
            table.user.not_in(BLOCKED_USERS),
        ]


@dataclass(frozen=True)
class TrafficColumns:
    timestamps: Indices
    arms: Indices  # 2 * version, plus 1 in the control group
    raters: Indices

    @cached_property
    def versions(self) -> Indices:
        return self.arms // 2

    @cached_property
    def control_flags(self) -> Indices:
        return self.arms % 2


@dataclass(frozen=True)
class RatingColumns(TrafficColumns):
    signs: Indices  # of the scores
    rater_names: list[str]  # indexed by the values of `raters`


@dataclass(frozen=True)
class ConversationColumns(TrafficColumns):
    counts: Floats


def load_ratings(session: Session, scope: ReportScope) -> RatingColumns:
    """Return the current ratings of the trainable replies that were served in `scope`."""
    sign_index = case((RatingFact.score > 0, 2), (RatingFact.score < 0, 0), else_=1)
    # Three values packed into one integer, since transferring them dominates a report's time.
    timestamp_and_arm = RatingFact.moment * _MAX_ARM_COUNT + _build_arm_column(RatingFact)
    query = select(RatingFact.user, timestamp_and_arm * _SIGN_COUNT + sign_index)
    query = query.where(*scope.build_conditions(RatingFact), RatingFact.learn, ~RatingFact.imported)
    users, packed_values = _fetch_columns(session, query)
    timestamps_and_arms, sign_indices = np.divmod(np.array(packed_values, np.intp), _SIGN_COUNT)
    timestamps, arms = np.divmod(timestamps_and_arms, _MAX_ARM_COUNT)
    rater_names = list(dict.fromkeys(users))
    rater_indices = {name: index for index, name in enumerate(rater_names)}
    raters = np.fromiter(map(rater_indices.__getitem__, users), np.intp, len(users))
    return RatingColumns(timestamps, arms, raters, sign_indices - 1, rater_names)


def get_conversation_time_range(session: Session, scope: ReportScope) -> list[int]:
    """Return the start times of the first and last conversations in `scope`, or an empty list."""
    column = ConversationStart.moment
    query = select(column).where(*scope.build_conditions(ConversationStart)).limit(1)
    return [
        *session.scalars(query.order_by(column.asc())),
        *session.scalars(query.order_by(column.desc())),
    ]


def count_conversations(
    session: Session,
    scope: ReportScope,
    start: int,
    bucket_seconds: int,
    rater_names: list[str],
    capped_raters: Collection[int],
) -> ConversationColumns:
    """Count conversations by time bucket from `start`, by arm and by rater.

    Users outside `capped_raters`, which indexes `rater_names`, are grouped as `NO_RATER`.
    """
    rater_indices = {rater_names[rater]: rater for rater in capped_raters}
    user_column = (
        case((ConversationStart.user.in_(rater_indices), ConversationStart.user))
        if rater_indices
        else cast(null(), Integer)
    )
    query = select(
        ((ConversationStart.moment - start) // bucket_seconds).label("bucket"),
        _build_arm_column(ConversationStart),
        user_column.label("rater"),
        func.count(),
    ).where(*scope.build_conditions(ConversationStart))
    buckets, arms, users, counts = _fetch_columns(session, query.group_by("bucket", "arm", "rater"))
    return ConversationColumns(
        start + bucket_seconds * np.array(buckets, np.intp),
        np.array(arms, np.intp),
        np.array([rater_indices.get(user, NO_RATER) for user in users], np.intp),
        np.array(counts, float),
    )


def sum_by_rater(values: Floats, groups: Indices, raters: Indices, group_count: int) -> csr_array:
    """Return the sums of `values` as a sparse matrix of shape (group_count, rater count)."""
    shape = (group_count, raters.max(initial=0) + 1)
    # Built by column, since many short sorts are faster than one long sort.
    return csc_array((values, (groups, raters)), shape).tocsr()


def _build_arm_column(table: type[ConversationStart | RatingFact]) -> ColumnElement[int]:
    return (2 * table.version + cast(table.control, Integer)).label("arm")


def _fetch_columns(session: Session, query: Select[*tuple[Any, ...]]) -> list[list[Any]]:
    """Fetch each column of `query` as one JSON array, which is several times faster than rows."""
    columns = query.subquery().c
    if session.get_bind().dialect.name == "sqlite":
        arrays = [func.json_group_array(column, type_=JSON) for column in columns]
    else:
        arrays = [func.array_to_json(func.array_agg(column), type_=JSON) for column in columns]
    return [values or [] for values in session.execute(select(*arrays)).one()]
