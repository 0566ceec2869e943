"""Renders the chat page and the widget's script with the live settings.

The settings are inlined, so the page never shows another name, color or language first.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fastapi import Request
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as DatabaseTimeoutError

from app.api.appearance import logo, theme, translations
from app.api.services import Services
from app.settings import Settings
from app.store.live_settings import apply_stored_settings

WEB_DIRECTORY = Path(__file__).parents[2] / "web"
_WIDGET_CONFIG_MARKER = "/* config */ null"
_WIDGET_TEXT = (WEB_DIRECTORY / "static" / "widget.js").read_text("utf-8")
_TEMPLATES = Environment(
    loader=FileSystemLoader(WEB_DIRECTORY), autoescape=True, undefined=StrictUndefined
)


@dataclass(frozen=True)
class Appearance:
    settings: Settings
    logo_url: str | None
    language: str

    @classmethod
    def load(cls, services: Services, request: Request) -> Self:
        try:
            with services.database.read() as session:
                settings = apply_stored_settings(session, services.settings)
                logo_url = logo.get_logo_url(session)
        except DBAPIError, DatabaseTimeoutError:
            # The page itself reports an outage, keeps the visitor's draft, and retries.
            settings = services.settings
            logo_url = None
        language = translations.select_language(
            settings,
            request.query_params.get("language", ""),
            request.headers.get("accept-language", ""),
        )
        return cls(settings, logo_url, language)

    def render_chat_page(self) -> str:
        strings = translations.get_strings(self.settings, self.language)
        return _TEMPLATES.get_template("chat.html").render(
            settings=self.settings,
            language=self.language,
            direction=translations.get_text_direction(self.language),
            logo_url=self.logo_url or "static/icon.svg",
            translate=lambda text: strings.get(text, text),
            config={"strings": strings, "offersHandoff": self.settings.offers_handoff},
        )

    def render_widget_script(self) -> str:
        accent_color = self.settings.accent_color
        config = {
            "name": self.settings.bot_name,
            "language": self.language,
            "direction": translations.get_text_direction(self.language),
            "color": accent_color,
            "iconColor": accent_color and theme.get_foreground_color(accent_color),
            "strings": translations.get_strings(self.settings, self.language),
        }
        return _WIDGET_TEXT.replace(_WIDGET_CONFIG_MARKER, json.dumps(config))
