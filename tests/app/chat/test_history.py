import pytest

from app.chat.history import load_history, truncate_messages
from model.types import Message

ZERO_TOKEN_MESSAGE = "\ufdd0" * 99_998 + "Hi"


def test_chat_stores_each_oversized_message_once(service_on_each_database):
    service = service_on_each_database
    conversation_id = None
    for _ in range(3):
        reply = service.send_chat(ZERO_TOKEN_MESSAGE, conversation_id=conversation_id, max_tokens=1)
        conversation_id = reply["conversation_id"]
        logged_reply = service.get_logged_reply(reply["id"])
        assert [message.content for message in logged_reply.history[1:]] == [ZERO_TOKEN_MESSAGE]
    assert (
        service.services.policy.renderer.render_prompt(logged_reply.history, 10_000).ids
        == logged_reply.prompt_ids
    )


def test_complete_drops_oversized_earlier_turns(service):
    turn = [{"role": "user", "content": ZERO_TOKEN_MESSAGE}, {"role": "assistant", "content": "a"}]
    reply = service.send_completion(messages=[*turn, {"role": "user", "content": "last"}])
    assert [message.content for message in service.get_logged_reply(reply["id"]).history[1:]] == [
        "last"
    ]


def test_load_history_stops_at_max_characters_and_keeps_learn_false(service):
    conversation_id = service.send_chat("a" * 50, learn=False, user="ann")["conversation_id"]
    second = service.send_chat("b", conversation_id=conversation_id, user="ann")
    max_characters = len(second["reply"]) + 50
    with service.services.database.read() as session:
        history = load_history(session, conversation_id, "ann", "c", None, max_characters)
    assert [message.content for message in history.messages] == ["b", second["reply"], "c"]
    assert not history.learnable


@pytest.mark.parametrize(
    ("max_characters", "expected"), [(4, "s1a2b3c"), (3, "s2b3c"), (2, "s2b3c"), (1, "s3c")]
)
def test_truncate_messages_drops_whole_turns(max_characters, expected):
    roles = ["system", *["user", "assistant"] * 3]
    messages = [Message(role, text) for role, text in zip(roles, "s1a2b3c", strict=True)]
    truncated = truncate_messages(messages, max_characters)
    assert "".join(message.content for message in truncated) == expected
