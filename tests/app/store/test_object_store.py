"""Versions in S3-compatible storage: a real SeaweedFS, where `weed` is on PATH."""

import shutil
from contextlib import contextmanager

import pytest
from s3fs import S3FileSystem

from app.store.artifacts import ADAPTER_FILE
from tests.support.object_store import ObjectStore
from tests.support.waiting import wait_until


@pytest.fixture
def object_store(tmp_path, monkeypatch):
    """Return a context manager that runs the store. Its data persists between runs."""
    if shutil.which("weed") is None:
        pytest.skip("needs SeaweedFS's `weed` on PATH")
    store = ObjectStore(tmp_path / "weed")
    for name, value in store.variables.items():
        monkeypatch.setenv(name, value)
    S3FileSystem.clear_instance_cache()

    @contextmanager
    def run_object_store():
        try:
            store.start()
            yield
        finally:
            store.kill()

    return run_object_store


@pytest.mark.slow
def test_artifact_store_shares_versions_and_recovers_from_outage(start_bot, object_store, tmp_path):
    settings = {"versions_url": "s3://bucket/bot", "kept_versions": 1}
    with object_store():
        bot, replica = start_bot(**settings), start_bot(**settings)
        for _ in range(3):
            bot.add_rated_reply()
            assert bot.run_round()["outcome"] == "promoted"
        assert replica.get_status("live_version") == 3
        assert len(S3FileSystem(skip_instance_cache=True).glob(f"bucket/bot/*/{ADAPTER_FILE}")) == 2
        assert not (tmp_path / "data" / "versions").exists()
    bot.add_rated_reply()
    assert "of version 3 can't be read" in bot.run_round()["reason"]
    assert replica.service.send_chat()["version"] == 3
    with object_store():
        wait_until(lambda: bot.run_round()["outcome"] == "promoted", "a round to succeed")
        assert replica.get_status("live_version") == 4
