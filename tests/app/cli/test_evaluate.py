"""`rapport eval`, which reads the store directly."""

import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from tests.support.tiny_model import save_model


@pytest.fixture
def run_eval(bot, tiny_model):
    def run_eval(*arguments, exit_code=0, model=tiny_model):
        variables = {
            "RAPPORT_MODEL": str(model),
            "RAPPORT_DATA_DIR": str(bot.runner.settings.data_dir),
            "RAPPORT_PRECISION": "float32",
            "RAPPORT_REWARD_ENCODER": "none",
            "RAPPORT_ABUSE_MODEL": "none",
            "RAPPORT_MAX_REPLY_TOKENS": "8",
            "COLUMNS": "200",
        }
        result = CliRunner().invoke(
            cli, ["eval", *arguments], env=variables, catch_exceptions=False
        )
        assert result.exit_code == exit_code, result.output
        return result.output

    bot.add_rated_reply()
    assert bot.run_round()["version"] == 1
    return run_eval


@pytest.mark.slow
def test_eval_prints_replies_and_checks(run_eval, tmp_path):
    (file := tmp_path / "prompts.txt").write_text("[bold]From a file\n\n")
    output = run_eval("0", "1", "--prompt", "Plan my Sunday.", "--prompts", str(file))
    for expected_text in (
        "Version 0",
        "Version 1",
        "Plan my Sunday.",
        "[bold]From a file",
        "knowledge",
    ):
        assert expected_text in output
    assert output.count("nats from its anchor") == 2
    assert output.count("drifted 0.0 nats") == 1
    assert "No scores are predicted" in output


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["0", "7", "--prompt", "Hi"], "There is no version 7."),
        (["0", "1"], "Give a prompt"),
        (["0", "1", "--prompt", " "], "Give a prompt"),
        (["0", "1", "--prompt", "x" * 5000], "A prompt can't be used"),
    ],
)
@pytest.mark.slow
def test_eval_invalid_input_names_the_error(run_eval, arguments, expected_text):
    assert expected_text in run_eval(*arguments, exit_code=1).splitlines()[-1]


@pytest.mark.slow
def test_eval_wrong_base_model_changes_nothing(run_eval, bot, tmp_path):
    other_model = save_model(tmp_path / "other", seed=1)
    assert "another base model" in run_eval(
        "0", "1", "--prompt", "Hi", exit_code=1, model=other_model
    )
    assert bot.get_status("new_ratings") == 0
