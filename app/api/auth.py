"""Authentication and admission: identifies the caller, and applies the visitors' limits."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials
from pydantic import HttpUrl

from app.api import origins
from app.api.dependencies import AppServices, Bearer, ClientNetwork
from app.api.identity import Identity
from app.api.services import Services
from app.api.visitor_tokens import Visitor
from app.errors import ForbiddenError, UnauthorizedError
from app.loopback import is_loopback
from app.settings import Settings
from app.store import browser_sessions, visitor_names

_VISITOR_COOKIE_NAME = "rapport_visitor"
_COOKIE_MAX_AGE_SECONDS = 365 * 24 * 3600
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")


async def _authenticate_caller(
    request: Request, services: AppServices, bearer: Bearer, network: ClientNetwork
) -> Identity:
    settings = services.settings
    # Checked before the keys, so that a key that leaks into an allowed site grants it nothing.
    if origins.is_allowed_cross_origin(request, settings):
        return await _authenticate_by_token(services, bearer)
    if is_bearer_key(bearer, services.admin_key):
        return Identity(is_admin=True)
    if settings.api_key and is_bearer_key(bearer, settings.api_key.get_secret_value()):
        return Identity()
    if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise origins.build_origin_error(request, settings)
    if bearer and bearer.credentials.startswith(visitor_names.PREFIX):
        return await _authenticate_by_token(services, bearer)
    if settings.api_key and (bearer or not settings.public):
        raise UnauthorizedError("Send the API key as `Authorization: Bearer <key>`.")
    if settings.public:
        return await _authenticate_by_cookie(request, services, network)
    if not _is_local_request(request, settings.public_url):
        raise ForbiddenError(
            "Only this machine is served. To serve others, set RAPPORT_API_KEY or RAPPORT_PUBLIC."
        )
    return Identity(is_keyless=True)


_AuthenticatedCaller = Annotated[Identity, Depends(_authenticate_caller)]


async def _admit_request(
    request: Request, services: AppServices, network: ClientNetwork, caller: _AuthenticatedCaller
) -> Identity:
    if caller.visitor:
        services.rate_limiter.count_request(caller.visitor, network, is_message=False)
    return await _attach_session(request, services, caller, is_session_requested=False)


async def _admit_message(
    request: Request, services: AppServices, network: ClientNetwork, caller: _AuthenticatedCaller
) -> AsyncIterator[Identity]:
    """FastAPI resumes this generator after the response has been sent, streamed or not."""
    if caller.visitor:
        services.rate_limiter.count_request(caller.visitor, network, is_message=True)
        with services.concurrency_limiter.reserve_reply(caller.visitor, network):
            yield caller
    else:
        is_requested = "x-rapport-session" in request.headers
        yield await _attach_session(request, services, caller, is_session_requested=is_requested)


Caller = Annotated[Identity, Depends(_admit_request)]
# For a route that generates a reply for a visitor: applies the message and concurrency limits.
MessageCaller = Annotated[Identity, Depends(_admit_message)]


async def require_admin(request: Request, services: AppServices, bearer: Bearer) -> None:
    if origins.is_allowed_cross_origin(request, services.settings):
        raise ForbiddenError("A page of another site has only a visitor's rights.")
    if not is_bearer_key(bearer, services.admin_key):
        raise UnauthorizedError("Send the admin key as `Authorization: Bearer <key>`.")


def is_bearer_key(bearer: HTTPAuthorizationCredentials | None, key: str) -> bool:
    if bearer is None:
        return False
    # Starlette decodes headers as Latin-1, so encoding restores the bytes that were sent.
    return secrets.compare_digest(bearer.credentials.encode("latin-1"), key.encode())


async def verify_or_issue_token(services: Services, token: str, network: str | None) -> Visitor:
    """Return the visitor that `token` names if it is valid, and otherwise a new visitor."""
    if visitor := await asyncio.to_thread(services.visitor_tokens.verify_token, token):
        return visitor
    services.rate_limiter.count_new_visitor(network)
    return await asyncio.to_thread(services.visitor_tokens.issue_token, network)


def _is_local_request(request: Request, public_url: HttpUrl | None) -> bool:
    """Check Host and Origin as well as the peer: any web page can make a browser call 127.0.0.1."""
    headers = request.headers
    server_origin = f"{request.url.scheme}://{headers.get('host')}"
    return (
        request.client is not None
        and is_loopback(request.client.host)
        and is_loopback(request.url.hostname or "")
        and headers.get("origin", server_origin) == server_origin
        and not any(name in headers for name in _PROXY_HEADERS)
        # nginx adds no header by default, but its default upstream protocol is HTTP/1.0.
        and request.scope["http_version"] != "1.0"
        and (public_url is None or is_loopback((public_url.host or "").strip("[]")))
    )


async def _authenticate_by_token(
    services: Services, bearer: HTTPAuthorizationCredentials | None
) -> Identity:
    visitor = None
    if bearer and services.settings.public:
        visitor = await asyncio.to_thread(services.visitor_tokens.verify_token, bearer.credentials)
    if visitor is None:
        raise UnauthorizedError(
            "Send a token from POST /v1/visitors as `Authorization: Bearer <token>`.",
            code="invalid_visitor_token",
        )
    return Identity(visitor=visitor.name)


async def _authenticate_by_cookie(
    request: Request, services: Services, network: str | None
) -> Identity:
    token = request.cookies.get(_VISITOR_COOKIE_NAME, "")
    visitor = await verify_or_issue_token(services, token, network)
    if visitor.is_renewed:
        _set_cookie(request, services.settings, _VISITOR_COOKIE_NAME, visitor.token)
    return Identity(visitor=visitor.name)


async def _attach_session(
    request: Request, services: Services, caller: Identity, *, is_session_requested: bool
) -> Identity:
    """Return `caller` with its session tag, if the service is keyless.

    A cookie is issued only to a browser, or if `is_session_requested`. Any other program that
    lists conversations gets an error, and never a silently partial list.
    """
    if not services.settings.local_only:
        return caller
    cookies = services.session_cookies
    is_browser = request.headers.get("sec-fetch-site") == "same-origin"
    tag = cookies.get_tag(request.cookies.get(cookies.name, ""))
    if tag is None and (is_browser or is_session_requested):
        cookie = cookies.issue_cookie()
        _set_cookie(request, services.settings, cookies.name, cookie)
        tag = cookies.get_tag(cookie)
    # Only a message or a rating counts: the parallel requests of a page load can each get a cookie.
    if tag and is_browser and request.method == "POST":
        await asyncio.to_thread(
            browser_sessions.record_session, services.database, tag, is_signed_in=caller.is_admin
        )
    return replace(caller, session_tag=tag, has_private_conversations=is_browser or caller.is_admin)


def _set_cookie(request: Request, settings: Settings, name: str, value: str) -> None:
    """Store the Set-Cookie header's value for `SetCookieMiddleware`."""
    cookie = f"{name}={value}; Max-Age={_COOKIE_MAX_AGE_SECONDS}; Path=/; HttpOnly; SameSite=Strict"
    if settings.public_url and settings.public_url.scheme == "https":
        cookie += "; Secure"
    request.state.set_cookie = cookie
