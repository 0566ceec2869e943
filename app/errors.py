"""Domain errors with user-facing messages. app/api/errors.py maps them to HTTP statuses."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class StartupError(Exception):
    """The process can't start. The message is one line, and says what to do."""


class RequestError(Exception):
    """A rejected request. `param` names the invalid field, and `code` is a stable identifier."""

    code = "invalid_value"

    def __init__(self, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.param = param
        self.code = code or self.code


class UnauthorizedError(RequestError):
    code = "invalid_api_key"


class ForbiddenError(RequestError):
    code = "forbidden"


class NotFoundError(RequestError):
    code = "not_found"


class ConflictError(RequestError):
    code = "conflict"


class RetryableError(RequestError):
    """The same request may succeed after `retry_after` seconds."""

    def __init__(self, message: str, retry_after: int = 2) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class BusyError(RetryableError):
    code = "rate_limit_exceeded"


class UnavailableError(RetryableError):
    code = "unavailable"


@contextmanager
def exit_on_startup_error() -> Iterator[None]:
    """Print a `StartupError` as one line, and exit with code 1."""
    try:
        yield
    except StartupError as error:
        print(" ".join(str(error).split()), file=sys.stderr)
        sys.exit(1)
