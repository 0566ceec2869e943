"""The dashboard's Import view."""

from playwright.sync_api import expect

from app.store.tables import Reply
from tests.web.accessibility import assert_accessible
from tests.web.dashboard_page import XSS_PAYLOAD, DashboardPage, dashboard_fixture  # noqa: F401

RATED_CSV = f"Frage,Antwort,Note\nHi,Hello,2\nHi,{XSS_PAYLOAD},5\nHi,Yo,sideways\n"


def test_import_view_preview_import_and_undo(dashboard: DashboardPage) -> None:
    page = dashboard.page
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"/dashboard#admin={dashboard.service.services.admin_key}")
    dashboard.open_view("Import")
    page.get_by_label("Drop a file here").set_input_files(
        {"name": f"{XSS_PAYLOAD[:32]}.csv", "mimeType": "text/csv", "buffer": RATED_CSV.encode()}
    )
    expect(dashboard.view).to_contain_text("“Column for score: Note”")
    expect(dashboard.get_button("Import")).to_be_disabled()
    for name in ("Frage", "Antwort", "Note"):
        dashboard.get_button("Name a column").click()
        page.get_by_label("Name in the file").last.fill(name)
    page.get_by_label("Rating scale").fill("6:1")
    page.get_by_label("Skip invalid rows").check()
    assert_accessible(page)

    dashboard.get_button("Preview again").click()
    records = page.get_by_label("First records").get_by_role("listitem")
    expect(records).to_contain_text(["Up (0.60)", "Down (-0.60)"])
    expect(dashboard.view).to_contain_text("Invalid rows left out: 1")
    dashboard.assert_inert_and_fits()
    assert_accessible(page)
    assert dashboard.service.count_rows(Reply) == 0

    dashboard.get_button("Import").click()
    expect(dashboard.view).to_contain_text("Imported 2 replies and 2 ratings.")
    expect(page.get_by_label("Past imports")).to_contain_text("2 replies and 2 ratings")
    dashboard.assert_inert_and_fits()
    assert_accessible(page)
    dashboard.get_button("Undo").click()
    dashboard.get_button("Undo import").click()
    expect(page.get_by_label("Past imports")).to_contain_text("Undone")
    assert dashboard.service.count_rows(Reply) == 0
