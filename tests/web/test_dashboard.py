import re
from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import Page, expect

from app.store import rounds, search
from app.store.ratings import RatingValue
from app.worker.screening import Screener
from tests.web.accessibility import assert_accessible
from tests.web.browser_events import close_dialog, hold_requests, wait_for_request
from tests.web.dashboard_page import (
    XSS_PAYLOAD,
    DashboardPage,
    assert_inert,
    dashboard_fixture,  # noqa: F401
)

VIEWS = ["Report", "Training", "Compare", "Ratings", "Corrections", "Raters", "Conversations"]


def make_user_names(count: int, prefix: str = "user") -> list[str]:
    return [f"{prefix}-{number}" for number in range(count)]


def add_improved_version(dashboard: DashboardPage) -> None:
    dashboard.service.promote_version(dashboard.service.add_version(1)[0])
    for version, up_count in ((0, 6), (1, 24)):
        fields = {"version": version, "created_at": datetime(2020, 3, 1 + version, 20, tzinfo=UTC)}
        dashboard.add_ratings(make_user_names(up_count), RatingValue(1), **fields)
        dashboard.add_ratings(make_user_names(30 - up_count, "critic"), RatingValue(-1), **fields)


def save_report(dashboard: DashboardPage, output_directory: Path) -> Page:
    """Download the report, and return it opened with the network blocked."""
    expect(dashboard.view.locator("canvas")).to_have_count(7)
    with dashboard.page.expect_download() as download:
        dashboard.get_button("Save report").click()
    download.value.save_as(path := output_directory / download.value.suggested_filename)
    saved_page = dashboard.page.context.new_page()
    saved_page.route("http*://**", lambda route: route.abort())
    saved_page.goto(path.as_uri())
    return saved_page


def test_sign_in_empty_states_error_state_and_sign_out(dashboard: DashboardPage) -> None:
    page = dashboard.page
    page.goto("/dashboard#raters")
    for key in ("wrong", dashboard.service.services.admin_key):
        page.get_by_label("Admin key").fill(key)
        page.keyboard.press("Enter")
        if key == "wrong":
            expect(page.get_by_role("alert")).to_have_text("That admin key was not accepted.")
            assert_accessible(page)
    expect(dashboard.view).to_contain_text("Nobody has rated a reply yet.")
    expect(page).to_have_url(re.compile("/dashboard#raters$"))
    dashboard.open_view("Compare")
    expect(dashboard.view).to_contain_text("only the base model so far")

    page.route("**/v1/admin/report?*", lambda route: route.abort(), times=1)
    dashboard.open_view("Report")
    expect(dashboard.view.get_by_role("alert")).to_contain_text("Can't reach the server")
    dashboard.get_button("Try again").click()
    expect(dashboard.view).to_contain_text("No conversations in this period")

    dashboard.get_button("Sign out").click()
    page.reload()
    expect(page.get_by_label("Admin key")).to_be_visible()


def test_report_period_filter_and_export(dashboard: DashboardPage, tmp_path: Path) -> None:
    page = dashboard.page
    add_improved_version(dashboard)
    dashboard.sign_in()
    expected_summary = "Yes: approval is 80% for v1, against 20% for v0"
    expect(dashboard.view).to_contain_text(expected_summary)
    newest_cells = dashboard.get_table_rows("By version").first.get_by_role("cell")
    expect(newest_cells).to_have_text(
        ["80% (62% to 91%)", "24", "6", "0", "30", "30", re.compile("^20.0")]
    )

    saved_page = save_report(dashboard, tmp_path)
    expect(saved_page.get_by_role("main")).to_contain_text(expected_summary)
    expect(saved_page.get_by_role("group", name="Over time")).to_be_visible()
    expect(saved_page.locator(".sentence")).to_have_css("font-weight", "600")
    assert (
        saved_page.evaluate("[...document.images].filter((image) => image.naturalWidth).length")
        == 7
    )
    assert dashboard.service.services.admin_key not in saved_page.content()
    saved_page.close()

    # Version 0 answered on 1 March in UTC, which was 2 March in the browser's zone.
    page.get_by_label("Period").select_option("Choose dates")
    page.get_by_label("To", exact=True).fill("2020-03-02")
    expect(dashboard.get_table_rows("By version")).to_have_text([re.compile("^v0")])
    page.reload()
    expect(dashboard.view).to_contain_text("Too few ratings to tell")


