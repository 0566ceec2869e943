"""A handoff and the live settings, with the visitor's page and the dashboard side by side."""

from io import BytesIO

import pytest
from PIL import Image
from playwright.sync_api import Page, expect

from app.store.live_settings import LIVE_SETTING_NAMES
from tests.support.service import Service
from tests.web.accessibility import assert_accessible
from tests.web.browser_events import collect_page_errors
from tests.web.chat_page import ChatPage
from tests.web.dashboard_page import DashboardPage

MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def chat_settings() -> dict[str, object]:
    return {"public": True, "reward_encoder": "none", "fallback_reply": "No idea."}


@pytest.fixture
def dashboard(browser, chat_service: Service):
    with browser.new_context(base_url=chat_service.url, reduced_motion="reduce") as context:
        page = context.new_page()
        page_errors = collect_page_errors(page)
        dashboard = DashboardPage(page, chat_service)
        dashboard.sign_in()
        yield dashboard
    defaults = dict.fromkeys({*LIVE_SETTING_NAMES, "logo"} - {"fallback_reply"})
    chat_service.admin.patch("/v1/admin/settings", json=defaults).raise_for_status()
    assert not page_errors


def save_settings(dashboard: DashboardPage) -> None:
    dashboard.get_button("Save").click()
    expect(dashboard.page.locator("#toast")).to_have_text("Saved.")


def test_handoff_reply_reaches_visitor_and_becomes_answer(chat: ChatPage, dashboard):
    offer = chat.get_button("Talk to a person")
    chat.send_message("Where is my parcel?")
    chat.press_thumb("Bad reply")
    expect(offer).to_be_hidden()
    dashboard.open_view("Settings")
    dashboard.page.get_by_label("Offer visitors a person").check()
    save_settings(dashboard)
    dashboard.open_view("Handoffs")

    chat.page.reload()
    expect(offer).to_be_visible()
    chat.press_thumb("Bad reply", pressed=False)
    expect(offer).to_be_hidden()
    chat.send_message("Can I talk to a human?")
    offer.click()
    chat.page.get_by_label("Email or phone").fill(MARKUP)
    chat.get_button("Send request").click()
    expect(chat.page.get_by_text("Waiting for a person")).to_be_visible()

    expect(dashboard.cards).to_contain_text(MARKUP)
    reply_input = dashboard.page.get_by_label("Your reply")
    reply_input.fill("Ada, it ships today.")
    dashboard.get_button("Send").click()
    expect(chat.turns.last).to_have_text("A person replied Ada, it ships today.")
    expect(chat.turns.last.get_by_role("button")).to_have_count(0)

    reply_input.fill("A draft")
    chat.submit_message("Which carrier?")
    expect(chat.turns.last).to_contain_text("Your message was passed on.")
    expect(dashboard.cards).to_contain_text("Which carrier?")
    expect(reply_input).to_have_value("A draft")
    assert_accessible(chat.page)
    assert_accessible(dashboard.page)

    dashboard.get_button("Save as an answer").click()
    dashboard.page.get_by_role("textbox", name="Answer", exact=True).fill("It ships today.")
    dashboard.get_button("Publish fix").click()
    dashboard.get_button("Done").click()
    dashboard.get_button("Close").click()
    expect(chat.page.get_by_text("The request for a person is closed.")).to_be_visible()
    chat.get_button("New chat").click()
    chat.send_message("Where is my parcel?")
    expect(chat.replies).to_have_text("It ships today.")

    admin = dashboard.service.admin
    (handoff,) = admin.get("/v1/admin/handoffs?status=closed").json()["data"]
    dashboard.page.goto(f"/dashboard#conversations?conversation={handoff['conversation_id']}")
    expect(dashboard.get_button("Fix")).to_have_count(2)  # the bot's reply and the person's
    dashboard.get_button("Fix").last.click()
    answer_input = dashboard.page.get_by_role("textbox", name="Answer", exact=True)
    expect(answer_input).to_have_value("Ada, it ships today.")


def test_settings_change_greeting_logo_and_language(page: Page, dashboard):
    dashboard.open_view("Settings")
    form = dashboard.page
    expect(form.get_by_label("Fallback reply")).to_be_disabled()
    expect(dashboard.view).to_contain_text("Set by RAPPORT_FALLBACK_REPLY.")
    form.get_by_label("Name", exact=True).fill(MARKUP)
    form.get_by_label("Greeting").fill(f"Welcome! {MARKUP}")
    form.get_by_label("Suggested questions").fill("Do you sell hats?\n\nWhen do you open?")
    form.get_by_label("Color").fill("#ffee00")
    png = BytesIO()
    Image.new("RGB", (40, 40)).save(png, "PNG")
    logo = {"name": "logo.png", "mimeType": "image/png", "buffer": png.getvalue()}
    form.locator("[type=file]").set_input_files(logo)
    form.get_by_label("Interface language").select_option("ar")
    assert_accessible(form)
    form.get_by_text("Add a language").click()
    form.get_by_label("Language code").fill("ar")
    form.get_by_label("New chat").fill(f"جديد {MARKUP}")
    save_settings(dashboard)

    page.goto("/")
    expect(page).to_have_title(MARKUP)
    expect(page.get_by_role("heading", name=f"Welcome! {MARKUP}")).to_be_visible()
    expect(page.locator("#welcome img")).to_have_js_property("naturalWidth", 40)
    expect(page.locator("#new-chat")).to_have_text(f"جديد {MARKUP}")
    assert page.locator("#sidebar").bounding_box()["x"] > page.locator("#chat").bounding_box()["x"]
    assert_accessible(page)
    page.get_by_role("button", name="Do you sell hats?").click()
    expect(page.get_by_role("button", name="رد جيد")).to_be_visible()
    expect(page.locator(".message")).to_have_text("Do you sell hats?")
