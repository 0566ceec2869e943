"""POST /v1/admin/rollback: its precondition, and versions whose files are lost."""

import shutil

import pytest

from app.store import versions
from app.store.artifacts import ADAPTER_FILE


def post_rollback(service, **body):
    return service.admin.post("/v1/admin/rollback", json=body or None)


def add_lineage(service, version_count):
    for number in range(1, version_count + 1):
        service.add_version(number, parent=number - 1)
    service.promote_version(version_count)


@pytest.mark.slow
def test_roll_back_repeated_request_is_stale(service_on_each_database):
    service = service_on_each_database
    add_lineage(service, 2)
    assert post_rollback(service, expected_live_version=2).json() == {"live_version": 1}
    response = post_rollback(service, expected_live_version=2)
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (409, "stale_version")
    assert error["param"] == "expected_live_version"
    assert service.get_status()["live_version"] == 1
    assert post_rollback(service).json() == {"live_version": 0}
    assert post_rollback(service, expected_live_version=1).json()["error"]["code"] == error["code"]
    assert post_rollback(service, expected_live_version=-1).status_code == 400


@pytest.mark.slow
def test_roll_back_promotion_during_request_is_stale(service_on_each_database, monkeypatch):
    service = service_on_each_database
    add_lineage(service, 2)
    service.add_version(3, parent=2)
    load_version = service.services.version_manager.load_version

    def promote_and_load(number):
        with service.services.database.write() as session:
            deployment = versions.get_deployment(session, service.services.base, lock=True)
            versions.set_live_version(session, deployment, 3, "A round promoted it.")
        return load_version(number)

    monkeypatch.setattr(service.services.version_manager, "load_version", promote_and_load)
    response = post_rollback(service, expected_live_version=2)
    assert response.json()["error"]["code"] == "stale_version"
    assert service.get_status()["live_version"] == 3


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.slow
def test_roll_back_lost_directory_recovers_rounds(start_bot, restart):
    bot = start_bot(kept_versions=2)
    for _ in range(3):
        bot.add_rated_reply()
        bot.run_round()
    assert bot.get_version(1).state == "retired"
    shutil.rmtree(bot.runner.settings.data_dir / "versions")
    if restart:
        bot = start_bot()
    bot.add_rated_reply()
    assert "run `rapport rollback`" in bot.run_round()["reason"]
    assert bot.post_admin("rollback") == {"live_version": 0}
    assert bot.get_status("new_ratings", "problem") == (4, None)
    assert bot.run_round()["outcome"] == "promoted"
    assert bot.service.send_chat()["version"] == 4


@pytest.mark.slow
def test_roll_back_stops_at_nearest_intact_version(bot):
    add_lineage(bot.service, 4)
    root = bot.runner.settings.data_dir / "versions"
    shutil.rmtree(root / bot.get_version(3).artifact)
    (root / bot.get_version(2).artifact / ADAPTER_FILE).write_text("corrupt")
    assert bot.post_admin("rollback") == {"live_version": 1}
    assert "lost: 3, 2." in bot.get_status("last_change")["reason"]
    assert bot.get_version(3).state != "retired"  # the files may come back with their volume


@pytest.mark.slow
def test_roll_back_store_outage_skips_nothing(bot, monkeypatch):
    def refuse_connection(*_):
        raise ConnectionError

    add_lineage(bot.service, 2)
    monkeypatch.setattr("fsspec.implementations.local.LocalFileSystem.cat_file", refuse_connection)
    assert post_rollback(bot.service).status_code == 409
    assert bot.get_status("live_version") == 2