def test_report_conversation_metrics(dashboard: DashboardPage) -> None:
    service = dashboard.service
    conversation_id = service.send_chat()["conversation_id"]
    for message in ("That is not what I asked.", "Thanks.", "Bye."):
        service.send_chat(message, conversation_id=conversation_id)
    service.send_rating(conversation_id=conversation_id, score=1)
    Screener(service.services.settings, service.services.database).screen_pending_replies(60)
    dashboard.sign_in()
    metric_values = dashboard.get_table_rows("Conversations by version").locator("td strong")
    expect(metric_values).to_have_text(["4.0", "100%", "\u2013", "\u2013", "25.0%", "0.0%", "0.0%"])
    assert_accessible(dashboard.page)


def test_training_view_promote_rollback_and_pause(dashboard: DashboardPage) -> None:
    service, live = dashboard.service, dashboard.page.locator("#live")
    service.add_version(2, parent=service.add_version(1)[0])
    dashboard.sign_in()
    dashboard.open_view("Training")
    for version, button_name in ((1, "Cancel"), (2, "Promote")):
        dashboard.get_button(f"Promote v{version}").click()
        close_dialog(dashboard.page, button_name)
    expect(live).to_have_text("Live: v2")
    assert service.send_chat()["version"] == 2
    dashboard.get_button("Roll back").click()
    close_dialog(dashboard.page, "Roll back")
    expect(dashboard.get_table_rows("Changes")).to_contain_text(
        ["Rolled back to v1", "Promoted v2"]
    )
    expect(dashboard.get_table_rows("Changes")).to_have_count(2)
    assert service.send_chat()["version"] == 1

    dashboard.get_button("Pause learning").click()
    expect(dashboard.view).to_contain_text("Learning is paused.")
    dashboard.get_button("Resume learning").click()
    expect(dashboard.get_button("Pause learning")).to_be_visible()
    assert not service.get_status()["paused"]


def test_training_view_round_progress_and_checks(dashboard: DashboardPage) -> None:
    database, bar = dashboard.service.services.database, dashboard.page.get_by_role("progressbar")
    dashboard.sign_in()
    dashboard.open_view("Training")
    dashboard.get_button("Train now").click()
    expect(dashboard.get_button("Train now")).to_be_disabled()
    with database.write() as session:
        running_round = rounds.claim_round(session)
        running_round.stage, running_round.progress = "Learning", 0.4
    expect(dashboard.view).to_contain_text("Learning, 40%")
    expect(bar).to_have_attribute("value", "0.4")
    with database.write() as session:
        finished_round = rounds.get_round(session, running_round.id)
        finished_round.checks = [
            {"name": "drift", "passed": True, "detail": "It has drifted 2.5 nats."},
            {"name": "empty", "passed": False, "detail": "40% of its replies are empty."},
        ]
        rounds.finish_round(finished_round, "rejected", "Too many are empty.")
    expect(dashboard.cards.first).to_contain_text("Too many are empty. It has drifted 2.5 nats.")
    expect(dashboard.view.get_by_text("40% of its replies are empty.")).to_be_visible()
    expect(bar).to_be_hidden()
    assert_accessible(dashboard.page)


def test_compare_view_hides_versions_until_vote(dashboard: DashboardPage) -> None:
    dashboard.service.add_version(1)
    dashboard.sign_in()
    dashboard.open_view("Compare")
    expect(dashboard.view).to_contain_text("No votes between v0 and v1 yet.")
    dashboard.page.get_by_label("Message").fill("hello")
    dashboard.page.keyboard.press("Control+Enter")
    version_badges = dashboard.view.locator(".two-columns .badge")
    expect(dashboard.get_button("B is better")).to_be_visible()
    expect(version_badges).to_have_count(0)
    assert_accessible(dashboard.page)
    dashboard.get_button("B is better").click()
    expect(version_badges).to_have_count(2)
    loser, winner = version_badges.all_text_contents()
    expect(dashboard.view).to_contain_text(f"You preferred {winner}.")
    expect(dashboard.view).to_contain_text(f"{winner}: 1 win")
    expect(dashboard.view).to_contain_text(f"{loser}: 0 wins")


