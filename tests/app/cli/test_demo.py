"""`rapport demo`, as a real process with no terminal."""

import re
import subprocess

import pytest

from tests.support.server import RAPPORT_COMMAND, build_environment
from tests.support.waiting import TIMEOUT_SECONDS


@pytest.fixture
def run_demo(tmp_path):
    def run_demo(model):
        (temporary_directory := tmp_path / "scratch").mkdir()
        variables = {
            "RAPPORT_MODEL": model,
            "RAPPORT_DATA_DIR": tmp_path / "data",
            "RAPPORT_DATABASE_URL": f"sqlite:///{tmp_path / 'user.db'}",
            "RAPPORT_REWARD_ENCODER": "",  # the default, which is also the search encoder
            "RAPPORT_MODERATION_ENCODER": "none",
            "HF_HUB_OFFLINE": int(bool(model)),
            "TMPDIR": temporary_directory,
        }
        result = subprocess.run(
            [*RAPPORT_COMMAND, "demo", "--rounds", "2"],
            env=build_environment(variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=5 * TIMEOUT_SECONDS,
        )
        assert list(tmp_path.iterdir()) == [temporary_directory]
        assert not list(temporary_directory.glob("rapport-demo-*"))
        return result

    return run_demo


@pytest.mark.slow
def test_demo_raises_accuracy_and_leaves_user_data_alone(run_demo):
    result = run_demo("")
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    before, *_, after = map(int, re.findall(r"(\d+)% accuracy", result.stdout))
    assert after > before + 15, result.stdout


@pytest.mark.slow
def test_demo_unknown_model_prints_one_line(run_demo):
    result = run_demo("nobody/nothing")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert "Set RAPPORT_MODEL" in result.stderr
