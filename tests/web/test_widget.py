"""The widget and the custom frontend of examples/, served from a second site."""

from collections.abc import Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from playwright.sync_api import Page, expect

from tests.support.server import create_client
from tests.support.service import Service
from tests.web.accessibility import assert_accessible
from tests.web.browser_events import hold_requests, pause_timers, wait_for_request
from tests.web.chat_page import ChatPage
from tests.web.scripted_bot import DEFAULT_REPLY, ScriptedBot

EXAMPLES = Path(__file__).parents[2] / "examples"
# Simulates a browser that denies storage to cross-site iframes.
DENY_IFRAME_STORAGE_SCRIPT = """
if (parent !== window) for (const name of ["localStorage", "sessionStorage"]) {
  Object.defineProperty(window, name, { get() { throw new DOMException(name, "SecurityError"); } });
}"""


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="module")
def site_port(site_directory: Path) -> Iterator[int]:
    handler = partial(SimpleHTTPRequestHandler, directory=site_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(scope="module")
def listed_origin(site_port: int) -> str:
    """An allowed origin that is cross-site: the service is on 127.0.0.1."""
    return f"http://localhost:{site_port}"


@pytest.fixture(scope="module")
def sibling_origin(site_port: int) -> str:
    """An allowed origin that is same-site, so its iframe shares the service's storage."""
    return f"http://127.0.0.1:{site_port}"


@pytest.fixture(scope="module")
def unlisted_origin(site_port: int) -> str:
    return f"http://unlisted.localhost:{site_port}"


@pytest.fixture(scope="module")
def chat_settings(listed_origin: str, sibling_origin: str) -> dict[str, object]:
    return {
        "public": True,
        "api_key": "backend",
        "allowed_origins": (listed_origin, sibling_origin),
    }


@pytest.fixture(scope="module", autouse=True)
def publish_examples(site_directory: Path, chat_service: Service) -> None:
    for example in EXAMPLES.glob("*.html"):
        text = example.read_text("utf-8").replace("http://127.0.0.1:8000", chat_service.url)
        (site_directory / example.name).write_text(text, "utf-8")


def open_widget(page: Page) -> ChatPage:
    page.get_by_role("button", name="Chat with Help").click()
    return ChatPage(page, page.frame_locator("iframe"))


def fetch_visitor_turns(page: Page, service: Service) -> list[dict[str, object]]:
    """Return the turns of the only conversation of the visitor token in `localStorage`."""
    (token,) = page.evaluate("Object.values(localStorage)")
    with create_client(service.url, token) as visitor:
        (conversation,) = visitor.get("/v1/conversations").json()["data"]
        return visitor.get(f"/v1/conversations/{conversation['id']}").json()["turns"]


def test_widget_without_iframe_cookies_or_storage(
    page: Page, listed_origin: str, chat_service: Service
) -> None:
    page.add_init_script(DENY_IFRAME_STORAGE_SCRIPT)
    page.goto(f"{listed_origin}/widget.html")
    chat = open_widget(page)
    expect(chat.message_input).to_be_focused()
    chat.send_message("hello")
    chat.press_thumb("Good reply")
    chat.message_input.fill("not sent yet")
    assert_accessible(page)
    assert_accessible(page, page.frames[1])

    page.reload()
    chat = open_widget(page)
    expect(chat.replies).to_have_text([DEFAULT_REPLY])
    expect(chat.message_input).to_have_value("not sent yet")
    (turn,) = fetch_visitor_turns(page, chat_service)
    assert turn["rating"]["user"].startswith("visitor-")
    assert page.context.cookies() == []

    chat.message_input.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.get_by_role("button", name="Chat with Help")).to_be_focused()
    expect(open_widget(page).message_input).to_be_focused()


