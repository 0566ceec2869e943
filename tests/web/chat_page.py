"""The page object of the chat page."""

import json
from typing import Any

from playwright.sync_api import FrameLocator, Locator, Page, expect


class ChatPage:
    def __init__(self, page: Page, frame: FrameLocator | None = None) -> None:
        self.page = page
        self.root = root = frame or page
        self.message_input = root.get_by_role("textbox", name="Message")
        self.notice = root.get_by_role("alert")
        self.turns = root.get_by_role("article")
        self.replies = root.locator(".reply")
        self.conversations = root.get_by_role("navigation").get_by_role("listitem")

    def get_button(self, name: str) -> Locator:
        return self.root.get_by_role("button", name=name, exact=True)

    def submit_message(self, message: str) -> None:
        self.message_input.fill(message)
        self.message_input.press("Enter")

    def send_message(self, message: str) -> None:
        """Send a message, and wait for the complete reply."""
        turn_count = self.turns.count()
        self.submit_message(message)
        expect(self.get_button("Good reply")).to_have_count(turn_count + 1)

    def press_thumb(self, name: str, *, pressed: bool = True) -> None:
        self.get_button(name).click()
        expect(self.get_button(name)).to_have_attribute("aria-pressed", json.dumps(pressed))

    def save_rating_text(self, button_name: str, label: str, text: str) -> None:
        self.get_button(button_name).click()
        self.root.get_by_label(label).fill(text)
        self.get_button("Save").click()
        expect(self.get_button("Save")).to_be_hidden()

    def open_second_tab(self) -> ChatPage:
        """Open the newest conversation in another tab of the same browser."""
        second_tab = ChatPage(self.page.context.new_page())
        second_tab.page.goto("/")
        second_tab.conversations.first.get_by_role("button").first.click()
        expect(second_tab.turns).to_have_count(self.turns.count())
        return second_tab

    def fetch_conversations(self) -> list[dict[str, Any]]:
        """Return this browser's conversations from the API, newest first."""
        get = self.page.request.get
        summaries = get("/v1/conversations").json()["data"]
        return [get(f"/v1/conversations/{summary['id']}").json() for summary in summaries]

    def fetch_last_rating(self) -> dict[str, Any] | None:
        """Return the stored rating of the latest reply."""
        return self.fetch_conversations()[0]["turns"][-1]["rating"]


def format_event_stream(*events: tuple[str, dict[str, Any]]) -> str:
    return "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in events)
