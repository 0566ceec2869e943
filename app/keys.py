"""Secrets that are generated on first start and stored in the data directory."""

import secrets
from pathlib import Path

from filelock import FileLock

from app.data_directory import ADMIN_KEY_FILE, SIGNING_KEY_FILE
from app.settings import Settings


def load_admin_key(settings: Settings) -> str:
    if settings.admin_key:
        return settings.admin_key.get_secret_value()
    return _load_or_create_secret(settings.data_dir / ADMIN_KEY_FILE)


def load_visitor_signing_key(settings: Settings) -> str:
    if settings.visitor_signing_key:
        return settings.visitor_signing_key.get_secret_value()
    return _load_or_create_secret(settings.data_dir / SIGNING_KEY_FILE)


def _load_or_create_secret(path: Path) -> str:
    with FileLock(path.with_name("keys.lock")):
        path.touch(mode=0o600)
        if not path.read_text().strip():
            path.write_text(secrets.token_urlsafe(32))
        return path.read_text().strip()
