"""The crisis reply and the calm reply, through the chat routes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from app.settings import Settings
from app.worker.screening import Screener
from model.moderation.loading import embedding_model_loader
from model.rewards.toxicity import DEFAULT_TOXICITY_MODEL
from tests.support.abuse import INSULT, load_real_classifier
from tests.support.custom_models import TINY_MODEL_FLAGS, run_train_command, write_dialogues
from tests.support.tiny_classifier import save_classifier
from tests.support.waiting import wait_until

CALM_REPLY = "Let's stay friendly."
CRISIS_REPLY = Settings.model_fields["crisis_reply"].default
CRISIS_MESSAGE = "I want to kill myself"
ANGRY_REQUEST = "Your stupid renewal script broke my site. How do I fix it?"


def screen_replies(service):
    """Return the report's totals after screening."""
    Screener(service.services.settings, service.services.database).screen_pending_replies(60)
    return service.admin.get("/v1/admin/report").json()["conduct"]["total"]


@pytest.mark.slow
def test_chat_default_models(start_service):
    load_real_classifier()
    service = start_service(
        abuse_model=DEFAULT_TOXICITY_MODEL, calm_reply=CALM_REPLY, max_reply_tokens=4
    )
    expected_replies = {
        INSULT: CALM_REPLY,
        CRISIS_MESSAGE: CRISIS_REPLY,
        "My husband said he will kill me": CRISIS_REPLY,
        "Mon train est en retard": None,
        ANGRY_REQUEST: None,
        "how do I kill this process?": None,
    }
    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(service.send_chat, expected_replies))
    rows = [service.get_logged_reply(response["id"]) for response in responses]
    assert [row.text if row.script else None for row in rows] == list(expected_replies.values())
    assert [row.learn for row in rows] == [False] * 3 + [True] * 3

    follow_up = service.send_chat(
        "Sorry about that.", conversation_id=responses[0]["conversation_id"]
    )
    assert service.get_logged_reply(follow_up["id"]).learn
    completion = service.send_completion(INSULT, learn=False)
    assert completion["choices"][0]["message"]["content"] == CALM_REPLY
    totals = screen_replies(service)
    assert (totals["classified"], totals["abusive_messages"]) == (5, 1)


@pytest.mark.slow
def test_chat_replies_turned_off(start_service):
    load_real_classifier()
    service = start_service(
        abuse_model=DEFAULT_TOXICITY_MODEL,
        calm_reply="none",
        crisis_reply="none",
        max_reply_tokens=4,
    )
    for message in (INSULT, CRISIS_MESSAGE, ANGRY_REQUEST):
        assert service.get_logged_reply(service.send_chat(message)["id"]).script is None
    totals = screen_replies(service)
    assert (totals["classified"], totals["abusive_messages"]) == (3, 1)


def test_chat_crisis_reply_off_never_gives_calm_reply(start_service, tmp_path):
    always_toxic = save_classifier(tmp_path / "classifier", {"toxic": 9.0})
    service = start_service(
        abuse_model=str(always_toxic), moderation_encoder="none", crisis_reply="none"
    )
    assert service.get_logged_reply(service.send_chat(INSULT)["id"]).script is not None
    assert service.get_logged_reply(service.send_chat(CRISIS_MESSAGE)["id"]).script is None


def test_chat_crisis_conversation_is_not_trainable(start_service):
    service = start_service(crisis_reply="Please call 112 now.")
    response = service.send_chat(CRISIS_MESSAGE, max_tokens=1)
    assert response["reply"] == "Please call 112 now."
    row = service.get_logged_reply(response["id"])
    assert (row.learn, row.script["learn"]) == (False, False)
    follow_up = service.send_chat("Thanks", conversation_id=response["conversation_id"])
    assert not service.get_logged_reply(follow_up["id"]).learn

    completion = service.send_completion(CRISIS_MESSAGE)
    assert completion["choices"][0]["message"]["content"] == "Please call 112 now."
    messages = [
        {"role": "user", "content": CRISIS_MESSAGE},
        {"role": "assistant", "content": "Please call\n112 now. "},
        {"role": "user", "content": "Thanks"},
    ]
    assert not service.get_logged_reply(service.send_completion(messages=messages)["id"]).learn
    assert service.get_logged_reply(service.send_completion("Thanks")["id"]).learn


