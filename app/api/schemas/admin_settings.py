"""Request and response bodies of /v1/admin/settings."""

from pydantic import BaseModel, Field

from app.api.schemas.common import RequestBody
from app.settings import (
    BotName,
    DisplayText,
    HexColor,
    LanguageTag,
    SuggestedQuestions,
    Translations,
)
from app.text_fields import MessageText


class SettingsIn(RequestBody):
    """An omitted field is unchanged, and null restores the default."""

    bot_name: BotName | None = None
    greeting: DisplayText | None = None
    suggested_questions: SuggestedQuestions | None = None
    accent_color: HexColor | None = None
    language: LanguageTag | None = None
    translations: Translations | None = None
    system_prompt: MessageText | None = None
    fallback_reply: MessageText | None = None
    handoff_enabled: bool | None = None
    logo: str | None = Field(default=None, description="A PNG, JPEG, WebP or GIF file, in base64.")


class SettingsOut(BaseModel):
    bot_name: str
    greeting: str | None
    suggested_questions: list[str]
    accent_color: str | None
    language: str
    translations: dict[str, dict[str, str]]
    system_prompt: str
    fallback_reply: str
    handoff_enabled: bool
    logo_url: str | None = Field(description="Relative to the service's root.")
    variables: dict[str, str] = Field(description="The variable that overrides each such setting.")
    webhook_secret: str | None = Field(description="Null if there is no webhook.")


class TranslationCatalogs(BaseModel):
    source_strings: list[str]
    shipped: dict[str, dict[str, str]]
