"""After Stop or Regenerate, the page shows what the server has stored."""

import pytest
from playwright.sync_api import expect

from tests.support.waiting import wait_until
from tests.web.browser_events import click_again, hold_requests, pause_timers, wait_for_request
from tests.web.chat_page import ChatPage
from tests.web.scripted_bot import DEFAULT_REPLY, ScriptedBot

pytestmark = pytest.mark.slow


def fetch_replies(chat: ChatPage) -> list[str]:
    conversations = chat.fetch_conversations()
    return [turn["reply"] for conversation in conversations for turn in conversation["turns"]]


def stop_and_wait_for_sync(chat: ChatPage, scripted_bot: ScriptedBot) -> None:
    with chat.page.expect_response("**/v1/conversations/*"):
        with chat.page.expect_request("**/v1/conversations/*"):
            chat.get_button("Stop").click()
        # Text that is generated before the server notices the disconnect would be stored.
        wait_until(scripted_bot.is_cancelled, "the disconnect")
        scripted_bot.resume_generation()


@pytest.mark.parametrize("earlier_replies", [[], [DEFAULT_REPLY]], ids=["first", "second"])
def test_stop_before_text_stores_nothing(
    chat: ChatPage, scripted_bot: ScriptedBot, earlier_replies: list[str]
) -> None:
    for _ in earlier_replies:
        chat.send_message("hello")
    scripted_bot.pause_generation()
    chat.submit_message("unsent")
    stop_and_wait_for_sync(chat, scripted_bot)
    assert fetch_replies(chat) == earlier_replies
    expect(chat.replies).to_have_text(earlier_replies)
    expect(chat.message_input).to_have_value("unsent")


def test_stop_after_server_stored_reply_shows_it(chat: ChatPage) -> None:
    routes = hold_requests(chat.page, "**/v1/chat")
    chat.submit_message("hello")
    route = wait_for_request(chat.page, routes)
    buffered_response = route.fetch()
    chat.get_button("Stop").click()
    expect(chat.message_input).to_have_value("hello")
    route.fulfill(response=buffered_response)
    expect(chat.replies).to_have_text([DEFAULT_REPLY])
    expect(chat.message_input).to_be_empty()
    expect(chat.conversations).to_have_text(["hello"])
    chat.send_message("again")
    assert len(chat.fetch_conversations()) == 1


def test_stop_after_text_shows_stored_text(chat: ChatPage, scripted_bot: ScriptedBot) -> None:
    scripted_bot.set_endless_reply("Half a")
    chat.submit_message("hello")
    expect(chat.replies).to_contain_text(["Half a"])
    routes = hold_requests(chat.page, "**/v1/conversations/*")
    chat.get_button("Stop").click()
    route = wait_for_request(chat.page, routes)
    # The server may store tokens that the page never received.
    conversation = route.fetch().json()
    conversation["turns"][0]["reply"] += " unseen"
    route.fulfill(json=conversation)
    expect(chat.replies).to_have_text([conversation["turns"][0]["reply"]])


@pytest.mark.parametrize("has_text", [False, True], ids=["before_text", "after_text"])
def test_stop_regeneration_keeps_complete_reply(
    chat: ChatPage, scripted_bot: ScriptedBot, has_text: bool
) -> None:
    chat.send_message("hello")
    chat.press_thumb("Good reply")
    scripted_bot.set_endless_reply("Half a")
    if not has_text:
        scripted_bot.pause_generation()
    chat.get_button("Regenerate").click()
    if has_text:
        expect(chat.replies).to_contain_text(["Half a"])
    stop_and_wait_for_sync(chat, scripted_bot)
    assert fetch_replies(chat) == [DEFAULT_REPLY]
    expect(chat.replies).to_have_text([DEFAULT_REPLY])
    expect(chat.get_button("Good reply")).to_have_attribute("aria-pressed", "true")


@pytest.mark.parametrize("click_count", [2, 1], ids=["double_click", "double_tap"])
def test_send_repeated_click_does_not_stop(
    chat: ChatPage, scripted_bot: ScriptedBot, click_count: int
) -> None:
    scripted_bot.pause_generation()
    chat.message_input.fill("hello")
    if click_count == 1:
        pause_timers(chat.page)
    chat.get_button("Send").click()
    if click_count == 2:
        chat.get_button("Stop").hover()  # waits until Stop accepts the pointer
    click_again(chat.page, click_count)
    assert chat.get_button("Stop").is_visible()
    scripted_bot.resume_generation()
    expect(chat.replies).to_have_text([DEFAULT_REPLY])
    expect(chat.message_input).to_be_empty()


def test_send_stale_tab_shows_current_turns_and_keeps_draft(
    chat: ChatPage, scripted_bot: ScriptedBot
) -> None:
    chat.send_message("hello")
    scripted_bot.set_reply("Newer.")
    chat.open_second_tab().send_message("again")
    scripted_bot.set_reply("Third.")
    chat.submit_message("from the stale tab")
    expect(chat.notice).to_contain_text("changed in another tab")
    expect(chat.replies).to_have_text([DEFAULT_REPLY, "Newer."])
    expect(chat.message_input).to_have_value("from the stale tab")
    assert fetch_replies(chat) == [DEFAULT_REPLY, "Newer."]
    chat.message_input.press("Enter")
    expect(chat.replies).to_have_text([DEFAULT_REPLY, "Newer.", "Third."])


def test_regenerate_stale_tab_keeps_newer_reply(chat: ChatPage, scripted_bot: ScriptedBot) -> None:
    chat.send_message("hello")
    scripted_bot.set_reply("Newer.")
    chat.open_second_tab().send_message("again")
    scripted_bot.set_reply("Regenerated.")
    chat.get_button("Regenerate").click()
    expect(chat.notice).to_contain_text("changed in another tab")
    expect(chat.replies).to_have_text([DEFAULT_REPLY, "Newer."])
    assert fetch_replies(chat) == [DEFAULT_REPLY, "Newer."]
