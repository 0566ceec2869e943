import json

import pytest

from app.data_io.datasets import read_dialogues
from app.data_io.importer import ImportOptions, ImportSummary
from model.training.offline.mle import MaximumLikelihood
from model.types import Message, TokenizedExample
from tests.support.custom_models import TINY_MODEL_FLAGS, run_train_command, write_dialogues


@pytest.mark.slow
def test_run_sft_transformer_becomes_anchor(start_bot, training, tmp_path):
    bot = start_bot()
    settings = bot.runner.settings
    flags = ["--data", write_dialogues(tmp_path / "colours.jsonl"), "--epochs", 1, "--batch", 48]
    flags += ["--rate", 0.02, "--scheduled-sampling", 0.2, "--promote"]
    result = run_train_command(settings.data_dir, "mle", *flags, model=settings.model)
    assert "Version 1 is live." in result.output
    assert (bot.get_version(1).seed, bot.get_version(1).training_config["batch_size"]) == (0, 48)

    policy = bot.runner.policies.pretrained
    history = [Message("system", settings.system_prompt), Message("user", "And the sky?")]
    example = TokenizedExample(
        policy.renderer.render_prompt(history, 200).ids,
        policy.renderer.encode_reply("It is blue now."),
    )
    base_logprob = sum(policy.compute_logprobs(example, 1, bot.load_adapter(0)))
    assert sum(policy.compute_logprobs(example, 1, bot.load_adapter(1))) > base_logprob + 2
    assert bot.get_status("live_version") == 1
    bot.add_rated_reply()
    assert bot.get_version(bot.run_round()["version"]).anchor == 1
    assert training.calls[-1].initial_state.ref_adapter.to_bytes() == bot.load_adapter(1).to_bytes()


@pytest.mark.slow
def test_run_sft_resumed_matches_uninterrupted(tmp_path, monkeypatch):
    data_path = write_dialogues(tmp_path / "colours.jsonl")
    original_step = MaximumLikelihood.step
    step_indices = []

    def interrupt_fifth_step(method, step_index, progress):
        step_indices.append(step_index)
        if len(step_indices) == 5:
            raise KeyboardInterrupt
        return original_step(method, step_index, progress)

    def train_in(store_name):
        flags = ["--data", data_path, *TINY_MODEL_FLAGS, "--epochs", 1]
        return run_train_command(tmp_path / store_name, "mle", *flags).output

    def read_weights(store_name):
        return next(tmp_path.glob(f"{store_name}/versions/*/model.safetensors")).read_bytes()

    monkeypatch.setattr("model.training.offline.loop._CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(MaximumLikelihood, "step", interrupt_fifth_step)
    assert "Interrupted" in train_in("resumed")
    assert "from where it was interrupted" in train_in("resumed")
    assert step_indices[:7] == [0, 1, 2, 3, 4, 4, 5]
    train_in("uninterrupted")
    assert read_weights("resumed") == read_weights("uninterrupted")


@pytest.mark.parametrize(
    ("file_name", "content", "expected"),
    [
        ("faq.csv", "Our FAQ\n\nQuestion;Answer\nHours?;Nine to five\n", ["Nine to five"]),
        ("faq.txt", "question\tanswer\nHours?\tNine to five\n", ["Nine to five"]),
        ("lines.txt", "\ufeffone, two\r\n\r\n[three]\r\n", ["one, two", "[three]"]),
        ("rated.csv", "prompt,response,stars\nHi,good,5\nHi,bad,1\nHi,unrated,\n", ["good"]),
        ("pairs.jsonl", json.dumps({"prompt": "Hi", "chosen": "yes", "rejected": "no"}), ["yes"]),
    ],
)
def test_read_dialogues_keeps_only_positive_replies(tmp_path, file_name, content, expected):
    path = tmp_path / file_name
    path.write_text(content)
    dialogues = read_dialogues(None, [path], ImportOptions(), ImportSummary())
    assert [reply for dialogue in dialogues for _, reply in dialogue.iter_exchanges()] == expected


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ("a,b\n1,2\n", [], "no header names a prompt"),
        ("prompt,response,stars\nHi,bad,1\nHi,worse,1\n", ["--scale=1:5"], "no reply to imitate"),
        ("prompt,response\nHi,Ho\n", ["--hidden", 7], "even hidden size"),
        ("prompt,response\nHi,Ho\n", ["--hidden", 8, "--from", 1], "neither --from"),
        ("prompt,response\nHi,Ho\n", ["--from", 9], "There is no version 9"),
        ("prompt,response\nHi,Ho\n", ["--encoder", "none", "--backward"], "with an encoder"),
    ],
)
def test_run_sft_invalid_input_names_cause(tmp_path, content, flags, expected):
    (tmp_path / "data.csv").write_text(content)
    result = run_train_command(tmp_path / "store", "mle", "--data", tmp_path / "data.csv", *flags)
    assert result.exit_code == 1
    assert expected in result.output


def test_read_dialogues_drops_approved_toxic_correction(tmp_path):
    def make_export_line(correction):
        rating = {"user": "ann", "score": -1, "correction": correction, "review": "approved"}
        reply = {
            "type": "reply",
            "id": correction,
            "user": "ann",
            "messages": [{"role": "user", "content": "Hi"}],
            "text": "Hm",
            "ratings": [rating],
        }
        return json.dumps(reply)

    path = tmp_path / "export.jsonl"
    path.write_text(f"{make_export_line('rude')}\n{make_export_line('kind')}")
    (dialogue,) = read_dialogues(None, [path], ImportOptions(), ImportSummary(), "rude".__eq__)
    assert dialogue.messages[-1].content == "kind"
