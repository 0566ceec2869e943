"""The key prompt and the admin bar, on a server that requires an API key."""

import pytest
from playwright.sync_api import Route, expect

from app.store import rounds
from tests.support.service import Service
from tests.web.accessibility import assert_accessible
from tests.web.browser_events import close_dialog
from tests.web.chat_page import ChatPage

API_KEY = "the-api-key"


@pytest.fixture(scope="module")
def chat_settings() -> dict[str, object]:
    return {"api_key": API_KEY}


def enter_key(chat: ChatPage, key: str) -> None:
    chat.page.get_by_label("API key").fill(key)
    chat.page.keyboard.press("Enter")


def sign_in(chat: ChatPage, key: str) -> None:
    chat.page.goto("about:blank")
    chat.page.goto(f"/#admin={key}")


def test_api_key_prompt_repeats_until_valid(chat: ChatPage) -> None:
    enter_key(chat, "wrong")
    expect(chat.page.get_by_role("dialog")).to_contain_text("not accepted")
    enter_key(chat, API_KEY)
    chat.send_message("hello")
    chat.page.reload()
    expect(chat.turns).to_have_count(1)
    expect(chat.get_button("Train now")).to_be_hidden()


def test_api_key_prompt_cancel_restores_message(chat: ChatPage) -> None:
    chat.get_button("Cancel").click()
    expect(chat.notice).to_contain_text("needs an API key")
    chat.submit_message("hello")
    chat.get_button("Cancel").click()
    expect(chat.message_input).to_have_value("hello")


def test_sign_in_link_clears_url_and_shows_admin_bar(chat: ChatPage, chat_service: Service) -> None:
    sign_in(chat, chat_service.services.admin_key)
    expect(chat.page).to_have_url(f"{chat_service.url}/")
    chat.page.reload()
    bar = chat.page.get_by_role("region", name="Operator")
    expect(bar).to_contain_text("Live: v0")
    expect(bar).to_contain_text("Waiting for 20 more ratings.")
    expect(chat.get_button("Roll back")).to_be_disabled()
    expect(bar.get_by_role("link", name="Dashboard")).to_have_js_property(
        "href", f"{chat_service.url}/dashboard"
    )
    chat.send_message("hello")
    assert_accessible(chat.page)


def test_sign_in_link_invalid_key(chat: ChatPage) -> None:
    sign_in(chat, "wrong")
    expect(chat.page.locator("#notice")).to_contain_text("admin key was not accepted")
    expect(chat.page.locator("#operator")).to_be_hidden()


def test_admin_bar_train_queues_round_and_shows_outcome(
    chat: ChatPage, chat_service: Service
) -> None:
    sign_in(chat, chat_service.services.admin_key)
    chat.get_button("Train now").click()
    expect(chat.get_button("Train now")).to_be_disabled()
    (queued_round,) = chat_service.admin.get("/v1/admin/rounds").json()["data"]
    assert (queued_round["state"], queued_round["trigger"]) == ("queued", "request")

    with chat_service.services.database.write() as session:
        rounds.finish_round(
            rounds.get_round(session, queued_round["id"]), "skipped", "Nothing is rated."
        )
    expect(chat.page.locator("#round")).to_have_text("Round 1 skipped: Nothing is rated.")
    expect(chat.get_button("Train now")).to_be_enabled()


def test_admin_bar_rollback_shows_conflict(chat: ChatPage, chat_service: Service) -> None:
    def report_version_3(route: Route) -> None:
        route.fulfill(json=status | {"live_version": 3, "deployed_version": 3})

    status = chat_service.admin.get("/v1/admin/status").json()
    chat.page.route("**/v1/admin/status", report_version_3)
    sign_in(chat, chat_service.services.admin_key)
    chat.get_button("Roll back").click()
    close_dialog(chat.page, "Roll back")
    expect(chat.notice).to_contain_text("nothing was rolled back")
