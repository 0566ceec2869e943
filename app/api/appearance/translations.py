"""The visitor's interface strings. As in gettext, the English text is each string's key."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from app.errors import RequestError
from app.settings import Settings

_CATALOG_DIRECTORY = Path(__file__).parents[2] / "web" / "locales"
_SOURCE_LANGUAGE = "en"
_RIGHT_TO_LEFT_LANGUAGES = {"ar", "ckb", "dv", "fa", "he", "ps", "sd", "ug", "ur", "yi"}
_RIGHT_TO_LEFT_SCRIPTS = {"adlm", "arab", "hebr", "nkoo", "syrc", "thaa"}
_PLACEHOLDER = re.compile(r"\{\w+\}")


@cache
def load_catalogs() -> dict[str, dict[str, str]]:
    """Return the shipped translations, by language."""
    paths = sorted(_CATALOG_DIRECTORY.glob("*.json"))
    return {path.stem: json.loads(path.read_bytes()) for path in paths}


def list_source_strings() -> list[str]:
    return list(dict.fromkeys(key for catalog in load_catalogs().values() for key in catalog))


def check_translations(translations: Mapping[str, Mapping[str, str]]) -> None:
    """Raise for a key that is no interface string, or a text with other placeholders than it."""
    source_strings = set(list_source_strings())
    for catalog in translations.values():
        for source, text in catalog.items():
            placeholders = set(_PLACEHOLDER.findall(source))
            if source not in source_strings:
                reason = "is not an interface string"
            elif set(_PLACEHOLDER.findall(text)) != placeholders:
                reason = "has other {placeholders} than its translation"
            else:
                continue
            raise RequestError(f"translations: {source!r} {reason}.", "translations")


def select_language(settings: Settings, requested_language: str, accept_language: str) -> str:
    """Return the first language that has strings: the URL's, then the setting's.

    The setting "auto" stands for those of `accept_language`, which browsers sort by preference.
    """
    candidates = [requested_language, settings.language]
    if settings.language == "auto":
        candidates[1:] = (entry.partition(";")[0] for entry in accept_language.split(","))
    available = {_SOURCE_LANGUAGE, *load_catalogs(), *settings.translations}
    tags = (tag for candidate in candidates for tag in _list_fallback_tags(candidate))
    return next((tag for tag in tags if tag in available), _SOURCE_LANGUAGE)


def get_strings(settings: Settings, language: str) -> dict[str, str]:
    """Return the shipped strings of `language`, overridden by the operator's own."""
    strings: dict[str, str] = {}
    for tag in reversed(list(_list_fallback_tags(language))):
        strings |= load_catalogs().get(tag, {}) | settings.translations.get(tag, {})
    return strings


def get_text_direction(language: str) -> str:
    primary_tag, *subtags = language.split("-")
    if scripts := [subtag for subtag in subtags if len(subtag) == 4]:
        return "rtl" if scripts[0] in _RIGHT_TO_LEFT_SCRIPTS else "ltr"
    return "rtl" if primary_tag in _RIGHT_TO_LEFT_LANGUAGES else "ltr"


def _list_fallback_tags(language: str) -> Iterable[str]:
    """Yield "zh-hant-tw", "zh-hant" and "zh" for "zh-Hant-TW"."""
    subtags = language.strip().lower().split("-")[:3]
    return ("-".join(subtags[:count]) for count in range(len(subtags), 0, -1))
