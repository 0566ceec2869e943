"""Derives the page's colors from the operator's one, with WCAG AA contrast in both schemes."""

_Rgb = tuple[int, ...]

_MIN_CONTRAST = 4.6  # WCAG AA requires 4.5
_BLACK = (0, 0, 0)
_WHITE = (255, 255, 255)
# Of base.css's backgrounds in each scheme, the one on which text has the least contrast.
_LIGHT_BACKGROUND = (0xF4, 0xF2, 0xED)
_DARK_BACKGROUND = (0x22, 0x26, 0x29)


def build_theme_stylesheet(accent_color: str) -> str:
    """Return CSS that overrides base.css's accent with `accent_color`, given as #rrggbb."""
    color = _parse_color(accent_color)
    light = _build_rule(color, _LIGHT_BACKGROUND, _mix_colors(_WHITE, color, 0.12), _BLACK)
    dark = _build_rule(color, _DARK_BACKGROUND, _mix_colors(_DARK_BACKGROUND, color, 0.14), _WHITE)
    return f"{light}\n@media (prefers-color-scheme: dark) {{ {dark} }}\n"


def get_foreground_color(background_color: str) -> str:
    """Return black or white, whichever contrasts more with `background_color`."""
    background = _parse_color(background_color)
    return _format_color(max(_WHITE, _BLACK, key=lambda color: compute_contrast(color, background)))


def compute_contrast(first: _Rgb, second: _Rgb) -> float:
    darker, lighter = sorted(map(_compute_luminance, (first, second)))
    return (lighter + 0.05) / (darker + 0.05)


def _build_rule(color: _Rgb, background: _Rgb, tint: _Rgb, limit: _Rgb) -> str:
    """Move `color` toward `limit` until it is readable as text on `background` and on `tint`."""
    for percent in range(101):
        accent = _mix_colors(color, limit, percent / 100)
        contrast = min(compute_contrast(accent, background), compute_contrast(accent, tint))
        if contrast >= _MIN_CONTRAST:
            break
    accent_color = _format_color(accent)
    return (
        f":root {{ --accent: {accent_color}; --accent-background: {_format_color(tint)}; "
        f"--on-accent: {get_foreground_color(accent_color)}; }}"
    )


def _compute_luminance(color: _Rgb) -> float:
    red, green, blue = (
        value / 255 / 12.92 if value <= 10 else ((value / 255 + 0.055) / 1.055) ** 2.4
        for value in color
    )
    return float(0.2126 * red + 0.7152 * green + 0.0722 * blue)


def _mix_colors(start: _Rgb, end: _Rgb, fraction: float) -> _Rgb:
    return tuple(round(a + (b - a) * fraction) for a, b in zip(start, end, strict=True))


def _parse_color(text: str) -> _Rgb:
    return tuple(bytes.fromhex(text.removeprefix("#")))


def _format_color(color: _Rgb) -> str:
    return f"#{bytes(color).hex()}"
