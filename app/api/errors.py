"""Maps every exception to an HTTP status and a body in OpenAI's error format."""

import logging
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from starlette.exceptions import HTTPException

from app.errors import (
    BusyError,
    ConflictError,
    ForbiddenError,
    NotFoundError,
    RequestError,
    RetryableError,
    UnauthorizedError,
    UnavailableError,
)
from app.store.columns import sanitize_text
from app.store.database import describe_database_error

log = logging.getLogger(__name__)

_MAX_FIELD_NAME_LENGTH = 200
_STATUS_BY_ERROR_CLASS: dict[type[RequestError], int] = {
    UnauthorizedError: 401,
    ForbiddenError: 403,
    NotFoundError: 404,
    ConflictError: 409,
    BusyError: 429,
    UnavailableError: 503,
}
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    500: {"Connection": "close"},  # uvicorn closes the connection, so the client must not reuse it
    503: {"Retry-After": "2"},
}
_ERROR_TYPE_BY_STATUS = {
    401: "authentication_error",
    403: "permission_error",
    429: "rate_limit_error",
}


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorBody(BaseModel):
    error: ErrorDetail


def install_error_handlers(app: FastAPI) -> None:
    # Starlette re-raises after the handler for `Exception`, so each expected class needs its own.
    for error_class in (
        RequestError,
        RequestValidationError,
        HTTPException,
        OperationalError,
        PoolTimeoutError,
        Exception,
    ):
        app.add_exception_handler(error_class, _handle_error)


def build_error_response(error: Exception) -> tuple[int, ErrorBody]:
    """Return the HTTP status and the response body for `error`."""
    match error:
        case RequestError():
            return _build_response(_get_status(error), str(error), error.code, error.param)
        case RequestValidationError():
            return build_error_response(_convert_validation_error(error))
        case HTTPException(status_code=400):  # FastAPI raises this when the JSON parser fails
            message = "The body can't be read as JSON in UTF-8."
            return _build_response(400, message, "invalid_json", "body")
        case HTTPException(status_code=429):
            return _build_response(429, error.detail, BusyError.code)
        case HTTPException(status_code=status):
            return _build_response(status, error.detail, HTTPStatus(status).name.lower())
        case OperationalError() | PoolTimeoutError():
            log.error("The database failed: %s", describe_database_error(error))
            return _build_response(503, "The database is unavailable.", UnavailableError.code)
        case _:
            return _build_response(500, "The server failed. See its log.", "internal")


async def _handle_error(_: Request, error: Exception) -> JSONResponse:
    status, body = build_error_response(error)
    headers = error.headers if isinstance(error, HTTPException) else _HEADERS_BY_STATUS.get(status)
    if isinstance(error, RetryableError):
        headers = {"Retry-After": str(error.retry_after)}
    return JSONResponse(body.model_dump(), status, headers)


def _get_status(error: RequestError) -> int:
    for error_class, status in _STATUS_BY_ERROR_CLASS.items():
        if isinstance(error, error_class):
            return status
    return 400


def _build_response(
    status: int, message: str, code: str, param: str | None = None
) -> tuple[int, ErrorBody]:
    default_type = "server_error" if status >= 500 else "invalid_request_error"
    error_type = _ERROR_TYPE_BY_STATUS.get(status, default_type)
    detail = ErrorDetail(message=sanitize_text(message), type=error_type, param=param, code=code)
    return status, ErrorBody(error=detail)


def _convert_validation_error(error: RequestValidationError) -> RequestError:
    """Return the first of Pydantic's errors, with its location as `messages[0].role`."""
    detail = error.errors()[0]
    source, *path = detail["loc"]
    if detail["type"] == "json_invalid":
        message = f"The body is not valid JSON: {detail['ctx']['error']} at character {path[0]}."
        return RequestError(message, "body", "invalid_json")
    if source == "body" and not path:
        message = "The body must be a JSON object, sent as application/json."
        return RequestError(message, "body", "invalid_json")
    segments = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
    field = sanitize_text("".join(segments).lstrip("."))[:_MAX_FIELD_NAME_LENGTH]
    return RequestError(f"{field}: {detail['msg'].removeprefix('Value error, ')}.", field)
