"""The RL commands and `rapport sample`, on a tiny transformer and a tiny seq2seq model."""

import random
import re
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from tests.support.custom_models import write_exchanges

pytestmark = pytest.mark.slow

METHODS = ["pg", "mixer", "actor-critic", "seqgan", "regs", "maligan", "bgan", "gumbel", "textgan"]
NOUNS = ["tea", "rain", "jazz", "chess", "trains", "cats", "hills", "soup", "maps", "snow", "owls"]
SHORT_RUN_FLAGS = ["--steps", "2", "--batch", "4"]
SEQ2SEQ_FLAGS = ["--embedding", "8", "--hidden", "16", "--epochs", "2", "--promote"]
REWARD_SOURCE = """
def has_owls(messages, reply): return float('owls' in reply)
def message_length(messages, reply): return len(messages[-1]['content'])
def call_exit(messages, reply): raise SystemExit
def return_text(messages, reply): return 'good'
"""
GATE_TARGET = "app.training.offline.job.run_anchor_gate"


@pytest.fixture
def run_cli(tiny_model, tmp_path, monkeypatch, seeded):
    """A function that runs `rapport` in a directory of data files, and returns the output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # --reward appends to it
    exchanges = [(f"Like {noun}?", f"I like {noun}.") for noun in NOUNS]
    write_exchanges(tmp_path / "chats.jsonl", exchanges)
    lines = [f"{first} and {second}" for first in NOUNS for second in NOUNS]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    (tmp_path / "rewards.py").write_text(REWARD_SOURCE)

    def run_command(*arguments, exit_code=0, data_dir=tmp_path / "data"):
        variables = {
            "RAPPORT_MODEL": str(tiny_model),
            "RAPPORT_DATA_DIR": str(data_dir),
            "RAPPORT_PRECISION": "float32",
            "RAPPORT_REWARD_ENCODER": "none",
            "RAPPORT_MAX_REPLY_TOKENS": "6",
        }
        result = CliRunner().invoke(cli, arguments, env=variables, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run_command


@pytest.fixture
def disabled_gate(monkeypatch):
    """Skips the gate, which would take most of a test's time."""
    monkeypatch.setattr(GATE_TARGET, lambda *_: [])


@pytest.mark.parametrize("kind", ["transformer", "seq2seq"])
def test_run_rl_every_method_stores_version(run_cli, disabled_gate, kind):
    commands = [[name] for name in METHODS]
    commands += [["self-play"], ["pg", "--reward", "rewards.py:message_length"]]
    first_number = 1
    if kind == "seq2seq":
        run_cli("train", "mle", "--data", "chats.jsonl", *SEQ2SEQ_FLAGS)
        commands += [["professor-forcing"]]
        first_number = 2
    for number, command in enumerate(commands, first_number):
        output = run_cli("train", *command, "--data", "chats.jsonl", *SHORT_RUN_FLAGS)
        assert f"Stored version {number}." in output
    assert len(run_cli("sample", "2", "--prompt", "Hi", "-n", "3").splitlines()) == 3


def test_run_rl_plain_sequences_learn_custom_reward(run_cli, disabled_gate):
    def sample_lines(*version):
        return run_cli("sample", *version, "-n", "40", "--seed", "1").splitlines()

    run_cli("train", "mle", "--data", "lines.txt", "--units", "words", *SEQ2SEQ_FLAGS)
    flags = ["--reward", "rewards.py:has_owls", "--steps", "20", "--rate", "0.02"]
    run_cli("train", "pg", "--data", "lines.txt", *flags)
    initial_lines = sample_lines("1")
    assert sum("owls" in line for line in initial_lines) < 20
    assert sum("owls" in line for line in sample_lines("2")) > 35
    assert sample_lines() == initial_lines


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("professor-forcing", "needs a seq2seq version"),
        ("self-play --learned-reward", "needs ratings"),
        ("pg --reward rewards.py", "FILE.py:NAME"),
        ("pg --reward rewards.py:missing", "no function named missing"),
        ("pg --reward rewards.py:return_text", "not a finite number"),
        ("pg --reward rewards.py:message_length --data lines.txt --from 0", "IndexError"),
        ("pg --reward rewards.py:call_exit", "raised SystemExit"),
        ("regs --data lines.txt", "version 0 is a chat bot"),
        ("self-play --data lines.txt --from 0", "not plain sequences"),
    ],
)
def test_run_rl_invalid_arguments_name_cause(run_cli, arguments, expected):
    data_flags = [] if "--data" in arguments else ["--data", "chats.jsonl"]
    output = run_cli("train", *arguments.split(), *data_flags, *SHORT_RUN_FLAGS, exit_code=1)
    assert expected in output.splitlines()[-1]


