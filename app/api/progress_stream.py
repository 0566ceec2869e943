"""Runs a blocking operation, and sends its progress as server-sent events."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable

from fastapi.sse import EventSourceResponse
from pydantic import BaseModel

from app.api.errors import build_error_response
from app.api.streaming import format_event
from app.data_io.importer import ProgressCallback

log = logging.getLogger(__name__)

_EVENT_INTERVAL_SECONDS = 0.25


def stream_progress(operation: Callable[[ProgressCallback], BaseModel]) -> EventSourceResponse:
    """Send `progress` events, then `done` or `error`. A disconnect doesn't stop `operation`."""
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return EventSourceResponse(_generate_events(operation), headers=headers)


async def _generate_events(
    operation: Callable[[ProgressCallback], BaseModel],
) -> AsyncIterator[bytes]:
    progress = {"stage": "Starting", "fraction": 0.0}

    def run_operation() -> bytes:
        try:
            result = operation(
                lambda stage, fraction: progress.update(stage=stage, fraction=fraction)
            )
        except Exception as error:
            status, body = build_error_response(error)
            if status == 500:
                log.exception("A streamed operation failed")
            return format_event(body.model_dump(), "error")
        return format_event(result.model_dump(mode="json"), "done")

    future = asyncio.get_running_loop().run_in_executor(None, run_operation)
    while not future.done():
        yield format_event(progress, "progress")
        await asyncio.wait([future], timeout=_EVENT_INTERVAL_SECONDS)
    yield future.result()