def test_widget_full_screen_and_ignores_admin_key(
    page: Page, sibling_origin: str, chat_service: Service
) -> None:
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(f"/#admin={chat_service.services.admin_key}")
    expect(page.locator("#operator")).to_be_visible()
    page.goto(f"{sibling_origin}/widget.html")
    chat = open_widget(page)
    chat.send_message("hello")
    assert page.locator("iframe").bounding_box() == {"x": 0, "y": 0, "width": 360, "height": 640}
    assert len(fetch_visitor_turns(page, chat_service)) == 1
    expect(chat.root.locator("#operator")).to_be_hidden()
    chat.get_button("Close chat").click()
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_examples_unlisted_origin_names_setting(page: Page, unlisted_origin: str) -> None:
    expected_message = f"add {unlisted_origin} to RAPPORT_ALLOWED_ORIGINS"
    page.goto(f"{unlisted_origin}/widget.html")
    open_widget(page)
    expect(page.get_by_role("status")).to_contain_text(expected_message)

    page.goto(f"{unlisted_origin}/custom-frontend.html")
    frontend = ChatPage(page)
    frontend.submit_message("hello")
    expect(frontend.notice).to_contain_text(expected_message)
    expect(frontend.message_input).to_have_value("hello")


def test_custom_frontend_sends_and_rates(
    page: Page, listed_origin: str, chat_service: Service, scripted_bot: ScriptedBot
) -> None:
    scripted_bot.set_reply("<b>Hi</b>")
    page.goto(f"{listed_origin}/custom-frontend.html")
    frontend = ChatPage(page)
    frontend.send_message("hello")
    frontend.press_thumb("Bad reply")
    frontend.send_message("again")
    expect(frontend.replies).to_have_text(["<b>Hi</b>"] * 2)
    first, second = fetch_visitor_turns(page, chat_service)
    assert (first["rating"]["score"], second["message"]) == (-1, "again")
    assert_accessible(page)


def test_widget_renews_invalid_token(page: Page, listed_origin: str, chat_service: Service) -> None:
    page.goto(f"{listed_origin}/widget.html")
    chat = open_widget(page)
    chat.send_message("first")
    chat.press_thumb("Good reply")
    (turn,) = fetch_visitor_turns(page, chat_service)
    old_tokens = page.evaluate("Object.values(localStorage)")
    erasure = {"user": turn["rating"]["user"]}
    chat_service.admin.post("/v1/admin/erasures", json=erasure).raise_for_status()

    chat.submit_message("second")
    expect(chat.notice).to_contain_text("This conversation no longer exists.")
    expect(chat.turns).to_have_count(0)
    chat.send_message("second")
    assert page.evaluate("Object.values(localStorage)") != old_tokens
    assert [turn["message"] for turn in fetch_visitor_turns(page, chat_service)] == ["second"]


def test_widget_reports_frozen_server(page: Page, listed_origin: str) -> None:
    page.goto(f"{listed_origin}/widget.html")
    pause_timers(page)
    routes = hold_requests(page, "**/v1/visitors")
    open_widget(page)
    wait_for_request(page, routes)
    page.clock.fast_forward(4000)
    expect(page.get_by_role("status")).to_contain_text("slow to respond")


def test_widget_applies_live_settings_and_marks_unread_reply(
    page: Page, listed_origin: str, chat_service: Service, request: pytest.FixtureRequest
) -> None:
    admin = chat_service.admin
    changes = {"language": "ar", "accent_color": "#ffee00", "handoff_enabled": True}
    admin.patch("/v1/admin/settings", json=changes).raise_for_status()
    request.addfinalizer(lambda: admin.patch("/v1/admin/settings", json=dict.fromkeys(changes)))
    page.goto(f"{listed_origin}/widget.html")
    launcher = page.get_by_role("button", name="تحدث مع Help")
    expect(launcher).to_have_css("background-color", "rgb(255, 238, 0)")
    expect(launcher).to_have_css("left", "20px")
    launcher.click()
    frame = page.frame_locator("iframe")
    frame.locator("#message").fill("أريد التحدث إلى موظف")
    for selector in ("#send", "#handoff-offer", "#handoff-form .primary"):
        frame.locator(selector).click()
    expect(frame.locator("#handoff-close")).to_be_visible()
    frame.locator("#close").click()

    (handoff,) = admin.get("/v1/admin/handoffs").json()["data"]
    path = f"/v1/admin/handoffs/{handoff['id']}/replies"
    admin.post(path, json={"text": "مرحبا"})
    expect(launcher).to_have_class("unread")
    launcher.click()
    expect(frame.locator(".human .reply")).to_have_text("مرحبا")
    expect(launcher).not_to_have_class("unread")

    page.goto("about:blank")
    admin.post(path, json={"text": "هل أنت هنا؟"})
    page.goto(f"{listed_origin}/widget.html")
    expect(launcher).to_have_class("unread")