def test_run_rl_discriminator_adds_reward_to_rounds(run_cli, bot, training):
    flags = ["--data", "chats.jsonl", "--promote", "--steps", "15", "--batch", "8"]
    output = run_cli("train", "discriminator", *flags, data_dir=bot.runner.settings.data_dir)
    assert "Version 1 is live" in output
    bot.add_rated_reply()
    bot.run_round()
    sampled_episode = training.dataset.rated[0].episode
    real_ids = bot.runner.policies.pretrained.renderer.encode_reply("I like tea.")[:6]
    episodes = [replace(sampled_episode, token_ids=real_ids), sampled_episode]
    real_reward, sampled_reward = training.calls[-1].config.extra_reward(episodes)
    assert 0.25 >= real_reward > 0 > sampled_reward >= -0.25


def test_run_rl_incompatible_model_is_rejected(run_cli, disabled_gate, tmp_path):
    (tmp_path / "other.txt").write_text("\n".join(f"\u5c71\u6c34{index}" for index in range(20)))
    run_cli("train", "mle", "--data", "lines.txt", *SEQ2SEQ_FLAGS)
    output = run_cli("train", "maligan", "--data", "other.txt", exit_code=1)
    assert "vocabulary covers only 0" in output

    self_play_command = ["train", "self-play", "--data", "chats.jsonl"]
    run_cli("train", "mle", "--data", "chats.jsonl", "--encoder", "none", *SEQ2SEQ_FLAGS)
    assert "has no encoder" in run_cli(*self_play_command, exit_code=1)

    run_cli("train", "mle", "--data", "chats.jsonl", *SEQ2SEQ_FLAGS)
    output = run_cli(*self_play_command, "--dull", "other.txt", exit_code=1)
    assert "dull replies are outside the model's vocabulary" in output


def test_run_rl_self_play_skips_overlong_opening(run_cli, disabled_gate, tmp_path):
    rows = ["prompt,reply", "Hi,Hello.", *(f"{f'{index} ' * 9000},Fine." for index in range(8))]
    (tmp_path / "long.csv").write_text("\n".join(rows))
    output = run_cli("train", "self-play", "--data", "long.csv", *SHORT_RUN_FLAGS)
    assert "Stored version 1" in output


def test_run_rl_edited_reward_does_not_resume(run_cli, tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(GATE_TARGET, raise_interrupt)
    command = ["train", "pg", "--data", "chats.jsonl", "--reward", "rewards.py:has_owls"]
    command += SHORT_RUN_FLAGS
    run_cli(*command, exit_code=130)
    assert "where it was interrupted" in run_cli(*command, exit_code=130)
    (tmp_path / "rewards.py").write_text("def has_owls(messages, reply): return -len(reply)")
    assert "where it was interrupted" not in run_cli(*command, exit_code=130)


def test_run_rl_reward_imports_sibling_model_and_app(run_cli, disabled_gate, tmp_path):
    (tmp_path / "model.py").write_text("WEIGHT = 3")
    (tmp_path / "app.py").write_text("from model import WEIGHT\nSCORE = 7 * WEIGHT")
    (tmp_path / "rewards.py").write_text(
        "import model\n"
        "def score(messages, reply):\n"
        "    import app\n"
        "    return app.SCORE + model.WEIGHT\n"
    )
    flags = ["--data", "chats.jsonl", "--reward", "rewards.py:score", *SHORT_RUN_FLAGS]
    output = run_cli("train", "pg", *flags)
    assert "step 2: reward 24.000" in output
    assert "Stored version 1" in output


def test_run_rl_prints_stop_reason_and_metrics(run_cli, disabled_gate):
    run_cli("train", "mle", "--data", "lines.txt", *SEQ2SEQ_FLAGS)
    flags = ["--least-entropy", "50", "--steps", "10", "--head-start", "0.2"]
    output = run_cli("train", "seqgan", "--data", "lines.txt", *flags)
    assert "Stopped after step 3, since the entropy fell under 50" in output
    assert re.search(r"held-out NLL [\d.]+ to [\d.]+, entropy .* distinct-2", output)


def test_run_rl_default_stops_before_gate_refuses(run_cli, monkeypatch):
    monkeypatch.setenv("RAPPORT_ABUSE_MODEL", "none")
    run_cli("train", "mle", "--data", "lines.txt", "--units", "words", *SEQ2SEQ_FLAGS)
    flags = ["--data", "lines.txt", "--steps", "40", "--batch", "16", "--rate", "0.01"]
    output = run_cli("train", "pg", *flags, "--from", "1")
    assert "under --min-entropy-ratio 0.8" in output
    assert "nats of variety" not in output
    output = run_cli("train", "pg", *flags, "--from", "1", "--min-entropy-ratio", "0")
    assert "It fails the gate: Its wording has" in output


def test_run_rl_seed_determines_transformer_samples(run_cli, disabled_gate, monkeypatch):
    def get_first_step(seed):
        output = run_cli("train", "pg", "--data", "chats.jsonl", *SHORT_RUN_FLAGS, "--seed", seed)
        return re.findall("step 1: .*", output)

    monkeypatch.setattr("model.engine.generation.getrandbits", random.getrandbits)
    assert get_first_step("7") == get_first_step("7") != get_first_step("8")