def test_ratings_view_search_filter_and_pagination(dashboard: DashboardPage, monkeypatch) -> None:
    # The oldest rating is then indexed only by the page's second request.
    monkeypatch.setattr(search, "_BATCH_SIZE", 20)
    monkeypatch.setattr("app.api.routes.admin_reports.INDEXING_SECONDS", 0)
    page = dashboard.page
    dashboard.add_ratings(["ann"], RatingValue(-1, "Far too formal"), imported=True)
    dashboard.add_ratings(make_user_names(26), RatingValue(1))
    dashboard.sign_in()
    dashboard.open_view("Ratings")
    expect(dashboard.cards).to_have_count(25)
    dashboard.get_button("Next").click()
    expect(dashboard.view).to_contain_text("26 to 27 of 27")
    page.get_by_label("Search").fill("FORMAL")
    expect(dashboard.cards).to_have_text([re.compile("Down.*ann.*imported.*Far too formal")])
    expect(page.get_by_label("Search")).to_be_focused()
    page.get_by_label("Thumb").select_option("Up")
    expect(dashboard.view).to_contain_text("No rating matches.")


def test_moderation_review_trust_and_block(dashboard: DashboardPage) -> None:
    page, service = dashboard.page, dashboard.service
    for user in ("ann", "bob"):
        dashboard.add_ratings([user], RatingValue(-1, None, f"Correction by {user}"))
    dashboard.sign_in()
    dashboard.open_view("Corrections")
    expect(page.locator("[data-count-key=pending_corrections]")).to_have_text("2")
    for user, button_name, review in (("ann", "Approve", "approved"), ("bob", "Refuse", "refused")):
        card = dashboard.cards.filter(has_text=user)
        card.get_by_role("button", name=button_name).click()
        expect(card).to_have_count(0)
        reviewed = service.admin.get(f"/v1/admin/corrections?review={review}").json()["data"]
        assert [correction["user"] for correction in reviewed] == [user]

    dashboard.open_view("Raters")
    dashboard.get_button("Block ann").click()
    expect(dashboard.get_button("Cancel")).to_be_focused()
    page.keyboard.press("Enter")
    dashboard.get_button("Trust ann").click()
    close_dialog(dashboard.page, "Trust")
    expect(dashboard.get_table_rows("Raters").filter(has_text="ann")).to_contain_text("trusted")
    dashboard.get_button("Block bob").click()
    page.get_by_label("Also retrain").check()
    assert_accessible(page)
    close_dialog(dashboard.page, "Block")
    expect(dashboard.get_button("Unblock bob")).to_be_visible()
    status = service.get_status()
    assert (status["ratings"], status["last_round"]["trigger"]) == (1, "rebuild")
    dashboard.get_button("Unblock bob").click()
    expect(dashboard.get_table_rows("Raters").filter(has_text="bob")).to_contain_text("ordinary")


def test_corrections_view_shows_earlier_turns_and_comment(dashboard: DashboardPage) -> None:
    contents = {"system": "Be brief.", "user": "Do you ship?", "assistant": "We do."}
    messages = [{"role": role, "content": content} for role, content in contents.items()]
    messages.append({"role": "user", "content": "To Peru?"})
    dashboard.add_ratings(["ann"], RatingValue(-1, "Outdated", "Yes."), messages=messages)
    dashboard.sign_in()
    dashboard.open_view("Corrections")
    expect(dashboard.cards).to_have_text([re.compile("Do you ship.*We do.*To Peru.*Outdated.*Yes")])
    expect(dashboard.cards).not_to_contain_text("Be brief.")


