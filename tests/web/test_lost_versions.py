"""Roll back works on both pages while the deployed version can't be loaded."""

import shutil

import pytest
from playwright.sync_api import expect

from app.store import versions
from tests.web.browser_events import close_dialog
from tests.web.dashboard_page import DashboardPage, dashboard_fixture  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("path", ["/", "/dashboard"])
def test_rollback_lost_directory_uses_deployed_version(dashboard: DashboardPage, path: str) -> None:
    page, service = dashboard.page, dashboard.service
    services = service.services
    number, _ = service.add_version(1)
    shutil.rmtree(services.settings.data_dir / "versions")
    with services.database.write() as session:  # as after a restart: deployed, but never loaded
        versions.get_deployment(session, services.base).live_version = number
    status = service.get_status()
    assert (status["live_version"], status["deployed_version"]) == (0, number)

    page.goto(f"{path}#admin={services.admin_key}")
    if path == "/dashboard":
        dashboard.open_view("Training")
    dashboard.get_button("Roll back").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Roll back v{number}?")
    close_dialog(page, "Roll back")
    expect(dashboard.get_button("Roll back")).to_be_disabled()
    expect(page.get_by_text("Still serving")).to_have_count(0)
    status = service.get_status()
    assert (status["deployed_version"], status["problem"]) == (0, None)
