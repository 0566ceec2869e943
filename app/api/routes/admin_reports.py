"""Admin routes for the dashboard: the report, and the ratings behind it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from app.analytics.outcomes import Outcomes, compute_outcomes
from app.analytics.report import Report, build_report
from app.analytics.traffic import ReportScope
from app.api.auth import require_admin
from app.api.dependencies import AppServices, Pagination, UserQuery
from app.api.schemas.common import MAX_INT32
from app.api.search_parameters import INDEXING_SECONDS, SearchQuery
from app.errors import RequestError
from app.store import conversation_search, knowledge, rated_replies, search
from app.store.rated_replies import AnnotationType, RatedPage, RatingFilters, ReplySource, Thumb

router = APIRouter(prefix="/v1/admin", tags=["admin"], dependencies=[Depends(require_admin)])

_MINUTES_PER_DAY = 24 * 60


_UtcOffsetQuery = Annotated[int, Query(gt=-_MINUTES_PER_DAY, lt=_MINUTES_PER_DAY)]


@dataclass(frozen=True)
class Setup:
    has_knowledge: bool
    has_replies: bool
    is_public: bool
    allowed_origins: list[str]


@router.get("/setup")
def get_setup(services: AppServices) -> Setup:
    """Tell which steps of the first-run guide are done."""
    with services.database.read() as session:
        return Setup(
            has_knowledge=knowledge.has_documents(session)
            or bool(knowledge.get_standalone_revisions(session)),
            has_replies=conversation_search.has_served_replies(session),
            is_public=services.settings.public,
            allowed_origins=list(services.settings.allowed_origins),
        )


@router.get("/report", name="report")
def get_report(
    services: AppServices,
    since: datetime = datetime.min,
    until: datetime = datetime.max,
    utc_offset_minutes: _UtcOffsetQuery = 0,
) -> Report:
    """Report on the replies from `since` up to `until`. A time with no zone is in UTC."""
    scope = ReportScope(services.base, *_parse_period(since, until))
    with services.database.read() as session:
        return build_report(session, scope, 60 * utc_offset_minutes)


@router.get("/outcomes")
def get_outcomes(
    services: AppServices,
    since: datetime = datetime.min,
    until: datetime = datetime.max,
    utc_offset_minutes: _UtcOffsetQuery = 0,
) -> Outcomes:
    """Count the questions that were answered, declined and thumbed down, as for the report."""
    start, end = _parse_period(since, until)
    with services.database.snapshot() as session:
        return compute_outcomes(session, start, end, 60 * utc_offset_minutes)


@router.get("/ratings")
def list_ratings(
    services: AppServices,
    page: Pagination,
    search_text: SearchQuery = "",
    thumb: Thumb | None = None,
    remark: AnnotationType | None = None,
    source: ReplySource | None = None,
    version: Annotated[int | None, Query(ge=0, le=MAX_INT32)] = None,
    user: UserQuery = None,
) -> RatedPage:
    """List the current ratings, newest first."""
    filters = RatingFilters(search_text.strip(), thumb, remark, source, version, user)
    if filters.search:
        search.index_pending_ratings(services.database, INDEXING_SECONDS)
    with services.database.read() as session:
        return rated_replies.list_rated_replies(
            session, services.base, filters, page.limit, page.offset
        )


def _parse_period(since: datetime, until: datetime) -> tuple[int, int]:
    start = _to_timestamp(since)
    end = _to_timestamp(until)
    if start >= end:
        raise RequestError("until: must be later than since.", "until")
    return start, end


def _to_timestamp(time: datetime) -> int:
    return int(time.replace(tzinfo=time.tzinfo or UTC).timestamp())
