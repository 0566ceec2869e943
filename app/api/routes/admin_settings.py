"""Admin routes for the settings that change without a restart."""

from fastapi import APIRouter, Depends

from app.api.appearance import logo, translations
from app.api.auth import require_admin
from app.api.dependencies import AppServices
from app.api.schemas.admin_settings import SettingsIn, SettingsOut, TranslationCatalogs
from app.api.services import Services
from app.errors import RequestError
from app.store import live_settings
from model.errors import PromptError
from model.types import Message, SamplingParams

router = APIRouter(
    prefix="/v1/admin/settings", tags=["admin"], dependencies=[Depends(require_admin)]
)


@router.get("")
def get_settings(services: AppServices) -> SettingsOut:
    with services.database.read() as session:
        settings = live_settings.apply_stored_settings(session, services.settings)
        logo_url = logo.get_logo_url(session)
    values = {name: getattr(settings, name) for name in live_settings.LIVE_SETTING_NAMES}
    values["handoff_enabled"] = settings.offers_handoff
    return SettingsOut(
        **values,
        logo_url=logo_url,
        variables=live_settings.get_overriding_variables(services.settings),
        webhook_secret=services.handoff_webhook.secret if settings.handoff_webhook_url else None,
    )


@router.patch("")
def update_settings(body: SettingsIn, services: AppServices) -> SettingsOut:
    """Store all the changes or none. They apply to the next request, on every replica."""
    if body.system_prompt:
        _check_system_prompt(services, body.system_prompt)
    translations.check_translations(body.translations or {})
    logo_png = None if body.logo is None else logo.convert_to_png(body.logo)
    changes = body.model_dump(exclude_unset=True, exclude={"logo"})
    with services.database.write() as session:
        live_settings.update_settings(session, services.settings, changes)
        if "logo" in body.model_fields_set:
            logo.store_logo(session, logo_png)
    return get_settings(services)


@router.get("/translations")
def list_translations() -> TranslationCatalogs:
    """List the visitor's interface strings, which are the keys of `translations`."""
    return TranslationCatalogs(
        source_strings=translations.list_source_strings(), shipped=translations.load_catalogs()
    )


def _check_system_prompt(services: Services, system_prompt: str) -> None:
    """Raise if `system_prompt` leaves no room for a message, since every chat would then fail."""
    policy = services.policy
    if policy.is_frozen or not policy.has_generator:
        return
    messages = [Message("system", system_prompt), Message("user", "Hello")]
    sampling = SamplingParams(max_tokens=services.settings.max_reply_tokens)
    try:
        policy.renderer.render_prompt(messages, policy.get_prompt_budget(sampling))
    except PromptError as error:
        raise RequestError(f"system_prompt: {error}.", "system_prompt") from error
