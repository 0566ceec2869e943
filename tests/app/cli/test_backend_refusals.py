"""The commands that need local weights, with RAPPORT_BACKEND_URL."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from tests.support.backend import run_fake_backend


@pytest.mark.slow
def test_cli_refuses_commands_that_need_weights(start_service, tmp_path):
    output_directory = tmp_path / "export"
    dialogues_file = Path(__file__).parents[3] / "examples" / "dialogues.jsonl"
    cases = [
        (["sample", "--prompt", "Hello"], "Sampling needs a local model"),
        (["eval", "0", "0", "--prompt", "Hello"], "Comparing versions needs a local model"),
        (["train", "mle", "--data", str(dialogues_file)], "Training needs a local model"),
        *(
            (["export", str(output_directory), "--format", name], "no weights")
            for name in ("peft", "merged", "gguf")
        ),
    ]
    with run_fake_backend() as backend:
        settings = start_service(backend_url=backend.url).services.settings
        env = {"RAPPORT_DATA_DIR": str(settings.data_dir), "RAPPORT_BACKEND_URL": backend.url}
        for arguments, expected_text in cases:
            result = CliRunner().invoke(cli, arguments, env=env, catch_exceptions=False)
            assert result.exit_code == 1, result.output
            assert expected_text in result.output
    assert not output_directory.exists()
