"""Connects to a running service, for the commands that work over HTTP."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
lazy import httpx

from app.cli.terminal import exit_with_error
from app.data_directory import ADMIN_KEY_FILE, DEFAULT_DATA_DIR
from app.loopback import is_loopback
lazy from rapport_client import Admin, Client, RapportError
lazy from rapport_client.connection import Connection

LOCAL_URL = "http://127.0.0.1:8000"

UrlOption = Annotated[str, typer.Option(envvar="RAPPORT_URL", description="The service's URL.")]
LimitOption = Annotated[int, typer.Option(ge=1, le=1000, description="The maximum number to list.")]
OffsetOption = Annotated[int, typer.Option(ge=0, description="The number to skip.")]


@contextmanager
def connect_as_admin(url: str) -> Iterator[Admin]:
    """Yield an admin client. Exit with code 1 if there is no admin key, or a request fails."""
    key = _find_admin_key(url)
    if key is None and _is_loopback_url(url):
        exit_with_error(
            f"Can't read the admin key from {_get_key_path()}. Start `rapport serve` first, "
            "or set RAPPORT_ADMIN_KEY or RAPPORT_DATA_DIR."
        )
    if key is None:
        exit_with_error(f"Set RAPPORT_ADMIN_KEY to the admin key of {url}.")
    with _open_connection(Admin, url, key, "RAPPORT_ADMIN_KEY") as admin:
        yield admin


@contextmanager
def connect_as_user(url: str) -> Iterator[Client]:
    """Yield a client with the API key, the admin key or no key. Exit with code 1 on an error."""
    key = os.environ.get("RAPPORT_API_KEY") or _find_admin_key(url)
    with _open_connection(Client, url, key, "RAPPORT_API_KEY") as client:
        yield client


@contextmanager
def _open_connection[ConnectionT: Connection](
    connection_class: type[ConnectionT], url: str, key: str | None, key_variable: str
) -> Iterator[ConnectionT]:
    # A proxy from the environment would see the key, and couldn't reach a loopback address.
    trust_env = not _is_loopback_url(url)
    try:
        with connection_class(url, key and key.strip(), trust_env=trust_env) as connection:
            yield connection
    except RapportError as error:
        if error.status == 401:
            exit_with_error(f"{url} requires another key. Set {key_variable} to it.")
        if error.code == "unreachable":
            exit_with_error(f"{error} Start `rapport serve`, or name its address with --url.")
        exit_with_error(error.message)


def _find_admin_key(url: str) -> str | None:
    if key := os.environ.get("RAPPORT_ADMIN_KEY"):
        return key
    if not _is_loopback_url(url):  # the data directory's key must not be sent to another host
        return None
    try:
        return _get_key_path().read_text()
    except OSError:
        return None


def _get_key_path() -> Path:
    data_directory = Path(os.environ.get("RAPPORT_DATA_DIR") or DEFAULT_DATA_DIR)
    return data_directory.expanduser() / ADMIN_KEY_FILE


def _is_loopback_url(url: str) -> bool:
    """Exit with code 1 if `url` is not an HTTP URL."""
    error_message = f"{url!r} is not an HTTP URL. Write --url or RAPPORT_URL as {LOCAL_URL}."
    try:
        parsed_url = httpx.URL(url)  # the same parser later determines the host to connect to
    except httpx.InvalidURL:
        exit_with_error(error_message)
    if parsed_url.scheme not in ("http", "https") or not parsed_url.host:
        exit_with_error(error_message)
    return is_loopback(parsed_url.host)
