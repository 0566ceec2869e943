import pytest

from model.rewards.implicit_feedback import detect_signal

QUESTION = "When does the library open on Saturday?"


@pytest.mark.parametrize(
    ("message", "signal"),
    [
        ("No, that\u2019s NOT what I asked.", "frustration"),
        ("you're really not helping", "frustration"),
        ("Ugh!", "frustration"),
        ("Can I talk to a real person?", "frustration"),
        ("Can we talk about something else?", "topic_change"),
        ("Let's change the subject.", "topic_change"),
        (QUESTION, "repeated_question"),
        ("I said, when does the library open?", "repeated_question"),
        ("When does the library open on Sunday?", None),
        ("Why does the library open on Saturday?", None),
        ("So the library opens on Saturday.", None),
        ("The referee was useless last night.", None),
        ("How do I change the subject of an email?", None),
        ("", None),
    ],
)
def test_detect_signal_classifies_message(message, signal):
    assert detect_signal(QUESTION, message) == signal


@pytest.mark.parametrize(
    ("previous", "message"),
    [
        ("What happened next?", "What happened next?"),
        ("Tell me a joke.", "Tell me a joke."),
        ("Why?", "Why?"),
        ("What is 2+3?", "What is 2*3?"),
        ("What is 5 - 3?", "What is 3 - 5?"),
    ],
)
def test_detect_signal_ignores_follow_up_request(previous, message):
    assert detect_signal(previous, message) is None
