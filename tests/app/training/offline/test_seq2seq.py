"""A seq2seq bot, from `rapport train mle` through serving, ratings and swaps."""

from pathlib import Path
from shutil import copytree

import pytest
from sqlalchemy import select

from app.errors import StartupError
from app.store.artifacts import ADAPTER_FILE
from app.store.tables import Version
from app.training.offline.output import TrainingOutput
from app.training.offline.registry import VersionRegistry
from model.types import TokenizedExample
from tests.support.custom_models import (
    COLOURS,
    TINY_MODEL_FLAGS,
    run_train_command,
    write_dialogues,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    """A directory with `colours.jsonl`, and a store in which version 1 is a seq2seq bot."""
    directory = tmp_path_factory.mktemp("trained")
    data_path = write_dialogues(directory / "colours.jsonl")
    flags = [*TINY_MODEL_FLAGS, "--epochs", 12, "--backward", "--promote"]
    result = run_train_command(
        directory / "data", "mle", "--data", data_path, *flags, model="no/such-model"
    )
    assert "Version 1 is live." in result.output
    assert "validation" in result.output
    return directory


@pytest.fixture
def data_directory(trained_directory, tmp_path):
    return copytree(trained_directory / "data", tmp_path / "data")


def test_run_sft_first_version_needs_no_pretrained_model(data_directory, start_service):
    service = start_service(model="no/such-model")
    for noun, colour in COLOURS.items():
        reply = service.send_chat(f"What colour is the {noun}?", temperature=0)
        assert (reply["version"], reply["reply"][: len(colour) + 6]) == (1, f"It is {colour}")
    assert service.get_status()["model"] == "your own seq2seq bot"
    logged_reply = service.get_logged_reply(
        service.send_chat("\ud800 \ufdd0start " + "unheard " * 900, top_p=0.8)["id"]
    )
    assert service.compute_rescoring_error(logged_reply, None) < 1e-4
    assert not any((data_directory / "training").iterdir())


def test_chat_beam_search_logs_exact_logprobs(data_directory, start_service):
    service = start_service(beams=4)
    replies = [service.send_chat("And the snow?") for _ in range(2)]
    assert replies[0]["reply"] == replies[1]["reply"]
    assert replies[0]["reply"].startswith("It is white")
    assert service.compute_rescoring_error(service.get_logged_reply(replies[0]["id"]), None) < 1e-4


def test_run_round_trains_adapter_and_erasure_keeps_anchor(
    data_directory, start_bot, training, seeded
):
    training.is_real = True
    bot = start_bot(max_reply_tokens=12)
    for number in range(64):
        user = f"user-{number % 8}"
        reply = bot.service.send_chat(
            f"See the {list(COLOURS)[number % 5]}?", user=user, temperature=1
        )
        bot.service.send_rating(
            reply_id=reply["id"], user=user, score=1 if "?" in reply["reply"] else -1
        )
    round_result = bot.run_round()
    assert round_result["outcome"] == "promoted", round_result["reason"]
    logged_reply = bot.service.get_logged_reply(reply["id"])
    assert training.dataset.rated[-1].episode.logprobs == logged_reply.policy_logprobs

    policy = bot.service.services.policy
    preferred_example = TokenizedExample(
        logged_reply.prompt_ids, policy.renderer.encode_reply("It is white now, is it not?")
    )
    anchor_logprob = sum(policy.compute_logprobs(preferred_example, 1, bot.load_adapter(1)))
    assert (
        sum(policy.compute_logprobs(preferred_example, 1, bot.load_adapter(2)))
        > anchor_logprob + 0.3
    )

    training.is_real = False
    assert bot.post_admin("erasures", user="user-0")["versions"] == [2]
    bot.run_worker_iteration()
    assert (bot.get_version(1).state, bot.get_version(3).anchor) == ("kept", 1)


def test_promote_version_swaps_model_kind_during_round(trained_directory, start_bot, training):
    bot = start_bot()
    bot.add_rated_reply()
    assert bot.run_round()["version"] == 1
    settings = bot.runner.settings
    data_path = trained_directory / "colours.jsonl"

    def promote_custom_model():
        flags = [*TINY_MODEL_FLAGS, "--epochs", 1, "--promote"]
        run_train_command(
            settings.data_dir, "mle", "--data", data_path, *flags, model=settings.model
        )

    bot.add_rated_reply()
    training.during_training = promote_custom_model
    assert bot.run_round()["reason"].startswith("Another bot went live")
    assert bot.get_status("live_version", "new_ratings") == (2, 2)
    assert bot.service.send_chat()["version"] == 2
    assert [version["number"] for version in bot.list_admin("versions")] == [2, 1, 0]
    assert bot.post_admin("rollback") == {"live_version": 1}
    assert bot.service.send_chat()["version"] == 1
    assert bot.service.admin.post("/v1/chat", json={"message": "Hi", "version": 2}).is_success


def test_start_service_corrupt_custom_model_has_no_fallback(data_directory, start_service):
    (weights_path,) = data_directory.glob("versions/*/model.safetensors")
    weights_path.write_bytes(b"damaged")
    with pytest.raises(StartupError, match=r"custom model can't be loaded: .* fails its checksum"):
        start_service()


def test_publish_failed_case_blocks_promotion(trained_directory, data_directory, start_service):
    (data_directory / "cases.yaml").write_text("- {prompt: Hello, must_contain: purple}")
    data_path = trained_directory / "colours.jsonl"
    result = run_train_command(
        data_directory, "mle", "--data", data_path, "--from", 1, "--epochs", 1, "--promote"
    )
    assert result.exit_code == 1
    assert "It fails the gate" in result.output
    service = start_service()
    assert service.get_status()["live_version"] == 1
    with service.services.database.read() as session:
        assert session.scalars(select(Version.anchor).order_by(Version.number)).all() == [1, 2]


def test_train_mle_guide_command_runs(tmp_path, monkeypatch, start_service):
    monkeypatch.chdir(Path(__file__).parents[4])
    guide = Path("docs/guides/custom-models.md").read_text().splitlines()
    command = next(line for line in guide if line.startswith("rapport train"))
    result = run_train_command(tmp_path / "data", *command.split()[2:], "--minutes", 0.02)
    assert "Version 1 is live." in result.output
    assert start_service().send_chat("Hello!")["version"] == 1


def test_rollback_returns_only_to_previously_served_versions(
    trained_directory, data_directory, start_service
):
    for _ in range(2):
        run_train_command(
            data_directory,
            "mle",
            "--data",
            trained_directory / "colours.jsonl",
            "--from",
            1,
            "--epochs",
            1,
        )
    service = start_service()
    for number in (2, 3):
        service.promote_version(number)
    responses = [service.admin.post("/v1/admin/rollback") for _ in range(3)]
    assert [response.json().get("live_version") for response in responses] == [2, 1, None]
    assert responses[-1].status_code == 409


def test_store_output_does_not_copy_incompatible_adapter(data_directory, start_bot):
    bot = start_bot()
    bot.service.promote_version(0)
    bot.add_rated_reply()
    assert bot.run_round()["version"] == 2
    registry = VersionRegistry(bot.runner.settings, bot.database, bot.runner.artifacts)
    output = TrainingOutput("mle", registry.loader.load_custom_policy(1), None, replaced_anchor=1)
    assert len(registry.store_output(output, [], {})) == 1


def test_run_round_corrupt_anchor_retires_descendants(trained_directory, start_bot):
    bot = start_bot()
    settings = bot.runner.settings
    flags = ["--data", trained_directory / "colours.jsonl", "--minutes", 0.001, "--promote"]
    run_train_command(settings.data_dir, "mle", *flags, model=settings.model)
    bot.add_rated_reply()
    assert bot.run_round()["version"] == 2
    adapter_path = settings.data_dir / "versions" / bot.get_version(1).artifact / ADAPTER_FILE
    adapter_path.write_bytes(b"damaged")
    assert bot.run_round()["state"] == "failed"
    assert (bot.get_status("live_version"), bot.get_version(2).state) == (0, "retired")
    assert bot.run_round()["outcome"] == "promoted"
