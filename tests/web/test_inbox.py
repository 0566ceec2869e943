"""The dashboard's first run, knowledge, topics, fixes and conversations."""

import re

from playwright.sync_api import expect

from app.store.ratings import RatingValue
from app.worker.topics import TopicUpdater
from tests.web.accessibility import assert_accessible
from tests.web.browser_events import close_dialog
from tests.web.dashboard_page import XSS_PAYLOAD, DashboardPage, dashboard_fixture  # noqa: F401

SHEET = b"question,answer\nWhen do you open?,At nine.\nWhere can I park?,Behind the bakery.\n"
HELMET_QUESTIONS = [
    "Can I rent a helmet?",
    "Can I rent a helmet today?",
    "Can I rent a helmet, Ann?",
]

FITS_SCRIPT = "(e) => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight"
DROP_FILE_SCRIPT = """(zone, [name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], name));
  zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def add_sheet(dashboard: DashboardPage) -> None:
    files = {"file": ("faq.csv", SHEET)}
    dashboard.service.admin.post("/v1/admin/documents", files=files).raise_for_status()


def update_topics(dashboard: DashboardPage) -> None:
    services = dashboard.service.services
    TopicUpdater(services.database, services.knowledge, services.settings).update_topics()


def get_reply(dashboard: DashboardPage, question: str) -> tuple[str, str]:
    reply = dashboard.service.send_chat(question, temperature=0, learn=False)
    return reply["source"], reply["reply"]


def test_get_started_upload_test_and_copy(dashboard: DashboardPage) -> None:
    page = dashboard.page
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"/dashboard#admin={dashboard.service.services.admin_key}")
    dashboard.wait_until_loaded("Get started")
    page.get_by_label("Drop files here").set_input_files(
        [
            {"name": "faq.csv", "mimeType": "text/csv", "buffer": SHEET},
            {"name": "setup.exe", "mimeType": "application/octet-stream", "buffer": b"x"},
        ]
    )
    expect(page.get_by_label("Uploads").get_by_role("listitem")).to_contain_text(
        ["Added: 2 answers", "setup.exe was not added. Its suffix"]
    )
    page.get_by_label("Test question").fill("When do you open?")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Candidates")).to_contain_text(re.compile("Chosen.*At nine.*100%"))
    dashboard.get_button("Copy tag").click()
    expect(page.locator(".step-marker")).to_have_text(["Done"] * 3)
    assert f"{dashboard.service.url}/static/widget.js" in page.evaluate(
        "navigator.clipboard.readText()"
    )
    expect(dashboard.view).to_contain_text("No site may embed the chat yet.")
    assert_accessible(page)

    dashboard.service.send_chat("Do zebras enjoy jazz?", temperature=0)
    page.goto("about:blank")
    page.goto("/dashboard")
    dashboard.wait_until_loaded("Report")
    expect(page.locator(".outcome strong")).to_have_text(["0%", "100%", "0%"])


def test_knowledge_view_drop_edit_and_delete(dashboard: DashboardPage) -> None:
    page = dashboard.page
    page.set_viewport_size({"width": 360, "height": 700})
    add_sheet(dashboard)
    reply_id = dashboard.service.send_chat("When do you open?")["id"]
    dashboard.service.send_rating(reply_id=reply_id, score=-1)
    dashboard.sign_in()
    dashboard.open_view("Knowledge")
    name = "<img src=x onerror=window.ran=1>.txt"
    page.locator(".drop-zone").evaluate(DROP_FILE_SCRIPT, [name, f"Refunds. {XSS_PAYLOAD}"])
    rows = dashboard.view.locator(".list > li")
    expect(rows).to_contain_text([name, re.compile("faq.csv.*1 use in 30 days.*0 up.*1 down")])
    dashboard.assert_inert_and_fits()
    assert_accessible(page)

    page.get_by_role("link", name=name).click()
    expect(rows).to_contain_text([XSS_PAYLOAD])
    dashboard.assert_inert_and_fits()
    rows.get_by_role("button", name="Edit").click()
    page.get_by_role("dialog").get_by_label("Text").fill("Refunds take a week.")
    close_dialog(page, "Save")
    expect(rows).to_contain_text(["Refunds take a week."])

    dashboard.open_view("Knowledge")
    page.get_by_role("link", name="Approved answers").click()
    page.get_by_label("Search").fill("nine")
    expect(rows).to_have_count(1)
    dashboard.get_button("Edit: When do you open?").click()
    page.get_by_role("dialog").get_by_label("Answer").fill("At nine sharp.")
    close_dialog(page, "Save")
    assert get_reply(dashboard, "When do you open?") == ("answer", "At nine sharp.")
    dashboard.get_button("Delete: When do you open?").click()
    close_dialog(page, "Delete")
    expect(dashboard.view).to_contain_text("Nothing matches.")
    assert get_reply(dashboard, "When do you open?")[1] != "At nine sharp."


def test_topics_view_fix_and_undo(dashboard: DashboardPage) -> None:
    page, dialog = dashboard.page, dashboard.page.get_by_role("dialog")
    add_sheet(dashboard)
    for question in [*HELMET_QUESTIONS, XSS_PAYLOAD]:
        assert dashboard.service.send_chat(question, temperature=0)["source"] == "fallback"
    update_topics(dashboard)
    page.set_viewport_size({"width": 360, "height": 700})
    dashboard.sign_in()
    dashboard.open_view("Topics")
    expect(dashboard.cards).to_contain_text([re.compile("3to fix.*helmet"), XSS_PAYLOAD])
    dashboard.assert_inert_and_fits()
    assert_accessible(page)

    dashboard.cards.first.get_by_role("link").click()
    dashboard.get_button("Fix this topic").click()
    dashboard.get_button("Publish fix").click()
    expect(dialog.get_by_role("alert")).to_have_text("Write the answer.")
    dialog.get_by_role("textbox", name="Answer").fill("Helmets are free.")
    remove_button = dialog.locator(".question-row", has_text="Ann?").get_by_role("button")
    question_input = dialog.locator("textarea", has_text="Ann?")
    question_input.fill("Can I rent a helmet for the ride that I booked last week as Ann Lee?")
    assert question_input.evaluate(FITS_SCRIPT)
    remove_button.click()
    dashboard.get_button(f"Add: {HELMET_QUESTIONS[2]}").click()
    remove_button.click()
    expect(dialog.get_by_role("status")).to_have_text(re.compile("Would catch [23] logged"))
    assert get_reply(dashboard, HELMET_QUESTIONS[0])[0] == "fallback"
    assert_accessible(page)

    dashboard.get_button("Publish fix").click()
    expect(dialog).to_contain_text(re.compile("The fix is live.*It catches [23] logged"))
    assert get_reply(dashboard, HELMET_QUESTIONS[0]) == ("answer", "Helmets are free.")
    (fix,) = dashboard.service.admin.get("/v1/admin/fixes").json()["data"]
    assert sorted(fix["questions"]) == sorted(HELMET_QUESTIONS[:2])
    dashboard.get_button("Undo").click()
    expect(dialog.get_by_role("textbox", name="Answer")).to_have_value("Helmets are free.")
    assert get_reply(dashboard, HELMET_QUESTIONS[0])[0] == "fallback"

    dashboard.get_button("Publish fix").click()
    close_dialog(page, "Done")
    dashboard.open_view("Topics")
    page.get_by_role("link", name="Fixes").click()
    dashboard.get_button("Undo").click()
    close_dialog(page, "Undo fix")
    expect(dashboard.view).to_contain_text("No fixes yet")
    assert get_reply(dashboard, HELMET_QUESTIONS[0])[0] == "fallback"


def test_fix_dialog_from_conversation_and_rating(dashboard: DashboardPage) -> None:
    page, dialog = dashboard.page, dashboard.page.get_by_role("dialog")
    add_sheet(dashboard)
    dashboard.service.send_chat("Any spot for my car?", temperature=0)
    messages = [{"role": "user", "content": "When do you open?"}]
    dashboard.add_ratings(["ann"], RatingValue(-1), messages=messages)
    dashboard.sign_in()
    dashboard.open_view("Conversations")
    page.get_by_label("Search").fill("spot")
    expect(dashboard.cards).to_have_text([re.compile("Any spot for my car.*Declined")])
    assert_accessible(page)
    dashboard.cards.get_by_role("link").click()
    dashboard.get_button("confidence").click()
    expect(page.get_by_role("note")).to_contain_text("probability that a reply is correct")
    page.keyboard.press("Escape")
    dashboard.get_button("Fix").click()
    dialog.get_by_label("Use an existing one").check()
    dialog.get_by_label("Search the knowledge").fill("Where can I park?")
    expect(dialog.get_by_label("Answers and passages").get_by_role("radio")).to_have_count(1)
    dialog.get_by_label("Behind the bakery.").check()
    assert_accessible(page)
    dashboard.get_button("Publish fix").click()
    close_dialog(page, "Done")
    assert get_reply(dashboard, "Any spot for my car?") == ("answer", "Behind the bakery.")

    dashboard.open_view("Ratings")
    dashboard.get_button("Fix").click()
    dialog.get_by_label("Out of scope").check()
    dashboard.get_button("Publish fix").click()
    close_dialog(page, "Done")
    assert get_reply(dashboard, "When do you open?")[0] == "fallback"
