"""Issues visitor tokens to frontends on other sites, where browsers block third-party cookies."""

from fastapi import APIRouter, Request, Response

from app.api import origins
from app.api.auth import verify_or_issue_token
from app.api.dependencies import AppServices, Bearer, ClientNetwork
from app.api.schemas.visitors import VisitorOut

PATH = "/v1/visitors"

router = APIRouter(tags=["visitors"])


@router.post(PATH)
async def admit_visitor(
    request: Request,
    response: Response,
    services: AppServices,
    bearer: Bearer,
    network: ClientNetwork,
) -> VisitorOut:
    """Return the bearer token that was sent if it is still valid, and otherwise a new one."""
    if request.headers.get("origin") not in services.settings.allowed_origins:
        raise origins.build_origin_error(request, services.settings)
    services.rate_limiter.count_request(None, network, is_message=False)
    visitor = await verify_or_issue_token(services, bearer.credentials if bearer else "", network)
    response.headers["Cache-Control"] = "no-store"
    return VisitorOut(user=visitor.name, token=visitor.token)
