"""A backup, its exports and its base model, as written at schema 0007. Never change these files.

Version 1 comes from a round on ratings, and version 2 from `rapport train seqgan`.
"""

import json
from pathlib import Path
from zipfile import ZipFile

import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from app.settings import Settings
from model.rewards.discriminator import Discriminator
from model.types import TokenizedExample
from tests.released.test_released_stores import is_superset, parse_jsonl
from tests.support.service import run_service

FIXTURES = Path(__file__).parent / "transformer"


@pytest.fixture
def run_command(tmp_path, database_url, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the backup names its base model by the relative path "model"
    ZipFile(FIXTURES / "model.zip").extractall("model")
    variables = {
        "RAPPORT_DATA_DIR": str(tmp_path / "data"),
        "RAPPORT_DATABASE_URL": database_url,
        "RAPPORT_MODEL": "model",
    }

    def run(*arguments):
        result = CliRunner().invoke(cli, list(map(str, arguments)), None, variables, False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def assert_exports_match(run_command):
    expected_records = parse_jsonl((FIXTURES / "export-jsonl.jsonl").read_text(encoding="utf-8"))
    assert is_superset(parse_jsonl(run_command("export")), expected_records)
    for name in ["csv.csv", "trl.jsonl", "trl-paired.jsonl", "openai.jsonl"]:
        run_command("export", name, "--format", Path(name).stem)
        assert Path(name).read_bytes() == (FIXTURES / f"export-{name}").read_bytes(), name


def test_restore_gives_same_exports(run_command):
    run_command("restore", FIXTURES / "schema-0007.zip")
    assert_exports_match(run_command)


def test_import_of_released_export_keeps_training_rows(run_command):
    run_command("import", FIXTURES / "export-jsonl.jsonl")
    expected_rows = parse_jsonl((FIXTURES / "export-trl.jsonl").read_text(encoding="utf-8"))
    assert parse_jsonl(run_command("export", "--format", "trl")) == expected_rows


@pytest.mark.slow
def test_restore_gives_same_logprobs_for_each_version(run_command, tmp_path, database_url):
    run_command("restore", FIXTURES / "schema-0007.zip")
    settings = Settings(
        model="model",
        data_dir=tmp_path / "data",
        database_url=database_url,
        precision="float32",
        max_reply_tokens=8,
        reward_encoder="none",
        abuse_model="none",
    )
    with run_service(settings) as service:
        assert service.send_chat()["version"] == 1
        for expected in json.loads((FIXTURES / "replies.json").read_text()):
            body = {"message": "Tell me about the sea.", "temperature": 1, "top_k": 1}
            response = service.admin.post("/v1/chat", json=body | {"version": expected["version"]})
            reply = service.get_logged_reply(response.json()["id"])
            assert reply.token_ids == expected["token_ids"]
            assert sum(reply.policy_logprobs) == pytest.approx(expected["logprob"], abs=1e-3)


def test_discriminator_from_bytes_gives_same_log_odds():
    expected_log_odds = json.loads((FIXTURES / "discriminator-log-odds.json").read_text())
    assert len(expected_log_odds) == 2
    for encoder_type, expected in expected_log_odds.items():
        data = (FIXTURES / f"discriminator-{encoder_type}.safetensors").read_bytes()
        (log_odds,) = Discriminator.from_bytes(data).predict_log_odds(
            [TokenizedExample([3, 4, 2], [5, 6, 7, 2])]
        )
        assert log_odds == pytest.approx(expected, abs=1e-4)
