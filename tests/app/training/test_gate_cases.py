import subprocess
import sys

import pytest

from app.settings import Settings
from app.training.config import load_round_config
from app.training.gate_cases import CasesFileError, read_cases
from model.evaluation.eval_set import EvalRun, EvalSet
from model.evaluation.gate_case import GateCase
from tests.support.server import build_environment
from tests.support.waiting import TIMEOUT_SECONDS


def parse_cases(data_directory, content):
    (data_directory / "cases.yaml").write_bytes(content)
    return read_cases(Settings(data_dir=data_directory))


def test_read_cases_parses_scalars_as_strings(tmp_path):
    content = b"- prompt: Is it free?\n  must_contain: no\n  must_not_contain: [1.10, yes]\n"
    assert parse_cases(tmp_path, content) == [GateCase("Is it free?", ("no",), ("1.10", "yes"))]
    assert parse_cases(tmp_path, b"# none yet\n") == []


def test_read_cases_requires_only_explicit_file(tmp_path):
    assert read_cases(Settings(data_dir=tmp_path)) == []
    with pytest.raises(CasesFileError, match=r"Can't read the cases in .*mine\.yaml"):
        read_cases(Settings(data_dir=tmp_path, cases_file=tmp_path / "mine.yaml"))


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"- prompt: [", "Fix the YAML"),
        (b"\xff\x00\x01", "Fix the YAML"),
        (b"prompt: hi", "valid list"),
        (b"- prompt: hi", "case 1: .*give must_contain or must_not_contain"),
        (b"- {prompt: a, must_contain: b}\n- {prompt: a, must_have: b}", "case 2, must_have"),
        (b"- {prompt: a, must_contain: ''}", "case 1, must_contain"),
    ],
)
def test_read_cases_error_names_path_and_location(tmp_path, content, expected_message):
    with pytest.raises(CasesFileError, match=expected_message) as raised:
        parse_cases(tmp_path, content)
    assert str(tmp_path / "cases.yaml") in str(raised.value)


@pytest.mark.slow
def test_serve_rejects_invalid_cases_before_importing_torch(tmp_path):
    (tmp_path / "cases.yaml").write_text("- prompt: [")
    code = "import sys; sys.modules['torch'] = None; from app.cli.main import cli; cli()"
    process = subprocess.run(
        [sys.executable, "-c", code, "serve", "--port", "0"],
        env=build_environment({"RAPPORT_DATA_DIR": tmp_path}),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert (process.returncode, process.stderr.count("\n")) == (1, 1), process.stderr
    assert process.stderr.startswith("Fix the YAML in")


def test_load_gate_cases_adds_served_passages(start_bot, tmp_path):
    (path := tmp_path / "help.md").write_text("# Refunds\n\nRefunds take 30 days.\n")
    (tmp_path / "cases.yaml").write_text("- {prompt: 'Any refunds?', must_contain: '30'}")
    bot = start_bot(passages_file=path, cases_file=tmp_path / "cases.yaml", answer_mode="generate")
    settings = bot.runner.settings
    config = load_round_config(settings, bot.database)
    eval_set = EvalSet(
        bot.runner.policies.pretrained, settings.system_prompt, config.sampling, [], config.cases
    )
    response = bot.service.send_chat("Any refunds?", temperature=0)
    assert config.cases[0].passages == ("Refunds take 30 days.",)
    assert response["source"] == "generated"
    assert EvalRun(eval_set, None, None).case_replies == [response["reply"]]
