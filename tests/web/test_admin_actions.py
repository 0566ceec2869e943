"""The operator's actions apply to what the operator saw, exactly once."""

import pytest
from playwright.sync_api import expect

from app.store.ratings import RatingValue
from tests.web.browser_events import (
    click_again,
    close_dialog,
    hold_requests,
    pause_timers,
    wait_for_request,
)
from tests.web.chat_page import ChatPage
from tests.web.dashboard_page import DashboardPage, dashboard_fixture  # noqa: F401

pytestmark = pytest.mark.slow


def add_correction(dashboard: DashboardPage, user: str) -> None:
    dashboard.add_ratings([user], RatingValue(-1, None, f"Correction by {user}"))


def list_authors(dashboard: DashboardPage, review: str) -> list[str]:
    response = dashboard.service.admin.get("/v1/admin/corrections", params={"review": review})
    return [correction["user"] for correction in response.json()["data"]]


def promote_two_versions(dashboard: DashboardPage) -> None:
    service = dashboard.service
    parent, _ = service.add_version(1)
    child, _ = service.add_version(2, parent=parent)
    service.promote_version(child)


def test_approve_repeated_click_approves_one_correction(dashboard: DashboardPage) -> None:
    page = dashboard.page
    for user in ("ann", "bob", "cat"):
        add_correction(dashboard, user)
    dashboard.sign_in()
    dashboard.open_view("Corrections")
    pause_timers(page)
    approval_urls = []
    page.on("request", lambda call: "approve" in call.url and approval_urls.append(call.url))
    page.clock.fast_forward(1000)
    dashboard.get_button("Approve").first.click()
    expect(dashboard.cards).to_have_count(2)
    click_again(page, click_count=1)
    page.clock.fast_forward(1000)
    click_again(page, click_count=2)
    dashboard.get_button("Approve").first.focus()
    page.keyboard.down("Enter")
    expect(dashboard.cards).to_have_count(1)
    dashboard.get_button("Approve").focus()
    page.keyboard.down("Enter")  # auto-repeat, since the key is still down
    dashboard.open_view("Raters")
    assert len(approval_urls) == 2
    assert list_authors(dashboard, "pending") == ["ann"]


def test_corrections_view_follows_server_without_moving_rows(dashboard: DashboardPage) -> None:
    service = dashboard.service
    rating_fields = {"reply_id": service.send_chat(user="ann")["id"], "user": "ann", "score": -1}
    service.send_rating(**rating_fields, correction="First text")
    dashboard.sign_in()
    dashboard.open_view("Corrections")
    add_correction(dashboard, "bob")
    expect(dashboard.cards).to_contain_text(["First text", "Correction by bob"])
    # An edit leaves the pending count unchanged.
    service.send_rating(**rating_fields, correction="Second text")
    expect(dashboard.cards).to_contain_text(["Correction by bob", "Second text"])

    pause_timers(dashboard.page)
    routes = hold_requests(dashboard.page, "**/approve")
    dashboard.get_button("Approve").last.press("Enter")
    route = wait_for_request(dashboard.page, routes)
    service.send_rating(**rating_fields, correction="Third text")
    route.continue_()
    toast = dashboard.page.locator("#toast")
    expect(toast).to_have_text("That item has been changed or deleted in the meantime.")
    expect(dashboard.view).to_contain_text("Third text")
    assert list_authors(dashboard, "approved") == []
    dashboard.page.clock.fast_forward(12_000)
    expect(toast).to_be_empty()


def test_approve_untrainable_correction_promises_no_training(dashboard: DashboardPage) -> None:
    service = dashboard.service
    reply_id = service.send_chat(user="ann", learn=False)["id"]
    service.send_rating(reply_id=reply_id, user="ann", score=-1, correction="Better")
    dashboard.sign_in()
    dashboard.open_view("Corrections")
    expect(dashboard.cards).to_contain_text(["kept out of learning"])
    dashboard.get_button("Approve").click()
    expect(dashboard.page.locator("#toast")).to_contain_text("it won't be used")


