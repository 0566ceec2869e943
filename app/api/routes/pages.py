"""The chat page, the widget, the dashboard and their static files."""

import mimetypes
from collections.abc import Sequence
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from app.api.appearance import logo, theme
from app.api.appearance.rendering import WEB_DIRECTORY, Appearance
from app.api.dependencies import AppServices
from app.errors import NotFoundError
from app.settings import HexColor


def _build_page_headers(frame_ancestors: Sequence[str] = ()) -> dict[str, str]:
    sources = " ".join(frame_ancestors) or "'none'"
    policy = f"default-src 'self'; base-uri 'none'; frame-ancestors {sources}"
    return {
        "Content-Security-Policy": policy,
        # Always revalidated, so that after an upgrade no browser mixes old modules with new ones.
        "Cache-Control": "no-cache",
    }


class _StaticFilesWithHeaders(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_build_page_headers())
        return response


def install_pages(app: FastAPI) -> None:
    # Windows' registry can map .js to text/plain, which browsers refuse to run as a module.
    for extension in (".js", ".mjs"):
        mimetypes.add_type("text/javascript", extension)

    @app.get("/", include_in_schema=False)
    def get_chat_page(request: Request, services: AppServices) -> HTMLResponse:
        page = Appearance.load(services, request).render_chat_page()
        return HTMLResponse(page, headers=_build_page_headers())

    # The chat page again. Only this path may be framed, and in a frame the page holds no key.
    @app.get("/widget", include_in_schema=False)
    def get_widget_page(request: Request, services: AppServices) -> HTMLResponse:
        page = Appearance.load(services, request).render_chat_page()
        return HTMLResponse(page, headers=_build_page_headers(services.settings.allowed_origins))

    @app.get("/static/widget.js", include_in_schema=False)
    def get_widget_script(request: Request, services: AppServices) -> Response:
        script = Appearance.load(services, request).render_widget_script()
        return Response(script, media_type="text/javascript", headers=_build_page_headers())

    # A stylesheet of its own, since the Content Security Policy forbids inline styles.
    @app.get("/static/theme.css", include_in_schema=False)
    async def get_theme_stylesheet(color: Annotated[HexColor, Query()]) -> Response:
        stylesheet = theme.build_theme_stylesheet(color)
        return Response(stylesheet, media_type="text/css", headers=_build_page_headers())

    @app.get(f"/{logo.LOGO_PATH}", include_in_schema=False)
    def get_logo(services: AppServices) -> Response:
        with services.database.read() as session:
            png = logo.load_logo(session)
        if png is None:
            raise NotFoundError("No logo is set.")
        headers = {"Cache-Control": "max-age=86400", "X-Content-Type-Options": "nosniff"}
        return Response(png, media_type="image/png", headers=headers)

    @app.get("/dashboard", include_in_schema=False)
    async def get_dashboard_page() -> FileResponse:
        return FileResponse(WEB_DIRECTORY / "dashboard.html", headers=_build_page_headers())

    app.mount("/static", _StaticFilesWithHeaders(directory=WEB_DIRECTORY / "static"))
