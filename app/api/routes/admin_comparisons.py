"""Admin routes for a blind comparison of two versions' replies."""

import asyncio
import secrets
from contextlib import ExitStack
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request

from app.api.auth import require_admin
from app.api.dependencies import AppServices, PathNumber
from app.api.identity import Identity
from app.api.schemas.admin_comparisons import (
    ComparisonIn,
    ComparisonOut,
    VersionNumbers,
    VoteIn,
    VoteOut,
)
from app.api.streaming import wait_for_completions
from app.chat.turn_options import TurnOptions
from app.errors import RequestError
from app.store import comparisons
from app.store.comparisons import VoteTally
from app.store.ratings import OPERATOR
from app.store.tables import Comparison
from model.types import Message

router = APIRouter(
    prefix="/v1/admin/comparisons", tags=["admin"], dependencies=[Depends(require_admin)]
)


@router.post("", name="compare")
async def create_comparison(
    body: ComparisonIn, request: Request, services: AppServices
) -> ComparisonOut:
    """Return both versions' replies, in a random order that only the vote reveals."""
    _check_distinct_versions(body.versions)
    first_version, second_version = secrets.SystemRandom().sample(body.versions, 2)
    sampling = body.build_sampling_params(services.settings, Identity(is_admin=True))
    with ExitStack() as stack:
        streams = []
        for version in (first_version, second_version):
            options = TurnOptions(OPERATOR, sampling, learn=False, streamed=False, version=version)
            stream = await services.chat.complete_messages([Message("user", body.message)], options)
            stack.callback(stream.cancel)
            streams.append(stream)
        texts = [(await wait_for_completions(request, stream))[0].text for stream in streams]
    comparison = Comparison(
        base=services.base, first_version=first_version, second_version=second_version
    )

    def store_comparison() -> None:
        with services.database.write() as session:
            session.add(comparison)

    await asyncio.to_thread(store_comparison)
    return ComparisonOut(id=comparison.id, first=texts[0], second=texts[1])


@router.post("/{id}/vote", name="vote")
def record_vote(id: PathNumber, body: VoteIn, services: AppServices) -> VoteOut:
    with services.database.write() as session:
        comparison = comparisons.record_vote(session, services.base, id, body.choice)
        first_version = comparison.first_version
        second_version = comparison.second_version
        tally = comparisons.count_votes(session, services.base, first_version, second_version)
    return VoteOut(first_version=first_version, second_version=second_version, tally=tally)


@router.get("/tally", name="tally")
def count_votes(
    services: AppServices, versions: Annotated[VersionNumbers, Query(min_length=2, max_length=2)]
) -> VoteTally:
    _check_distinct_versions(versions)
    with services.database.read() as session:
        return comparisons.count_votes(session, services.base, *versions)


def _check_distinct_versions(versions: list[int]) -> None:
    if versions[0] == versions[1]:
        raise RequestError(f"versions: must be two different versions, not {versions}.", "versions")