def test_approve_follow_up_requires_question(dashboard: DashboardPage) -> None:
    page, service = dashboard.page, dashboard.service
    conversation_id = service.send_chat("Do you sell tea?", user="ann")["conversation_id"]
    reply_id = service.send_chat("How much?", user="ann", conversation_id=conversation_id)["id"]
    service.send_rating(reply_id=reply_id, user="ann", score=-1, correction="Three euros.")
    dashboard.sign_in()
    dashboard.open_view("Corrections")
    expect(dashboard.cards).to_contain_text(["needs a question that stands alone"])
    question_input = page.get_by_label("Question that it answers").first
    dashboard.get_button("Approve").click()
    expect(question_input).to_be_focused()
    assert list_authors(dashboard, "approved") == []

    question_input.fill("How much is tea?")
    add_correction(dashboard, "bob")
    expect(dashboard.cards).to_have_count(2)
    expect(question_input).to_have_value("How much is tea?")
    dashboard.get_button("Approve").first.press("Enter")
    expect(page.locator("#toast")).to_contain_text("gives this answer")
    search_index = service.services.knowledge.refresh().search_index
    assert search_index.find_exact_answer("How much is tea?").text == "Three euros."


def test_admin_bar_rollback_double_click_rolls_back_once(dashboard: DashboardPage) -> None:
    page = dashboard.page
    promote_two_versions(dashboard)
    page.goto(f"/#admin={dashboard.service.services.admin_key}")
    dashboard.get_button("Roll back").dblclick()
    expect(page.get_by_role("dialog")).to_contain_text("Roll back v2?")
    assert dashboard.service.get_status()["live_version"] == 2
    page.get_by_role("dialog").get_by_role("button", name="Roll back").dblclick()
    expect(page.locator("#live-version")).to_have_text("Live: v1")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert dashboard.service.get_status()["live_version"] == 1


@pytest.mark.parametrize("path", ["/", "/dashboard"])
def test_rollback_stale_version_changes_nothing(dashboard: DashboardPage, path: str) -> None:
    page, service = dashboard.page, dashboard.service
    promote_two_versions(dashboard)
    page.goto(f"{path}#admin={service.services.admin_key}")
    if path == "/dashboard":
        dashboard.open_view("Training")
    dashboard.get_button("Roll back").click()
    expect(page.get_by_role("dialog")).to_contain_text("Roll back v2?")
    service.promote_version(1)
    expect(page.get_by_text("Live: v1")).to_be_visible()
    close_dialog(page, "Roll back")
    expect(page.get_by_text("nothing was rolled back")).to_be_visible()
    assert service.get_status()["live_version"] == 1


def test_dashboard_errors_clear_when_server_is_reachable(dashboard: DashboardPage) -> None:
    page = dashboard.page
    dashboard.sign_in()
    dashboard.open_view("Training")
    expect(dashboard.get_button("Pause learning")).to_be_enabled()
    page.context.set_offline(True)
    dashboard.get_button("Pause learning").click()
    expect(page.locator("#toast")).to_contain_text("Can't reach the server")
    page.context.set_offline(False)
    expect(page.get_by_text("Can't reach the server")).to_have_count(0)

    pause_timers(page)
    routes = hold_requests(page, "**/v1/admin/pause")
    dashboard.get_button("Pause learning").press("Enter")
    wait_for_request(page, routes)
    page.clock.fast_forward(4000)
    expect(page.get_by_text("The server is slow to respond")).to_be_visible()


def test_sign_in_shows_local_users_earlier_conversations(dashboard: DashboardPage) -> None:
    dashboard.service.send_chat("Sent before this browser existed")
    chat = ChatPage(dashboard.page)
    chat.page.goto("/")
    expect(chat.page.locator("#conversations")).to_have_attribute(
        "data-empty-text", "No conversations yet"
    )
    expect(chat.conversations).to_have_count(0)
    chat.page.evaluate(
        "(key) => location.hash = `admin=${key}`", dashboard.service.services.admin_key
    )
    chat.get_button("Sent before this browser existed").click()
    expect(chat.turns).to_have_count(1)
