"""The settings that an admin changes without a restart. A variable that is set overrides them.

Nothing is cached: each request and each round reads the rows, so all replicas agree at once.
"""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.errors import ConflictError
from app.settings import Settings
from app.store.database import Database, acquire_advisory_lock
from app.store.tables import StoredSetting

LIVE_SETTING_NAMES = (
    "bot_name",
    "greeting",
    "suggested_questions",
    "accent_color",
    "language",
    "translations",
    "system_prompt",
    "fallback_reply",
    "handoff_enabled",
)
_SYSTEM_PROMPT_HISTORY = "system_prompt_history"
_LOGO = "logo"  # a PNG file, in base64
_LOGO_DIGEST = "logo_digest"  # a row of its own, so that rendering a page doesn't read the file


def apply_stored_settings(session: Session, settings: Settings) -> Settings:
    """Return a copy of `settings` with the stored values. Pass the process's own, never a copy."""
    names = set(LIVE_SETTING_NAMES) - settings.model_fields_set
    query = select(StoredSetting.name, StoredSetting.value).where(StoredSetting.name.in_(names))
    return settings.model_copy(update=dict(session.execute(query).all()))


def load_live_settings(database: Database, settings: Settings) -> Settings:
    """Like `apply_stored_settings`, in a transaction of its own."""
    with database.read() as session:
        return apply_stored_settings(session, settings)


def get_overriding_variables(settings: Settings) -> dict[str, str]:
    """Return the name of the variable of each live setting that the environment sets."""
    names = [name for name in LIVE_SETTING_NAMES if name in settings.model_fields_set]
    return {name: f"RAPPORT_{name.upper()}" for name in names}


def update_settings(session: Session, settings: Settings, changes: Mapping[str, Any]) -> None:
    """Store the validated `changes`. None restores a setting's default."""
    for name, variable in get_overriding_variables(settings).items():
        if name in changes:
            raise ConflictError(
                f"{name}: {variable} is set, and takes precedence. Unset it and restart.",
                name,
                "set_by_variable",
            )
    acquire_advisory_lock(session)
    for name, value in changes.items():
        _write_value(session, name, value)
    if system_prompt := changes.get("system_prompt"):
        history = {*list_system_prompts(session), system_prompt}
        _write_value(session, _SYSTEM_PROMPT_HISTORY, sorted(history))


def list_system_prompts(session: Session) -> list[str]:
    """Return every system prompt that was ever stored, to tell them from a caller's own."""
    return _read_value(session, _SYSTEM_PROMPT_HISTORY) or []


def set_logo(session: Session, png_base64: str | None, digest: str | None) -> None:
    acquire_advisory_lock(session)
    _write_value(session, _LOGO, png_base64)
    _write_value(session, _LOGO_DIGEST, digest)


def get_logo(session: Session) -> str | None:
    png_base64: str | None = _read_value(session, _LOGO)
    return png_base64


def get_logo_digest(session: Session) -> str | None:
    digest: str | None = _read_value(session, _LOGO_DIGEST)
    return digest


def _read_value(session: Session, name: str) -> Any:
    return session.scalar(select(StoredSetting.value).where(StoredSetting.name == name))


def _write_value(session: Session, name: str, value: object) -> None:
    if value is None:
        session.execute(delete(StoredSetting).where(StoredSetting.name == name))
    else:
        session.merge(StoredSetting(name=name, value=value))
