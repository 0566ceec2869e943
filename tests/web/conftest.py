import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from app.settings import Settings
from tests.support.fake_sampler import FakeSampler
from tests.support.service import Service, run_service
from tests.web.browser_events import collect_page_errors
from tests.web.chat_page import ChatPage
from tests.web.scripted_bot import ScriptedBot

# The headless shell has no window UI to render, so a new context takes a third of the CPU time.
BROWSER_EXECUTABLES = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]


# Not session-scoped: while Playwright is open, no other test can start an event loop.
@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    path = next(filter(None, map(shutil.which, BROWSER_EXECUTABLES)), None)
    if path is None:
        pytest.skip(f"PATH has none of: {', '.join(BROWSER_EXECUTABLES)}")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def chat_settings() -> dict[str, object]:
    """Public, so that each test is a new visitor with no conversations."""
    return {"public": True}


@pytest.fixture(scope="module")
def chat_service(
    browser: Browser,
    chat_settings: dict[str, object],
    tiny_model: Path,
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[Service]:
    settings = Settings(
        model=str(tiny_model),
        precision="float32",
        abuse_model="none",
        data_dir=tmp_path_factory.mktemp("data"),
        max_reply_tokens=2000,
        visitor_messages_per_minute=100,  # a test types faster than a person
        **chat_settings,
    )
    with run_service(settings) as service:
        yield service


@pytest.fixture
def scripted_bot(chat_service: Service, monkeypatch: pytest.MonkeyPatch) -> Iterator[ScriptedBot]:
    fake_sampler = FakeSampler()
    monkeypatch.setattr("model.engine.scheduler.sample", fake_sampler)
    bot = ScriptedBot(chat_service.services, fake_sampler)
    yield bot
    bot.resume_generation()


@pytest.fixture
def page(browser: Browser, chat_service: Service, scripted_bot: ScriptedBot) -> Iterator[Page]:
    """A new visitor's empty tab. An uncaught error or a CSP violation fails the test."""
    with browser.new_context(base_url=chat_service.url, reduced_motion="reduce") as context:
        page = context.new_page()
        page_errors = collect_page_errors(page)
        yield page
    assert not page_errors


@pytest.fixture
def chat(page: Page) -> ChatPage:
    # This response sets the visitor's cookie.
    with page.expect_response("**/v1/conversations?*"):
        page.goto("/")
    return ChatPage(page)
