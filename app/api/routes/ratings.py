"""Creating, changing and withdrawing a rating."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from sqlalchemy.orm import Session

from app.api.auth import Caller
from app.api.dependencies import AppServices, UserQuery
from app.api.identity import Identity
from app.api.schemas.ratings import RaterIn, RatingIn, RatingOut
from app.api.services import Services
from app.store import corrections, ratings, visitor_blocks
from app.store.database import acquire_advisory_lock
from app.store.ratings import RatingTarget
from app.store.tables import Rating
from app.text_fields import Id

router = APIRouter(prefix="/v1", tags=["ratings"])

# "null" means that the caller saw no rating. Without the parameter, the request is unconditional.
ExpectedRatingQuery = Annotated[str | None, Query(pattern=r"^(null|[0-9]{1,19})$")]
_TargetType = Literal["reply", "conversation"]


@router.post("/ratings", name="rate")
async def upsert_rating(body: RatingIn, services: AppServices, caller: Caller) -> RatingOut:
    value = body.to_rating_value()
    target_type: _TargetType = "conversation" if body.reply_id is None else "reply"
    target_id = body.reply_id or body.conversation_id or ""

    def store_rating() -> RatingOut:
        with services.database.write() as session:
            if value.correction:
                acquire_advisory_lock(session)  # for `sync_answers`, before any row lock
            target = _lock_target(session, caller, body.user, target_type, target_id)
            if caller.is_address_blocked:
                visitor_blocks.check_address_block(session, target.user)
            if "expected_rating_id" in body.model_fields_set:
                ratings.check_current_rating(session, target, body.expected_rating_id)
            rating = ratings.upsert_rating(session, target, value)
            if value.correction:
                system_prompt = services.settings.system_prompt
                corrections.sync_answers(session, system_prompt, Rating.id == rating.id)
            return RatingOut.model_validate(rating)

    await services.chat.wait_until_logged(target_id)
    return await asyncio.to_thread(store_rating)


@router.delete("/ratings/{reply_id}", status_code=204)
async def withdraw_reply_rating(
    reply_id: Id,
    services: AppServices,
    caller: Caller,
    user: UserQuery = None,
    expected_rating_id: ExpectedRatingQuery = None,
    body: RaterIn | None = None,
) -> None:
    user = user or (body or RaterIn()).user
    await _withdraw_rating(services, caller, user, "reply", reply_id, expected_rating_id)


@router.delete("/conversations/{conversation_id}/rating", status_code=204)
async def withdraw_conversation_rating(
    conversation_id: Id,
    services: AppServices,
    caller: Caller,
    user: UserQuery = None,
    expected_rating_id: ExpectedRatingQuery = None,
) -> None:
    await _withdraw_rating(
        services, caller, user, "conversation", conversation_id, expected_rating_id
    )


async def _withdraw_rating(
    services: Services,
    caller: Identity,
    requested_user: str | None,
    target_type: _TargetType,
    target_id: str,
    expected_rating_id: str | None,
) -> None:
    def store_withdrawal() -> None:
        with services.database.write() as session:
            target = _lock_target(session, caller, requested_user, target_type, target_id)
            if expected_rating_id is not None:
                expected_id = None if expected_rating_id == "null" else int(expected_rating_id)
                ratings.check_current_rating(session, target, expected_id)
            ratings.withdraw_rating(session, target)

    await services.chat.wait_until_logged(target_id)
    await asyncio.to_thread(store_withdrawal)


def _lock_target(
    session: Session,
    caller: Identity,
    requested_user: str | None,
    target_type: _TargetType,
    target_id: str,
) -> RatingTarget:
    """Check that `caller` may rate `target_id`, and lock its row."""
    user = caller.resolve_user(requested_user)
    if target_type == "conversation":
        caller.check_conversation_use(target_id)
        return ratings.lock_conversation_target(session, target_id, user)
    return ratings.lock_reply_target(session, target_id, user, by_operator=caller.visitor is None)
