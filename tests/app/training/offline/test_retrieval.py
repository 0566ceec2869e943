"""A retrieval bot, from `rapport train retrieval` through serving, ratings and an edited sheet."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.support.custom_models import run_train_command
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[4]
SHEET = """question,answer
How do I pay?,By card.
How do I pay?,By cash.
How do I pay?,By cheque.
When are you open?,From ten to seven.
"""


@pytest.fixture
def train_retrieval(tmp_path):
    def run_command(sheet, *options):
        path = tmp_path / "sheet.csv"
        path.write_text(sheet)
        return run_train_command(
            tmp_path / "data", "retrieval", "--data", path, "--promote", *options
        )

    return run_command


def get_reply(service, message, version):
    """Wait until `version` is served, and return its greedy reply to `message`."""
    wait_until(lambda: service.send_chat(learn=False)["version"] == version, f"version {version}")
    return service.send_chat(message, temperature=0, learn=False)["reply"]


def test_build_retrieval_bot_edited_sheet_keeps_adapter_and_options(
    train_retrieval, start_bot, training, seeded
):
    train_retrieval(
        SHEET, "--representation", "tf-idf", "--fallback", "Call us.", "--match", "questions"
    )
    bot = start_bot(model="no/such-model", canary_share=0)
    training.is_real = True
    service = bot.service

    def measure_cheque_fraction(version):
        get_reply(service, "Hi", version)
        choices = service.send_completion("How do I pay?", n=8, seed=0, learn=False)["choices"]
        return sum(choice["message"]["content"] == "By cheque." for choice in choices) / 8

    assert measure_cheque_fraction(1) <= 0.5
    for index in range(48):
        user = f"u{index % 12}"
        reply = service.send_chat("How do I pay?", user=user)
        score = 1 if reply["reply"] == "By cheque." else -1
        service.send_rating(reply_id=reply["id"], user=user, score=score)
    assert service.compute_rescoring_error(service.get_logged_reply(reply["id"]), None) < 1e-5
    assert bot.run_round()["outcome"] == "promoted"
    assert measure_cheque_fraction(2) >= 0.8

    edited_sheet = SHEET.replace("answer\n", "answer\nAre you hiring?,Not now.\n").replace(
        "ten", "nine"
    )
    assert "Replies beside the fallback: 5 (2 new, 1 gone)." in train_retrieval(edited_sheet).output
    assert get_reply(service, "When are you open?", 4) == "From nine to seven."
    assert get_reply(service, "nine to seven", 4) == "Call us."
    assert measure_cheque_fraction(4) >= 0.8

    train_retrieval(edited_sheet, "--fresh", "--representation", "words")
    assert get_reply(service, "zebras", 5).startswith("Sorry")
    assert measure_cheque_fraction(5) <= 0.5


def test_chat_completions_logprobs_with_few_replies(train_retrieval, start_service):
    train_retrieval(SHEET, "--representation", "words")
    options = {"logprobs": True, "top_logprobs": 20, "ignore_eos": True, "max_tokens": 4}
    (choice,) = start_service().send_completion("When are you open?", **options)["choices"]
    assert choice["message"]["content"] == choice["logprobs"]["content"][0]["token"]


def test_build_retrieval_bot_missing_encoder_is_named(train_retrieval):
    result = train_retrieval(SHEET, "--encoder", "/no/such/directory")
    assert result.exit_code == 1
    assert "Can't load the sentence encoder /no/such/directory" in result.output


def test_train_retrieval_guide_commands_run(tmp_path, monkeypatch, start_service):
    """Each `curl` is followed by the part of its answer that the guide shows."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    guide = (ROOT / "docs/guides/retrieval.md").read_text()
    lines = "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)).splitlines()
    data_directory = tmp_path / "data"
    request_count = 0
    for line, next_line in zip(lines, [*lines[1:], ""], strict=True):
        match shlex.split(line, comments=True):
            case ["rapport", "train", *arguments]:
                result = run_train_command(data_directory, *arguments)
                assert result.exit_code == 0, result.output
                version = int(re.search(r"Version (\d+) is live", result.output)[1])
            case ["rapport", "serve"]:
                service = start_service()
            case [variable, "rapport", "serve"]:
                path = variable.removeprefix("RAPPORT_PASSAGES_FILE=")
                service = start_service(passages_file=path, data_dir=data_directory / "other")
                version = 0
            case ["curl", "localhost:8000/v1/chat", *_, "-d", body]:
                get_reply(service, "Hi", version)
                expected = json.loads(next_line.replace("# {..., ", "{"))
                assert (
                    expected.items() <= service.send_chat(**json.loads(body), temperature=0).items()
                )
                request_count += 1
            case ["cp", source, target]:
                Path(target).write_text(Path(source).read_text())
            case ["echo", row, ">>", target]:
                Path(target).write_text(f"{Path(target).read_text()}{row}\n")
            case words:
                assert not words
    assert request_count == 4