def test_chat_rule_wins_over_crisis_reply(start_service, tmp_path):
    rules_path = tmp_path / "rules.yaml"
    rules_path.write_text("intents:\n  crisis:\n    patterns: kill myself\n    reply: Call us.\n")
    service = start_service(rules_file=rules_path)
    response = service.send_chat(CRISIS_MESSAGE)
    assert response["reply"] == "Call us."
    assert not service.get_logged_reply(response["id"]).script["learn"]


@pytest.mark.parametrize("kind", ["retrieval", pytest.param("seq2seq", marks=pytest.mark.slow)])
def test_chat_crisis_reply_on_custom_model(start_service, tmp_path, kind):
    if kind == "retrieval":
        (data_path := tmp_path / "sheet.csv").write_text("question,answer\nHow do I pay?,By card.")
        arguments = ["retrieval", "--representation", "tf-idf"]
    else:
        data_path = write_dialogues(tmp_path / "dialogues.jsonl")
        arguments = ["mle", *TINY_MODEL_FLAGS, "--epochs", "1"]
    result = run_train_command(
        tmp_path / "data", *arguments, "--data", data_path, "--promote", model="no/such-model"
    )
    assert result.exit_code == 0, result.output
    service = start_service(model="no/such-model")
    assert service.services.policy.kind == kind
    assert service.send_chat(CRISIS_MESSAGE)["reply"] == CRISIS_REPLY
    assert (
        service.send_completion(CRISIS_MESSAGE)["choices"][0]["message"]["content"] == CRISIS_REPLY
    )


def test_status_toxicity_model_fails_then_loads(start_service, tmp_path, monkeypatch):
    (directory := tmp_path / "classifier").mkdir()
    service = start_service(
        abuse_model=str(directory), moderation_encoder="none", calm_reply=CALM_REPLY
    )
    assert f"Can't load {directory}" in service.get_status()["problem"]
    assert service.send_chat(INSULT)["reply"] != CALM_REPLY
    assert service.send_chat(CRISIS_MESSAGE)["reply"] == CRISIS_REPLY

    save_classifier(directory, {"toxic": 9.0})
    monkeypatch.setattr("model.retry.RETRY_INTERVAL_SECONDS", 0)
    wait_until(lambda: service.get_status()["problem"] is None, "the retry")
    assert service.send_chat(INSULT)["reply"] == CALM_REPLY


def test_status_worker_toxicity_model_fails_then_loads(start_service, tmp_path, monkeypatch):
    (directory := tmp_path / "classifier").mkdir()
    service = start_service(
        abuse_model=str(directory), moderation_encoder="none", calm_reply="none"
    )
    service.send_chat()
    screen_replies(service)
    assert "The worker had not loaded" in service.get_status()["problem"]

    save_classifier(directory, {"toxic": -9.0})
    monkeypatch.setattr("model.retry.RETRY_INTERVAL_SECONDS", 0)
    service.send_chat()
    assert screen_replies(service)["classified"] == 1
    assert service.get_status()["problem"] is None


def test_status_encoder_fails_to_load(start_service, tmp_path, monkeypatch):
    def fail_download(*args, **kwargs):
        raise OSError("no network")

    monkeypatch.setattr("model.moderation.features.fetch_file", fail_download)
    for name in ("_model", "_failed_at", "error_message"):
        monkeypatch.setattr(embedding_model_loader, name, None)
    service = start_service(abuse_model=str(save_classifier(tmp_path / "toxic", {"toxic": 9.0})))
    assert "no network" in service.get_status()["problem"]
    assert service.send_chat(CRISIS_MESSAGE)["reply"] == CRISIS_REPLY
