"""A reply's Markdown is rendered. HTML, from any source, is escaped."""

from playwright.sync_api import expect

from tests.web.accessibility import assert_accessible
from tests.web.chat_page import ChatPage, format_event_stream
from tests.web.scripted_bot import ScriptedBot

MARKUP = "<script>document.title = 1</script><img src=x onerror=alert(1)><b>bold</b>"
CODE = f'def tag():  # {"wide " * 30}\n    return "<b>" * 2'
MARKDOWN = f"""## Steps

3. **Boil** `a < b`
4. See [the guide](https://example.com/guide)

| tea | minutes |
| --- | ---: |
| green | 2 |

```python
{CODE}
```"""


def test_markdown_renders_blocks_and_copies_code(chat: ChatPage, scripted_bot: ScriptedBot) -> None:
    chat.page.set_viewport_size({"width": 360, "height": 640})
    chat.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    scripted_bot.set_reply(MARKDOWN)
    chat.send_message("hello")
    reply = chat.replies
    expect(reply.get_by_role("heading")).to_have_text("Steps")
    expect(reply.locator("ol[start='3'] strong")).to_have_text("Boil")
    expect(reply.locator("li code")).to_have_text("a < b")
    expect(reply.locator("td[align=right]")).to_have_text("2")
    expect(reply.locator(".hljs-keyword")).to_have_text(["def", "return"])
    link = reply.get_by_role("link", name="the guide")
    expect(link).to_have_attribute("href", "https://example.com/guide")
    expect(link).to_have_attribute("rel", "noopener noreferrer nofollow")
    assert chat.page.locator("#scroll-container").evaluate(
        "(box) => box.scrollWidth === box.clientWidth"
    )
    assert_accessible(chat.page)

    chat.get_button("Copy code").click()
    assert chat.page.evaluate("navigator.clipboard.readText()") == CODE
    # Simulate an insecure context.
    chat.page.evaluate(
        "window.original = navigator.clipboard; delete Navigator.prototype.clipboard"
    )
    chat.get_button("Copy reply").click()
    assert chat.page.evaluate("original.readText()") == MARKDOWN


def test_html_renders_as_text_in_every_field(chat: ChatPage, scripted_bot: ScriptedBot) -> None:
    scripted_bot.set_reply(f"{MARKUP}\n\nInline {MARKUP}\n\n```{MARKUP}\n{MARKUP}\n```")
    chat.send_message(MARKUP)
    chat.save_rating_text("Write a better reply", "The reply you wanted", MARKUP)
    chat.save_rating_text("Comment", "Your comment", MARKUP)
    chat.conversations.hover()
    chat.get_button(f"Delete: {MARKUP}").click()
    expect(chat.replies.locator("p, pre")).to_have_text([MARKUP, f"Inline {MARKUP}", MARKUP])
    for selector in (".message", ".turn .correction span", ".turn .comment span", ".open", "bdi"):
        expect(chat.page.locator(selector)).to_have_text(MARKUP)
    expect(chat.page.locator("body script, img[src=x], b")).to_have_count(0)


def test_markdown_link_definition_and_deep_nesting(chat: ChatPage) -> None:
    for text in ("[1]: note", ">" * 10_000):
        done = {"id": "reply", "version": 0, "reply": text, "finish_reason": "stop"}
        body = format_event_stream(("done", done))
        chat.page.route("**/v1/chat", lambda route, _, body=body: route.fulfill(body=body), times=1)
        chat.send_message("hello")
        expect(chat.replies.last).to_contain_text(text)


def test_markdown_blocks_images_and_unsafe_links(chat: ChatPage, scripted_bot: ScriptedBot) -> None:
    links = ["javascript:alert(1)", "JaVa&#83;cript:alert(1)", "data:text/html,hi", "/dashboard"]
    image = "![a chart](https://example.com/chart.png)"
    scripted_bot.set_reply(" ".join([*(f"[go]({link})" for link in links), image]))
    chat.send_message("hello")
    expect(chat.replies).to_have_text(["go go go go a chart"])
    expect(chat.replies.locator("img")).to_have_count(0)
    expect(chat.replies.locator("[href]")).to_have_text(["a chart"])
