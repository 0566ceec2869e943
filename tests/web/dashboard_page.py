"""The page object of the dashboard, and a fixture with a dedicated service."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Locator, Page, expect

from app.settings import Settings
from app.store import ratings
from app.store.ratings import RatingTarget, RatingValue
from tests.support.log import add_reply
from tests.support.service import Service, run_service
from tests.web.browser_events import collect_page_errors

XSS_PAYLOAD = "<img src=x onerror=window.ran=1></style><script>window.ran=1</script>"


def assert_inert(page: Page) -> None:
    """Assert that no `XSS_PAYLOAD` on `page` has become markup."""
    expect(page.locator("main img[src=x], main script")).to_have_count(0)
    assert page.evaluate("window.ran") is None


@dataclass(frozen=True)
class DashboardPage:
    page: Page
    service: Service

    @property
    def view(self) -> Locator:
        return self.page.locator("#view")

    @property
    def cards(self) -> Locator:
        return self.view.get_by_role("listitem")

    def get_button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def get_table_rows(self, table_name: str) -> Locator:
        return self.page.get_by_role("group", name=table_name, exact=True).locator("tbody tr")

    def sign_in(self) -> None:
        self.page.goto(f"/dashboard#admin={self.service.services.admin_key}")
        expect(self.page.locator("nav [aria-current]")).to_be_visible()
        self.open_view("Report")

    def open_view(self, view: str) -> None:
        self.page.get_by_role("navigation").get_by_role("link", name=view).click()
        self.wait_until_loaded(view)

    def wait_until_loaded(self, view: str) -> None:
        expect(self.page.locator("nav [aria-current]")).to_contain_text(view)
        expect(self.view).to_have_attribute("aria-busy", "false")

    def assert_inert_and_fits(self) -> None:
        assert_inert(self.page)
        assert self.page.evaluate("document.documentElement.scrollWidth - innerWidth") == 0

    def add_ratings(self, users: list[str], verdict: RatingValue, **fields: object) -> None:
        """Store a reply with `fields`, and its rating, for each of `users`."""
        with self.service.services.database.write() as session:
            for user in users:
                reply = add_reply(session, user, base=self.service.services.base, **fields)
                ratings.upsert_rating(session, RatingTarget(user, True, reply_id=reply.id), verdict)


@pytest.fixture(name="dashboard")
def dashboard_fixture(
    browser: Browser, tiny_model: Path, tmp_path: Path
) -> Iterator[DashboardPage]:
    """Not signed in yet. An uncaught error or a CSP violation fails the test."""
    settings = Settings(
        model=str(tiny_model),
        data_dir=tmp_path / "data",
        precision="float32",
        max_reply_tokens=8,
        abuse_model="none",
        reward_encoder="none",
    )
    with (
        run_service(settings) as service,
        browser.new_context(base_url=service.url, timezone_id="Asia/Kolkata") as context,
    ):
        page = context.new_page()
        page_errors = collect_page_errors(page)
        yield DashboardPage(page, service)
    assert not page_errors, page_errors
