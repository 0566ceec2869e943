"""Every later release must open what a release stored. Never change these files; add others.

Each backup is also a zipped data directory. The JSONL file beside it is its original export.
"""

import json
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import pytest
from sqlalchemy import select, text
from typer.testing import CliRunner

from app.cli.main import cli
from app.settings import Settings
from app.store.artifacts import ADAPTER_FILE
from app.store.database import Database
from app.store.opening import open_store
from app.store.tables import Deployment, Round, Version
from model.nn.lora import LoraAdapter
from tests.support.service import run_service

BACKUPS = sorted(Path(__file__).parent.glob("*.zip"))
CUSTOM_MODEL_BACKUPS = sorted(Path(__file__).parent.glob("own_bots/*.zip"))


def is_superset(actual, expected):
    """Return whether `actual` contains `expected`. A later release may add fields."""
    if isinstance(expected, dict):
        return all(is_superset(actual[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(is_superset, actual, expected, strict=True))
    return actual == expected


def parse_jsonl(content):
    return [json.loads(line) for line in content.split("\n")[:-1]]


def assert_store_matches_backup(data_directory, url, backup):
    variables = {"RAPPORT_DATA_DIR": str(data_directory), "RAPPORT_DATABASE_URL": url or ""}
    exported = CliRunner().invoke(cli, ["export"], None, variables, False).stdout
    expected = backup.with_suffix(".jsonl").read_text(encoding="utf-8")
    assert is_superset(parse_jsonl(exported), parse_jsonl(expected))
    database, artifacts = open_store(Settings(data_dir=data_directory, database_url=url))
    with database.read() as session:
        (version,) = session.scalars(select(Version))
        assert version.rating_ids
        assert session.scalar(select(Deployment.live_version)) == version.number
        assert session.scalar(select(Round.outcome)) == "promoted"
        assert (version.training_config, version.seed, version.is_custom) == (None, None, False)
        assert session.scalar(select(Round.steps)) == []
        deployment = session.scalars(select(Deployment)).one()
        assert (deployment.kind, deployment.is_active) == ("pretrained", True)
    database.close()
    assert LoraAdapter.from_bytes(artifacts.read_file(version, ADAPTER_FILE)).factors


@pytest.mark.parametrize("backup", BACKUPS, ids=lambda path: path.stem)
def test_open_store_upgrades_data_directory(backup, tmp_path):
    ZipFile(backup).extractall(tmp_path)
    assert_store_matches_backup(tmp_path, None, backup)


@pytest.mark.parametrize("backup", BACKUPS, ids=lambda path: path.stem)
def test_restore_upgrades_backup(backup, tmp_path, database_url):
    variables = {"RAPPORT_DATA_DIR": str(tmp_path), "RAPPORT_DATABASE_URL": database_url}
    assert CliRunner().invoke(cli, ["restore", str(backup)], None, variables).exit_code == 0
    assert_store_matches_backup(tmp_path, database_url, backup)


@pytest.mark.parametrize("backup", CUSTOM_MODEL_BACKUPS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_restore_custom_models_give_same_replies(backup, tmp_path, database_url):
    """The JSON file beside each backup has every version's original reply."""
    variables = {"RAPPORT_DATA_DIR": str(tmp_path), "RAPPORT_DATABASE_URL": database_url}
    assert CliRunner().invoke(cli, ["restore", str(backup)], None, variables).exit_code == 0
    offline_settings = {"model": "no/such-model", "abuse_model": "none", "max_reply_tokens": 12}
    with run_service(
        Settings(data_dir=tmp_path, database_url=database_url, **offline_settings)
    ) as service:
        assert service.send_chat("opening hours")["rule"]
        for expected in json.loads(backup.with_suffix(".json").read_text()):
            body = {
                "message": expected["message"],
                "version": expected["version"],
                "temperature": 0,
            }
            reply = service.get_logged_reply(service.admin.post("/v1/chat", json=body).json()["id"])
            assert reply.text == expected["reply"]
            assert sum(reply.policy_logprobs) == pytest.approx(expected["logprob"], abs=1e-3)


@pytest.mark.parametrize("is_custom_live", [True, False])
def test_migrate_stores_deployment_kind_and_activation(tmp_path, is_custom_live):
    path = ZipFile(CUSTOM_MODEL_BACKUPS[0]).extract("rapport.db", tmp_path)
    with closing(Database(Path(path))) as database:
        with database.write() as session:
            if not is_custom_live:
                session.execute(text("UPDATE deployments SET live_version = 0"))
            session.execute(
                text(
                    "INSERT INTO deployments"
                    " (base, model, revision, template_hash, live_version, live_since, paused,"
                    " created_at) VALUES ('base', 'model', '', '', 0, :time, false, :time)"
                ),
                {"time": "2026-01-01 00:00:00"},
            )
        database.migrate()
        with database.read() as session:
            rows = session.execute(select(Deployment.base, Deployment.kind, Deployment.is_active))
            assert set(rows) == {
                ("base", "pretrained", not is_custom_live),
                ("own-bots", "custom", is_custom_live),
            }
            assert set(session.scalars(select(Version.is_custom))) == {True}
