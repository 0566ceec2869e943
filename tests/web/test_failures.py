"""A slow, busy or unreachable server loses none of the user's input."""

import pytest
from playwright.sync_api import Route, expect

from tests.support.service import Service
from tests.web.accessibility import assert_accessible
from tests.web.browser_events import hold_requests, pause_timers, wait_for_request
from tests.web.chat_page import ChatPage, format_event_stream
from tests.web.scripted_bot import DEFAULT_REPLY, ScriptedBot

START_EVENT = {"id": "reply", "conversation_id": "conversation", "version": 7}
PARTIAL_STREAM = format_event_stream(("start", START_EVENT), ("delta", {"delta": "Half a"}))
FAILURES = {
    "error 502": {"status": 502, "body": "<h1>Bad gateway</h1>"},
    "connection broke": {"body": PARTIAL_STREAM},
    "error 500": {
        "body": PARTIAL_STREAM + format_event_stream(("error", {"error": {"message": "Oh no"}}))
    },
}


@pytest.fixture(scope="module")
def chat_settings() -> dict[str, object]:
    return {"public": True, "slots": 1, "queue_size": 0}


def expect_message_restored(chat: ChatPage, expected_notice: str) -> None:
    expect(chat.notice).to_contain_text(expected_notice)
    expect(chat.message_input).to_have_value("hello")
    expect(chat.turns).to_have_count(0)


def retry_and_expect_reply(chat: ChatPage) -> None:
    chat.get_button("Try again").click()
    expect(chat.replies).to_have_text([DEFAULT_REPLY])
    expect(chat.notice).to_be_empty()
    expect(chat.message_input).to_be_empty()


def test_send_retry_after_429(
    chat: ChatPage, chat_service: Service, scripted_bot: ScriptedBot
) -> None:
    scripted_bot.pause_generation()
    body = {"message": "I was first", "stream": True}
    with chat_service.admin.stream("POST", "/v1/chat", json=body) as competing_response:
        chat.submit_message("hello")
        expect_message_restored(chat, "busy")
        assert_accessible(chat.page)
        scripted_bot.resume_generation()
        competing_response.read()
    retry_and_expect_reply(chat)


def test_connection_banner_while_offline(chat: ChatPage) -> None:
    chat.page.context.set_offline(True)
    expect(chat.page.get_by_role("status")).to_contain_text("You are offline")
    chat.submit_message("hello")
    expect_message_restored(chat, "Can't reach the server")
    assert_accessible(chat.page)
    chat.page.context.set_offline(False)
    expect(chat.page.get_by_text("You are offline")).to_be_hidden()
    retry_and_expect_reply(chat)


def test_send_failure_restores_message(chat: ChatPage) -> None:
    for expected_notice, response in FAILURES.items():
        chat.page.route(
            "**/v1/chat", lambda route, _, response=response: route.fulfill(**response), times=1
        )
        chat.submit_message("hello")
        expect_message_restored(chat, expected_notice)
    retry_and_expect_reply(chat)


def test_load_conversation_shows_progress_and_retry(chat: ChatPage) -> None:
    chat.send_message("hello")
    expect(chat.conversations).to_have_count(1)
    held_routes = []
    chat.page.route("**/v1/conversations/*", lambda route: held_routes.append(route), times=1)
    chat.page.reload()
    expect(chat.page.get_by_role("progressbar")).to_be_visible()
    expect(chat.get_button("Send")).to_be_disabled()
    held_routes[0].abort()
    retry_and_expect_reply(chat)


def test_reload_before_start_event_restores_message(chat: ChatPage) -> None:
    chat.page.route("**/v1/chat", lambda route: None)
    chat.submit_message("hello")
    expect(chat.get_button("Stop")).to_be_visible()
    chat.page.reload()
    expect(chat.message_input).to_have_value("hello")


def test_reload_during_stream_shows_partial_reply(
    chat: ChatPage, scripted_bot: ScriptedBot
) -> None:
    scripted_bot.set_endless_reply("Half a")
    chat.submit_message("hello")
    expect(chat.replies).to_contain_text(["Half a"])
    chat.page.reload()
    expect(chat.turns).to_contain_text(["Stopped"])
    expect(chat.replies).to_contain_text(["Half a"])
    expect(chat.message_input).to_be_empty()


def test_send_deleted_conversation_starts_new_chat(chat: ChatPage) -> None:
    chat.send_message("first")
    (conversation,) = chat.fetch_conversations()
    chat.page.request.delete(f"/v1/conversations/{conversation['id']}")
    chat.submit_message("hello")
    expect_message_restored(chat, "This conversation no longer exists.")
    expect(chat.conversations).to_have_count(0)
    chat.send_message("hello")


def test_notice_never_shows_api_message(chat: ChatPage) -> None:
    def refuse_request(route: Route) -> None:
        detail = {"message": "raw_field: API text", "param": "raw_field", "code": "unknown"}
        route.fulfill(status=status, json={"error": detail})

    chat.page.route("**/v1/chat", refuse_request)
    for status in (400, 403, 404, 409, 413, 422, 429, 500, 503):
        chat.submit_message("hello")
        expect(chat.message_input).to_have_value("hello")
        notice = chat.notice.text_content()
        assert notice and "raw_field" not in notice, status


def test_notice_clears_when_server_is_reachable(chat: ChatPage) -> None:
    chat.send_message("hello")
    chat.page.clock.install()
    chat.page.context.set_offline(True)
    chat.get_button("Good reply").click()
    expect(chat.notice).to_contain_text("Can't reach the server")
    chat.page.context.set_offline(False)
    chat.page.clock.fast_forward(3000)
    expect(chat.notice).to_be_empty()


def test_notice_expires_and_keeps_retry(chat: ChatPage) -> None:
    chat.page.clock.install()
    chat.page.route("**/v1/chat", lambda route: route.fulfill(status=429), times=1)
    chat.submit_message("hello")
    expect_message_restored(chat, "busy")
    chat.page.clock.fast_forward(12_000)
    expect(chat.notice).to_contain_text("You can try again now")
    retry_and_expect_reply(chat)


def test_connection_banner_while_server_is_frozen(chat: ChatPage) -> None:
    banner = chat.page.get_by_text("The server is slow to respond")
    pause_timers(chat.page)
    routes = hold_requests(chat.page, "**/v1/chat")
    chat.submit_message("hello")
    route = wait_for_request(chat.page, routes)
    chat.page.clock.fast_forward(4000)
    expect(banner).to_be_visible()
    route.continue_()
    expect(chat.replies).to_have_text([DEFAULT_REPLY])
    expect(banner).to_be_hidden()
