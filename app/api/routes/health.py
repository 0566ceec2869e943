"""Probes and metrics. They need no key, and expose no user data."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from app.api.auth import is_bearer_key
from app.api.dependencies import AppServices, Bearer

router = APIRouter(tags=["health"])


@router.get("/healthz", name="health")
async def check_liveness() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz", name="readiness")
async def check_readiness(services: AppServices) -> dict[str, str]:
    """Check that the database is writable. The model is loaded before any request is served."""
    await services.chat.readiness.check_writable()
    return {"status": "ready"}


@router.get("/metrics", name="metrics", response_class=PlainTextResponse)
def get_metrics(request: Request, services: AppServices, bearer: Bearer) -> Response:
    exposition = request.app.state.metrics.render_exposition(
        for_admin=is_bearer_key(bearer, services.admin_key)
    )
    return Response(exposition, media_type=CONTENT_TYPE_LATEST)
