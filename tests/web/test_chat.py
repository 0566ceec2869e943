"""Chatting, in a real browser against a real server."""

from playwright.sync_api import Route, expect
from sqlalchemy import update

from app.store.tables import Reply
from tests.support.service import Service
from tests.web.accessibility import assert_accessible
from tests.web.chat_page import ChatPage
from tests.web.scripted_bot import DEFAULT_REPLY, ScriptedBot


def test_reload_restores_conversation_and_draft(chat: ChatPage, scripted_bot: ScriptedBot) -> None:
    expect(chat.page.get_by_text("your ratings train this bot")).to_be_visible()
    assert_accessible(chat.page)
    chat.send_message("hello")
    scripted_bot.set_reply("It is wet.")
    chat.send_message("Tell me about the sea.")
    chat.message_input.fill("not sent yet")
    chat.page.reload()
    expect(chat.replies).to_have_text([DEFAULT_REPLY, "It is wet."])
    expect(chat.page.locator(".version")).to_have_text(["v0", "v0"])
    expect(chat.message_input).to_have_value("not sent yet")


def test_reply_sources_render_as_text(
    chat: ChatPage, scripted_bot: ScriptedBot, chat_service: Service
) -> None:
    chat.send_message("hello")
    expect(chat.page.locator(".sources")).to_have_count(0)
    (turn,) = chat.fetch_conversations()[0]["turns"]
    with chat_service.services.database.write() as session:
        statement = update(Reply).values(passages=["<b>Refunds</b>", "Hours"])
        session.execute(statement.where(Reply.id == turn["id"]))
    chat.page.reload()
    expect(chat.page.locator(".sources")).to_have_text(["Sources: <b>Refunds</b> · Hours"])


def test_citation_opens_to_source_text(chat: ChatPage, chat_service: Service) -> None:
    chat.send_message("hello")
    (turn,) = chat.fetch_conversations()[0]["turns"]
    manual = {"document": "<i>a</i>.pdf", "title": "Refunds", "page": 3, "url": "javascript:1"}
    website = {"document": None, "title": "Hours", "page": None, "url": "https://shop.test/hours"}
    citations = [manual | {"text": "<b>Ten</b> days."}, website | {"text": "Nine to five."}]
    with chat_service.services.database.write() as session:
        session.execute(update(Reply).values(citations=citations).where(Reply.id == turn["id"]))
    chat.page.reload()
    summaries = chat.page.locator(".citation summary")
    expect(summaries).to_have_text(["Source: <i>a</i>.pdf · Refunds · page 3", "Source: Hours"])
    source_text = chat.page.get_by_text("<b>Ten</b> days.")
    expect(source_text).to_be_hidden()
    for summary in summaries.all():
        summary.click()
    expect(source_text).to_be_visible()
    link = chat.page.get_by_role("link", name="Open the source")
    expect(link).to_have_attribute("href", website["url"])
    assert_accessible(chat.page)


def test_stop_after_text_stores_partial_reply(chat: ChatPage, scripted_bot: ScriptedBot) -> None:
    scripted_bot.set_endless_reply("Half a")
    chat.submit_message("hello")
    expect(chat.replies).to_contain_text(["Half a"])
    chat.get_button("Stop").click()
    expect(chat.turns).to_contain_text(["Stopped"])
    expect(chat.conversations).to_have_text(["hello"])
    chat.press_thumb("Bad reply")
    (turn,) = chat.fetch_conversations()[0]["turns"]
    assert (turn["finish_reason"], turn["rating"]["score"]) == ("cancelled", -1)


def test_regenerate_replaces_last_reply(chat: ChatPage, scripted_bot: ScriptedBot) -> None:
    chat.send_message("hello")
    scripted_bot.set_reply("Good day.")
    chat.get_button("Regenerate").click()
    chat.press_thumb("Good reply")
    expect(chat.replies).to_have_text(["Good day."])
    (turn,) = chat.fetch_conversations()[0]["turns"]
    assert (turn["reply"], turn["rating"]["score"]) == ("Good day.", 1)


def test_keyboard_sends_stops_and_rates(chat: ChatPage, scripted_bot: ScriptedBot) -> None:
    keyboard = chat.page.keyboard

    def focus_button(name: str, key: str) -> None:
        for _ in range(20):
            keyboard.press(key)
            if chat.get_button(name).evaluate("(button) => button === document.activeElement"):
                return
        raise AssertionError(f"{key} never reaches {name}")

    scripted_bot.set_endless_reply("Well")
    expect(chat.message_input).to_be_focused()
    for key in ("a", "Shift+Enter", "b", "Enter"):
        keyboard.press(key)
    expect(chat.replies).to_contain_text(["Well"])
    keyboard.press("Escape")
    expect(chat.turns).to_contain_text(["Stopped"])

    focus_button("Good reply", "Shift+Tab")
    keyboard.press("Space")
    expect(chat.get_button("Comment")).to_be_visible()
    focus_button("Comment", "Tab")
    keyboard.press("Enter")
    keyboard.type("Fine")
    keyboard.press("Control+Enter")
    expect(chat.get_button("Comment")).to_be_focused()
    (turn,) = chat.fetch_conversations()[0]["turns"]
    assert (turn["message"], turn["rating"]["comment"]) == ("a\nb", "Fine")


def test_sidebar_opens_and_deletes_on_narrow_screen(chat: ChatPage) -> None:
    chat.page.set_viewport_size({"width": 360, "height": 640})
    chat.send_message("first")
    chat.get_button("New chat").click()
    chat.send_message("second")
    chat.get_button("Conversations").click()
    expect(chat.conversations).to_have_text(["second", "first"])
    chat.get_button("first").click()
    expect(chat.turns).to_contain_text(["first"])

    chat.get_button("Conversations").click()
    chat.get_button("Delete: second").press("Enter")
    assert_accessible(chat.page)
    chat.get_button("Keep").click()
    chat.get_button("Delete: first").press("Enter")
    chat.get_button("Delete").click()
    expect(chat.conversations).to_have_text(["second"])
    expect(chat.replies).to_have_count(0)
    assert [conversation["title"] for conversation in chat.fetch_conversations()] == ["second"]


def test_sidebar_pagination_keeps_loaded_pages(chat: ChatPage, scripted_bot: ScriptedBot) -> None:
    scripted_bot.set_reply("")
    titles = [f"number {number}" for number in range(51)]
    for title in titles:
        chat.page.request.post("/v1/chat", data={"message": title})
    chat.page.reload()
    expect(chat.conversations).to_have_count(50)
    chat.get_button("Show older").click()
    expect(chat.get_button("number 0")).to_be_focused()
    chat.send_message("newest")
    expect(chat.conversations).to_have_text(["newest", *reversed(titles)])
    expect(chat.get_button("Show older")).to_be_hidden()


def test_chat_page_under_path_prefix(chat: ChatPage, chat_service: Service) -> None:
    unprefixed_urls = []

    def strip_prefix(route: Route) -> None:
        if "/bot/" not in route.request.url:
            unprefixed_urls.append(route.request.url)
        route.fulfill(response=route.fetch(url=route.request.url.replace("/bot/", "/")))

    chat = ChatPage(chat.page.context.new_page())  # the first tab may still be fetching its icon
    chat.page.route(f"{chat_service.url}/**", strip_prefix)
    chat.page.goto("/bot/")
    chat.send_message("hello")
    chat.press_thumb("Good reply")
    chat.page.unroute_all(behavior="wait")
    assert unprefixed_urls == []
