"""Admin routes for erasing a user, and for the ratings that a rebuild would lose."""

from itertools import takewhile

from fastapi import APIRouter, Depends

from app.api.auth import require_admin
from app.api.dependencies import AppServices
from app.api.schemas.admin import RoundOut
from app.api.schemas.admin_privacy import ErasureIn, ErasureOut, RebuildCost
from app.store import erasure, rewards, versions

router = APIRouter(prefix="/v1/admin", tags=["admin"], dependencies=[Depends(require_admin)])


@router.post("/erasures")
def erase_user(body: ErasureIn, services: AppServices) -> ErasureOut:
    """Erase a user's data. `user` is in the body, since proxies log URLs."""
    result = erasure.erase_user_in_batches(services.database, body.user, services.base)
    rebuild_round = RoundOut.model_validate(result.rebuild) if result.rebuild else None
    erasure.purge_deleted_data(services.database)
    return ErasureOut(
        replies=result.replies,
        ratings=result.ratings,
        versions=result.versions,
        round=rebuild_round,
    )


@router.get("/rebuild-cost", name="rebuild_cost")
def get_rebuild_cost(services: AppServices) -> RebuildCost:
    """Count the ratings that the live version was trained on, and those a rebuild would omit."""
    with services.database.read() as session:
        deployment = versions.get_deployment(session, services.base)
        lineage = versions.iterate_lineage(session, deployment)
        since_anchor = takewhile(lambda version: version.number != version.anchor, lineage)
        trained_ids = {rating_id for version in since_anchor for rating_id in version.rating_ids}
        available_ids = {reward.rating_id for reward in rewards.select_round_rewards(session)}
    return RebuildCost(learned_from=len(trained_ids), lost=len(trained_ids - available_ids))
