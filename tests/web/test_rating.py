"""Thumbs, comments and corrections, in a real browser against a real server."""

from playwright.sync_api import expect

from tests.web.accessibility import assert_accessible
from tests.web.browser_events import close_dialog
from tests.web.chat_page import ChatPage
from tests.web.scripted_bot import DEFAULT_REPLY


def remove_rating(chat: ChatPage, thumb_name: str) -> None:
    """Delete a rating that has a comment or a correction, which needs confirmation."""
    chat.get_button(thumb_name).click()
    close_dialog(chat.page, "Remove")
    expect(chat.get_button(thumb_name)).to_have_attribute("aria-pressed", "false")


def test_thumb_create_update_and_delete(chat: ChatPage) -> None:
    chat.send_message("hello")
    chat.press_thumb("Good reply")
    assert chat.fetch_last_rating()["score"] == 1
    chat.press_thumb("Bad reply")
    assert chat.fetch_last_rating()["score"] == -1
    chat.press_thumb("Bad reply", pressed=False)
    assert chat.fetch_last_rating() is None


def test_rating_combines_correction_and_comment(chat: ChatPage) -> None:
    chat.send_message("hello")
    chat.save_rating_text("Write a better reply", "The reply you wanted", "Hello! How can I help?")
    chat.save_rating_text("Comment", "Your comment", "Gibberish")
    expected = {"score": -1, "correction": "Hello! How can I help?", "comment": "Gibberish"}
    assert chat.fetch_last_rating().items() >= expected.items()

    chat.page.reload()
    expect(chat.get_button("Bad reply")).to_have_attribute("aria-pressed", "true")
    expect(chat.page.get_by_text("Hello! How can I help?")).to_be_visible()
    chat.get_button("Comment").click()
    assert_accessible(chat.page)


def test_correction_failed_save_keeps_draft(chat: ChatPage) -> None:
    chat.send_message("hello")
    chat.get_button("Write a better reply").click()
    chat.page.get_by_label("The reply you wanted").fill("Hi there.")
    chat.page.context.set_offline(True)
    chat.get_button("Save").click()
    expect(chat.notice).to_contain_text("Can't reach the server")
    expect(chat.get_button("Bad reply")).to_have_attribute("aria-pressed", "false")

    chat.page.context.set_offline(False)
    chat.get_button("Save").click()
    expect(chat.get_button("Save")).to_be_hidden()
    assert chat.fetch_last_rating()["correction"] == "Hi there."


def test_rating_draft_survives_reload_escape_and_deletion(chat: ChatPage) -> None:
    correction = chat.page.get_by_label("The reply you wanted")
    chat.send_message("hello")
    chat.press_thumb("Good reply")
    chat.save_rating_text("Comment", "Your comment", "Short and kind")
    chat.get_button("Write a better reply").click()
    expect(correction).to_have_value(DEFAULT_REPLY)
    expect(chat.get_button("Regenerate")).to_be_hidden()
    correction.fill("Half a thought")
    chat.page.reload()
    expect(correction).to_have_value("Half a thought")
    correction.press("Escape")
    chat.get_button("Write a better reply").click()
    expect(correction).to_have_value("Half a thought")

    remove_rating(chat, "Good reply")
    chat.press_thumb("Good reply")
    chat.get_button("Comment").click()
    expect(chat.page.get_by_label("Your comment")).to_have_value("Short and kind")


def test_conversation_rating_independent_of_reply_ratings(chat: ChatPage) -> None:
    chat.send_message("hello")
    chat.press_thumb("Good conversation")
    chat.save_rating_text("Comment", "Your comment", "Helpful")
    assert (
        chat.fetch_conversations()[0]["rating"].items()
        >= {"score": 1, "comment": "Helpful"}.items()
    )
    assert chat.fetch_last_rating() is None
    remove_rating(chat, "Good conversation")
    assert chat.fetch_conversations()[0]["rating"] is None


def test_thumb_deletion_with_text_requires_confirmation(chat: ChatPage) -> None:
    chat.send_message("hello")
    chat.save_rating_text("Write a better reply", "The reply you wanted", "Hi.")
    chat.save_rating_text("Comment", "Your comment", "Too long")
    chat.get_button("Bad reply").click()
    expect(chat.page.get_by_role("dialog")).to_contain_text("comment and better reply")
    close_dialog(chat.page, "Keep")
    assert chat.fetch_last_rating().items() >= {"correction": "Hi.", "comment": "Too long"}.items()
    remove_rating(chat, "Bad reply")
    assert chat.fetch_last_rating() is None


def test_thumb_double_click_rates_once(chat: ChatPage) -> None:
    chat.send_message("hello")
    methods = []
    chat.page.on("request", lambda call: "/ratings" in call.url and methods.append(call.method))
    chat.get_button("Good reply").dblclick()
    chat.press_thumb("Bad reply")  # queued behind whatever the double click sent
    assert methods == ["POST", "POST"]


def test_correction_unchanged_stores_nothing(chat: ChatPage) -> None:
    chat.send_message("hello")
    chat.get_button("Write a better reply").click()
    chat.page.get_by_label("The reply you wanted").fill(f"{DEFAULT_REPLY}\n")
    chat.get_button("Save").click()
    expect(chat.turns).to_contain_text(["the same as the bot's reply"])
    assert chat.fetch_last_rating() is None


def test_correction_cancel_discards_draft(chat: ChatPage) -> None:
    correction = chat.page.get_by_label("The reply you wanted")
    chat.send_message("hello")
    chat.get_button("Write a better reply").click()
    correction.fill("Never mind")
    chat.get_button("Cancel").click()
    chat.page.reload()
    chat.get_button("Write a better reply").click()
    expect(correction).to_have_value(DEFAULT_REPLY)


def test_thumb_stale_tab_keeps_newer_correction(chat: ChatPage) -> None:
    chat.send_message("hello")
    second_tab = chat.open_second_tab()
    # The first click would create a rating, and the second would delete the one that it loaded.
    for correction in ("First text", "Second text"):
        second_tab.save_rating_text("Write a better reply", "The reply you wanted", correction)
        chat.get_button("Bad reply").click()
        if correction == "Second text":
            close_dialog(chat.page, "Remove")
        expect(chat.turns).to_contain_text([correction])
        expect(chat.notice).to_contain_text("changed in another tab")
        assert chat.fetch_last_rating()["correction"] == correction

    chat.press_thumb("Good reply")
    assert chat.fetch_last_rating().items() >= {"score": 1, "correction": "Second text"}.items()


def test_comment_stale_tab_shows_newer_comment_and_keeps_draft(chat: ChatPage) -> None:
    chat.send_message("hello")
    chat.press_thumb("Good conversation")
    chat.open_second_tab().save_rating_text("Comment", "Your comment", "From the second tab")
    chat.get_button("Comment").click()
    chat.page.get_by_label("Your comment").fill("From the first tab")
    chat.get_button("Save").click()
    expect(chat.page.get_by_text("From the second tab")).to_be_visible()
    expect(chat.page.get_by_label("Your comment")).to_have_value("From the first tab")
    assert chat.fetch_conversations()[0]["rating"]["comment"] == "From the second tab"
