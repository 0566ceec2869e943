"""Rules in front of the policy, through the service."""

from pathlib import Path

import pytest
from openai import OpenAI

from app.errors import StartupError
from tests.support.service import parse_events

EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "examples"
RULES_TEMPLATE = "intents:\n  hours:\n    patterns: [opening hours]\n    reply: [{}]\n"


@pytest.fixture
def rules_path(tmp_path):
    path = tmp_path / "data" / "rules.yaml"
    path.parent.mkdir()
    path.write_text(RULES_TEMPLATE.format("Nine to five."))
    return path


@pytest.mark.slow
def test_chat_rule_reply_is_rated_but_not_trained_on(rules_path, start_bot, training):
    bot = start_bot(max_reply_tokens=2)
    rule_reply = bot.service.send_chat("Your opening hours?", user="ann")
    assert (rule_reply["reply"], rule_reply["rule"]["intent"]) == ("Nine to five.", "hours")
    bot.service.send_rating(reply_id=rule_reply["id"], user="ann", score=1)
    assert bot.get_status("ratings", "new_ratings") == (1, 0)

    generated_reply_id = bot.add_rated_reply(conversation_id=rule_reply["conversation_id"])
    bot.run_round()
    (row,) = training.dataset.rated
    assert row.episode.token_ids == bot.service.get_logged_reply(generated_reply_id).token_ids
    assert not training.dataset.unrated


def test_chat_rule_reply_propagates_learn_false(rules_path, start_service):
    service = start_service()
    rule_reply = service.send_chat("opening hours", learn=False)
    assert not service.get_logged_reply(
        service.send_chat(conversation_id=rule_reply["conversation_id"])["id"]
    ).learn


def test_chat_reloads_rules_and_keeps_last_valid_file(rules_path, start_service):
    service = start_service()
    rules_path.write_text(RULES_TEMPLATE.format("Always."))
    assert service.send_chat("opening hours")["reply"] == "Always."
    rules_path.write_text(RULES_TEMPLATE.format("Never.").replace("reply", "replys"))
    assert service.send_chat("opening hours")["reply"] == "Always."
    assert "line 4" in service.get_status()["problem"]
    with pytest.raises(StartupError, match="line 4"):
        start_service()
    rules_path.unlink()
    assert service.send_chat("opening hours")["rule"] is service.get_status()["problem"] is None


def test_chat_streams_rule_reply_on_both_routes(start_service):
    service = start_service(rules_file=EXAMPLES_DIRECTORY / "eliza.yaml")
    message = "I miss my dog"
    with service.http.stream(
        "POST", "/v1/chat", json={"message": message, "stream": True}
    ) as response:
        streamed_text = "".join(
            data["delta"] for name, data in parse_events(response) if name == "delta"
        )
    with OpenAI(base_url=f"{service.url}/v1", api_key="none") as client:
        messages = [{"role": "user", "content": message}]
        chunks = client.chat.completions.create(model="rapport", messages=messages, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == streamed_text
    assert "your dog" in streamed_text


def test_chat_crisis_reply_wins_over_slot_filling(start_service):
    service = start_service(rules_file=EXAMPLES_DIRECTORY / "booking.yaml", crisis_reply="Call us.")
    first = service.send_chat("I want to book a table")
    assert first["source"] == "rule"
    response = service.send_chat("I want to kill myself", conversation_id=first["conversation_id"])
    assert (response["reply"], response["source"]) == ("Call us.", "moderation")


def test_completions_task_header_skips_rules(rules_path, start_service):
    service = start_service()
    message = "### Task: opening hours <chat_history>"
    assert service.send_completion(message)["rule"]
    body = {"messages": [{"role": "user", "content": message}]}
    task_response = service.http.post(
        "/v1/chat/completions", json=body, headers={"X-Rapport-Task": "title"}
    )
    assert task_response.json()["rule"] is None
