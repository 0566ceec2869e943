"""FastAPI dependencies and parameter types that several routes share. auth.py has `Caller`."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Path, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from app.api.addresses import get_client_network
from app.api.schemas.common import MAX_INT32
from app.api.services import Services
from app.text_fields import UserName


# Both dependencies are coroutines, since FastAPI would run a plain function in its thread pool.
async def _get_services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


AppServices = Annotated[Services, Depends(_get_services)]


async def _get_network(request: Request, services: AppServices) -> str | None:
    return get_client_network(request, services.settings.trusted_proxies)


@dataclass(frozen=True)
class _PaginationQuery:
    limit: Annotated[int, Query(ge=1, le=1000)] = 100
    offset: Annotated[int, Query(ge=0, le=MAX_INT32)] = 0


Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
ClientNetwork = Annotated[str | None, Depends(_get_network)]
Pagination = Annotated[_PaginationQuery, Depends()]
PathNumber = Annotated[int, Path(ge=0, le=MAX_INT32)]
UserQuery = Annotated[UserName | None, Query()]
