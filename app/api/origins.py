"""Checks a browser request's origin against RAPPORT_ALLOWED_ORIGINS."""

from starlette.requests import HTTPConnection

from app.errors import ForbiddenError
from app.settings import Settings


def is_allowed_cross_origin(request: HTTPConnection, settings: Settings) -> bool:
    """Return whether `request` comes from another site that is in `settings.allowed_origins`.

    The service's own pages are excluded, even if a subpath gives them an allowed origin.
    """
    origin = request.headers.get("origin", "")
    # Browsers send Sec-Fetch-Site only over HTTPS and to loopback.
    if fetch_site := request.headers.get("sec-fetch-site"):
        is_same_origin = fetch_site == "same-origin"
    else:
        is_same_origin = origin.partition("://")[2] == request.url.netloc
    return origin in settings.allowed_origins and not is_same_origin


def build_origin_error(request: HTTPConnection, settings: Settings) -> ForbiddenError:
    origin = request.headers.get("origin", "null")
    if origin == "null":  # sent by a page that was opened from a file
        message = "This request names no origin. Serve the page over HTTP, and add its origin"
    else:
        message = f"Pages of {origin} may not use this server. To allow them, add {origin}"
    public_hint = "" if settings.public else ", and set RAPPORT_PUBLIC=true"
    return ForbiddenError(f"{message} to RAPPORT_ALLOWED_ORIGINS{public_hint}.")
