"""CORS for the visitors' routes: allowed origins may call them, never with cookies.

Starlette's middleware has one policy for all paths, and its plain-text errors name no setting.
"""

from fastapi import Response
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api import errors, origins
from app.api.routes import visitors
from app.settings import Settings

_PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, POST, DELETE",
    "Access-Control-Allow-Headers": "Authorization, Content-Type",
    "Access-Control-Max-Age": "600",
}


class CorsMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if not path.startswith("/v1/") or path.startswith("/v1/admin"):
            await self._app(scope, receive, send)
            return
        request = HTTPConnection(scope)
        origin = request.headers.get("origin")
        # At visitors.PATH any other origin gets only a 403, which its developer needs to read.
        is_allowed = origin in self._settings.allowed_origins or path == visitors.PATH

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.add_vary_header("Origin")
                if origin and is_allowed:
                    headers["Access-Control-Allow-Origin"] = origin
                    headers["Access-Control-Expose-Headers"] = "Retry-After"
            await send(message)

        handler = self._app
        if scope.get("method") == "OPTIONS" and "access-control-request-method" in request.headers:
            handler = self._build_preflight_response(request, is_allowed=is_allowed)
        await handler(scope, receive, send_with_headers)

    def _build_preflight_response(self, request: HTTPConnection, *, is_allowed: bool) -> Response:
        if is_allowed:
            return Response(None, 204, _PREFLIGHT_HEADERS)
        status, body = errors.build_error_response(
            origins.build_origin_error(request, self._settings)
        )
        return JSONResponse(body.model_dump(), status)
