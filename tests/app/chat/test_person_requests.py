import pytest

from app.chat.person_requests import detect_person_request


@pytest.mark.parametrize(
    "message",
    [
        "Can I talk to a human?",
        "I\u2019d like to speak with someone, please",
        "This is useless. Get me a real person!",
        "how do i contact customer support",
        "Put me through to an agent",
        "I need to speak to somebody about my order",
        "AGENT",
        "human please",
        "Ich möchte mit einem Mitarbeiter sprechen",
        "Quiero hablar con una persona",
        "Je voudrais parler à quelqu'un, s'il vous plaît",
        "أريد التحدث إلى موظف",
        "我要转人工客服",
    ],
)
def test_detect_person_request_matches(message):
    assert detect_person_request(message)


@pytest.mark.parametrize(
    "message",
    [
        "How do I talk to a person I like?",
        "How do I talk to my manager about a raise?",
        "I don't want to talk to a human",
        "Are you a real person?",
        "Can I transfer money to someone?",
        "Can I transfer it to someone else?",
        "Define these: agent, broker, dealer",
        "I need a human resources policy",
        "Write a poem about a robot who wants to talk to a human",
        "什么是人工智能",
        "i " * 499 + "x",
        "",
    ],
)
def test_detect_person_request_ignores_other_messages(message):
    assert detect_person_request(message) is None
