"""Admin routes for the status, rounds and versions."""

from fastapi import APIRouter, Depends

from app.api.auth import require_admin
from app.api.dependencies import AppServices, Pagination, PathNumber
from app.api.schemas.admin import (
    ChangeList,
    ChangeOut,
    LiveOut,
    RollbackIn,
    RoundDetail,
    RoundIn,
    RoundList,
    RoundOut,
    StatusOut,
    VersionList,
    VersionOut,
)
from app.api.services import Services
from app.serving.version_manager import get_deployed_version
from app.store import counters, feedback_sync, handoffs, ratings, rounds, versions
from app.store.tables import Rating, RoundTrigger
from app.worker.schedule import describe_learning

router = APIRouter(prefix="/v1/admin", tags=["admin"], dependencies=[Depends(require_admin)])


@router.get("/status", name="status")
def get_status(services: AppServices) -> StatusOut:
    counters.compact_counters(services.database, only_if_long=True)
    live_version = services.version_manager.refresh_versions()
    error_messages = [
        services.version_manager.error_message,
        *services.chat.list_problems(),
    ]
    with services.database.read() as session:
        error_messages.append(feedback_sync.find_error_message(session))
        reply_count, rating_count = counters.get_totals(session)
        last_round = next(iter(rounds.list_rounds(session, 1)), None)
        last_change = next(iter(versions.list_changes(session, services.base, 1)), None)
        deployment = versions.get_deployment(session, services.base)
        return StatusOut(
            live_version=live_version.number,
            deployed_version=get_deployed_version(session, services.base),
            canary_version=deployment.canary_version,
            paused=deployment.paused,
            model=services.model_name,
            replies=reply_count,
            ratings=rating_count,
            new_ratings=ratings.count_ratings(session, Rating.unlearned),
            pending_corrections=ratings.count_ratings(session, Rating.review == "pending"),
            open_handoffs=handoffs.count_waiting(session),
            replies_running=services.chat.backend.running_count,
            replies_waiting=services.chat.backend.waiting_count,
            learning=describe_learning(session, services.settings, services.base),
            failing_cases=rounds.list_failing_cases(session, deployment),
            last_round=RoundOut.model_validate(last_round) if last_round else None,
            last_change=ChangeOut.model_validate(last_change) if last_change else None,
            problem=" ".join(filter(None, error_messages)) or None,
        )


@router.post("/rounds", status_code=202)
def request_round(services: AppServices, body: RoundIn | None = None) -> RoundOut:
    trigger: RoundTrigger = "rebuild" if body and body.rebuild else "request"
    with services.database.write() as session:
        return RoundOut.model_validate(rounds.enqueue_round(session, trigger))


@router.get("/rounds")
def list_rounds(services: AppServices, page: Pagination) -> RoundList:
    with services.database.read() as session:
        rows = rounds.list_rounds(session, page.limit, page.offset)
        return RoundList(data=[RoundOut.model_validate(row) for row in rows])


@router.get("/rounds/{round_id}")
def read_round(round_id: PathNumber, services: AppServices) -> RoundDetail:
    with services.database.read() as session:
        response = RoundDetail.model_validate(rounds.get_round(session, round_id))
    if response.state == "done":
        # A client that reads outcome="promoted" must get the new version on its next request.
        services.version_manager.refresh_versions()
    return response


@router.get("/versions")
def list_versions(services: AppServices, page: Pagination) -> VersionList:
    """List the versions, newest first, down to version 0."""
    # `rapport train` may have just changed the active deployment.
    services.version_manager.refresh_versions()
    with services.database.read() as session:
        deployment = versions.get_deployment(session, services.base)
        pretrained = deployment
        if deployment.is_custom:
            latest = versions.find_latest_deployment(session, services.settings.model)
            pretrained = latest or deployment
        rows = versions.list_versions(session, pretrained.base, page.limit, page.offset)
        entries = [VersionOut.model_validate(row) for row in rows]
        # Version 0 has no row. Its index in the list is the number of stored versions.
        row_count = versions.count_versions(session, pretrained.base)
        if len(entries) < page.limit and page.offset <= row_count:
            entries.append(VersionOut(number=0, created_at=pretrained.created_at))
        for entry in entries:
            entry.live = entry.number == deployment.live_version
        return VersionList(data=entries)


@router.post("/versions/{version}/promote", name="promote")
def promote_version(version: PathNumber, services: AppServices) -> LiveOut:
    return LiveOut(live_version=services.version_manager.promote_version(version).number)


@router.post("/rollback")
def roll_back(services: AppServices, body: RollbackIn | None = None) -> LiveOut:
    """Activate the version that the live one was trained from, or replaced.

    Versions whose files are missing or corrupt are skipped. If `expected_live_version` is given
    and another version is live, nothing changes and the response is 409 `stale_version`.
    """
    expected_version = body.expected_live_version if body else None
    return LiveOut(live_version=services.version_manager.roll_back(expected_version).number)


@router.get("/changes")
def list_changes(services: AppServices, page: Pagination) -> ChangeList:
    """List every promotion, canary and rollback, newest first."""
    with services.database.read() as session:
        rows = versions.list_changes(session, services.base, page.limit, page.offset)
        return ChangeList(data=[ChangeOut.model_validate(row) for row in rows])


@router.post("/pause", name="pause")
def pause_learning(services: AppServices) -> StatusOut:
    return _set_paused(services, paused=True)


@router.post("/resume", name="resume")
def resume_learning(services: AppServices) -> StatusOut:
    return _set_paused(services, paused=False)


def _set_paused(services: Services, *, paused: bool) -> StatusOut:
    with services.database.write() as session:
        versions.get_deployment(session, services.base, lock=True).paused = paused
    return get_status(services)