def test_views_escape_html_and_fit_narrow_screen(dashboard: DashboardPage, tmp_path: Path) -> None:
    page = dashboard.page
    add_improved_version(dashboard)
    reply_fields = {
        "messages": [{"role": "user", "content": XSS_PAYLOAD}],
        "text": XSS_PAYLOAD,
        "version": 1,
    }
    dashboard.add_ratings(
        [XSS_PAYLOAD] * 25, RatingValue(1), **reply_fields
    )  # the report names a capped rater
    dashboard.add_ratings([XSS_PAYLOAD], RatingValue(1, XSS_PAYLOAD, XSS_PAYLOAD), **reply_fields)
    page.set_viewport_size({"width": 360, "height": 700})
    dashboard.sign_in()

    saved_page = save_report(dashboard, tmp_path)
    expect(saved_page.get_by_role("main")).to_contain_text(XSS_PAYLOAD)
    assert_inert(saved_page)
    saved_page.close()
    expected_counts = {"Report": 1, "Ratings": 5 + 3 * 24, "Corrections": 5, "Raters": 1}
    expected_counts["Conversations"] = 3 * 25
    for view in VIEWS:
        dashboard.open_view(view)
        assert dashboard.view.text_content().count(XSS_PAYLOAD) == expected_counts.get(view, 0)
        dashboard.assert_inert_and_fits()
        if view in ("Report", "Ratings", "Corrections", "Raters"):  # the others have their tests
            assert_accessible(page)


def test_report_export_waits_for_selected_period(dashboard: DashboardPage) -> None:
    page = dashboard.page
    add_improved_version(dashboard)
    dashboard.sign_in()
    routes = hold_requests(page, "**/v1/admin/report?*")
    page.get_by_label("Period").select_option("Last hour")
    with page.expect_download() as download:
        dashboard.get_button("Save report").click()
        wait_for_request(page, routes).continue_()
    saved_html = download.value.path().read_text("utf-8")
    assert "Last hour" in saved_html
    assert "All time" not in saved_html


def test_report_live_version_without_ratings(dashboard: DashboardPage) -> None:
    dashboard.add_ratings(make_user_names(26), RatingValue(1))
    dashboard.service.promote_version(dashboard.service.add_version(1)[0])
    dashboard.sign_in()
    expect(dashboard.view.locator(".sentence")).to_have_text(
        "Too few ratings to tell: v1 is live, but has no ratings in this period."
    )


def test_training_view_curves_and_failing_cases(dashboard: DashboardPage) -> None:
    page, service = dashboard.page, dashboard.service
    for _ in range(2):
        service.admin.post("/v1/admin/rounds").raise_for_status()
        with service.services.database.write() as session:
            rounds.finish_round(rounds.claim_round(session), "rejected", "No gain.")
    steps = [
        {"step": 1, "kl": 0.0, "entropy": 2.5, "clip_fraction": None, "mean_reward": -0.25},
        {"step": 2, "kl": 0.125, "entropy": None, "clip_fraction": None, "mean_reward": 0.0},
        {"step": 3, "kl": 0.5, "entropy": 2.25, "clip_fraction": None, "mean_reward": 0.75},
    ]
    status = service.get_status() | {"failing_cases": ["What is the refund period?"]}
    page.route("**/v1/admin/rounds/2?*", lambda route: route.fulfill(json={"steps": steps}))
    page.route("**/v1/admin/status?*", lambda route: route.fulfill(json=status))
    dashboard.sign_in()
    dashboard.open_view("Training")
    expect(dashboard.view).to_contain_text("still fails 1 gate case")
    expect(dashboard.view).to_contain_text("What is the refund period?")

    page.get_by_text("Training curves").first.click()
    expect(page.get_by_role("figure")).to_have_text(
        [
            "KL divergenceFrom 0 to 0.5 in 3 steps",
            "EntropyFrom 2.5 to 2.25 in 2 steps",
            "Clip fractionNot recorded in this round.",
            "Mean rewardFrom -0.25 to 0.75 in 3 steps",
        ]
    )
    expect(dashboard.view.locator("canvas")).to_have_count(3)
    page.locator(".u-over").first.hover()
    expect(page.get_by_role("figure").first).to_contain_text("Step 2: 0.125")
    page.get_by_text("Training curves").last.click()
    expect(dashboard.view).to_contain_text("This round recorded no training steps.")
    assert_accessible(page)
