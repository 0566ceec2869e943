"""Accessibility audits with axe."""

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import Frame, Page

_FAILING_IMPACTS = {"serious", "critical"}


def assert_accessible(page: Page, frame: Frame | None = None) -> None:
    """Fail on any serious or critical violation, in the light or the dark color scheme.

    axe can't inspect a cross-origin iframe from its parent, so pass `frame` to audit one.
    """
    violations = []
    for scheme in ("dark", "light"):
        # Reduced motion, since contrast measured during a transition is invalid.
        page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
        violations += [
            f"{scheme}: {violation['id']} at {node['target']}: {node['failureSummary']}"
            for violation in Axe().run(frame or page).response["violations"]
            if violation["impact"] in _FAILING_IMPACTS
            for node in violation["nodes"]
        ]
    assert not violations, "\n".join(violations)
