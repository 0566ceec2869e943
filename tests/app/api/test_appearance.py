"""The page's colors and languages."""

import re
from itertools import product

import pytest

from app.api.appearance import theme, translations
from app.api.appearance.rendering import WEB_DIRECTORY
from app.settings import Settings


def parse_variables(css):
    """Return the color variables of the light scheme and of the dark scheme."""
    schemes = []
    for rules in css.split("prefers-color-scheme: dark"):
        declarations = re.findall(r"--([\w-]+): #(\w{6}|\w{3});", rules)
        colors = {name: value if len(value) == 6 else value * 2 for name, value in declarations}
        schemes.append({name: tuple(bytes.fromhex(value)) for name, value in colors.items()})
    return schemes


def test_compute_contrast_matches_wcag():
    assert theme.compute_contrast((0, 0, 0), (255, 255, 255)) == pytest.approx(21)
    assert theme.compute_contrast((0x76,) * 3, (255, 255, 255)) == pytest.approx(4.54, abs=0.01)


def test_build_theme_stylesheet_is_readable_for_any_color():
    base_schemes = parse_variables((WEB_DIRECTORY / "static/base.css").read_text("utf-8"))
    backgrounds = ["background", "background-secondary", "surface", "accent-background"]
    pairs = [*product(["accent", "text"], backgrounds), ("on-accent", "accent")]
    for channels in product(["00", "55", "aa", "ff"], repeat=3):
        schemes = parse_variables(theme.build_theme_stylesheet("#" + "".join(channels)))
        for base, overrides in zip(base_schemes, schemes, strict=True):
            colors = base | overrides
            for foreground, background in pairs:
                assert theme.compute_contrast(colors[foreground], colors[background]) >= 4.5


def test_load_catalogs_translate_exactly_the_page_strings():
    paths = [WEB_DIRECTORY / "chat.html", *WEB_DIRECTORY.glob("static/*.js")]
    source = "".join(path.read_text("utf-8") for path in paths)
    literals = {text for _, text in re.findall(r"""translate\(\s*(["'])(.+?)\1[,)]""", source)}
    source_strings = set(translations.list_source_strings())
    assert literals <= source_strings
    assert [text for text in source_strings if text not in source] == []
    translations.check_translations(translations.load_catalogs())
    for catalog in translations.load_catalogs().values():
        assert set(catalog) == source_strings


@pytest.mark.parametrize(
    ("setting", "requested", "header", "expected"),
    [
        ("en", "", "de", "en"),
        ("auto", "", "ja, de-AT;q=0.8, fr;q=0.5", "de"),
        ("auto", "", "pt-BR", "pt-br"),
        ("auto", "", "*", "en"),
        ("de", "AR", "fr", "ar"),
        ("de", '"><', "fr", "de"),
    ],
)
def test_select_language_prefers_url_then_setting(setting, requested, header, expected):
    settings = Settings(language=setting, translations={"pt-BR": {"Send": "Enviar"}})
    assert translations.select_language(settings, requested, header) == expected
