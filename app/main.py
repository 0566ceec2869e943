"""The HTTP application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from starlette.types import Lifespan

from app.api import errors, middleware
from app.api.errors import ErrorBody
from app.api.metrics import Metrics
from app.api.routes import (
    admin,
    admin_comparisons,
    admin_conversations,
    admin_fixes,
    admin_handoffs,
    admin_imports,
    admin_knowledge,
    admin_privacy,
    admin_raters,
    admin_reports,
    admin_settings,
    admin_topics,
    chat,
    completions,
    embeddings,
    handoffs,
    health,
    pages,
    ratings,
    responses,
    visitors,
)
from app.api.services import Services
from app.settings import Settings


def create_app(settings: Settings) -> FastAPI:
    """Migrate the store and load the model, or raise `StartupError`."""
    services = Services.open(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        deliveries = asyncio.create_task(services.handoff_webhook.run_deliveries())
        yield
        deliveries.cancel()
        await asyncio.wait([deliveries])
        await services.close()

    app = create_routed_app(lifespan)
    app.state.services = services
    app.state.metrics = Metrics(services)
    errors.install_error_handlers(app)
    middleware.install_middleware(app)
    pages.install_pages(app)
    return app


def create_routed_app(lifespan: Lifespan[FastAPI] | None = None) -> FastAPI:
    """Return the application with only its routes, which is enough for the OpenAPI schema."""
    app = FastAPI(
        title="Rapport",
        version=version("rapport"),
        lifespan=lifespan,
        responses={"4XX": {"model": ErrorBody}},
        docs_url=None,  # both viewers load their scripts from a CDN
        redoc_url=None,
    )
    admin_modules = (
        admin,
        admin_comparisons,
        admin_conversations,
        admin_fixes,
        admin_handoffs,
        admin_imports,
        admin_knowledge,
        admin_privacy,
        admin_raters,
        admin_reports,
        admin_settings,
        admin_topics,
    )
    openai_modules = (completions, embeddings, responses)
    for module in (chat, *openai_modules, ratings, handoffs, *admin_modules, health, visitors):
        app.include_router(module.router)
    return app
