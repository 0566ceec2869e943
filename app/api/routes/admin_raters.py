"""Admin routes for raters and their corrections."""

from fastapi import APIRouter, Depends

from app.api.auth import require_admin
from app.api.dependencies import AppServices, Pagination, PathNumber, UserQuery
from app.api.schemas.admin import RoundOut
from app.api.schemas.admin_raters import (
    ApprovalIn,
    CorrectionList,
    CorrectionOut,
    RaterList,
    RefusalOut,
    StandingIn,
    StandingOut,
)
from app.errors import RequestError
from app.store import corrections, counters, raters, rounds, unlearning
from app.store.corrections import CorrectionFilter
from app.store.tables import RaterStatus, Rating

router = APIRouter(prefix="/v1/admin", tags=["admin"], dependencies=[Depends(require_admin)])


@router.get("/raters")
def list_raters(
    services: AppServices,
    page: Pagination,
    search: UserQuery = None,
    standing: RaterStatus | None = None,
) -> RaterList:
    counters.compact_counters(services.database)
    with services.database.read() as session:
        rows = raters.list_raters(
            session, page.limit, page.offset, name_filter=search or "", status=standing
        )
        return RaterList(data=rows)


@router.post("/raters", name="set_standing")
def set_rater_status(body: StandingIn, services: AppServices) -> StandingOut:
    if body.rebuild and body.standing != "blocked":
        raise RequestError(
            f'rebuild: requires standing="blocked", not "{body.standing}".', "rebuild"
        )
    withdrawn_count = 0
    if body.standing == "blocked":  # in batches, so that SQLite's write lock is held briefly
        withdrawn_count = raters.withdraw_bulk_ratings(services.database, body.user)
    with services.database.write() as session:
        withdrawn_count += raters.set_rater_status(session, body.user, body.standing)
        corrections.sync_answers(session, services.settings.system_prompt, Rating.user == body.user)
        tainted_versions = []
        rebuild_round = None
        if body.rebuild:
            tainted_versions = unlearning.taint_user_versions(session, body.user, "block")
            rebuild_round = RoundOut.model_validate(rounds.enqueue_round(session, "rebuild"))
    return StandingOut(
        user=body.user,
        standing=body.standing,
        withdrawn=withdrawn_count,
        versions=tainted_versions,
        round=rebuild_round,
    )


@router.get("/corrections")
def list_corrections(
    services: AppServices, page: Pagination, review: CorrectionFilter = "pending"
) -> CorrectionList:
    system_prompt = services.settings.system_prompt
    with services.database.read() as session:
        rows = corrections.list_corrections(session, system_prompt, review, page.limit, page.offset)
        return CorrectionList(data=[CorrectionOut.from_correction(row) for row in rows])


@router.post("/corrections/{id}/approve", name="approve")
def approve_correction(
    id: PathNumber, services: AppServices, body: ApprovalIn | None = None
) -> CorrectionOut:
    system_prompt = services.settings.system_prompt
    with services.database.write() as session:
        corrections.approve_correction(session, system_prompt, id, body.question if body else None)
        return CorrectionOut.from_correction(corrections.get_correction(session, system_prompt, id))


@router.post("/corrections/{id}/refuse", name="refuse")
def refuse_correction(id: PathNumber, services: AppServices) -> RefusalOut:
    with services.database.write() as session:
        tainted_versions = corrections.refuse_correction(session, id)
        rebuild_round = None
        if tainted_versions:
            rebuild_round = unlearning.enqueue_rebuild_if_tainted(session, services.base)
        return RefusalOut.from_correction(
            corrections.get_correction(session, services.settings.system_prompt, id),
            versions=tainted_versions,
            round=RoundOut.model_validate(rebuild_round) if rebuild_round else None,
        )
