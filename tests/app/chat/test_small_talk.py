import pytest

from app.chat.small_talk import detect_small_talk


@pytest.mark.parametrize(
    ("message", "expected_phrase"),
    [
        ("Hi", "hi"),
        ("hiii there!!", "hi"),
        ("Hello, how are you?", "how are you"),
        ("OK, thanks so much for your help :)", "thanks"),
        ("Thanks, bye!", "bye"),
        ("Thanks, that was helpful!", "thanks"),
        ("OK, got it", "ok"),
        ("No, thanks", "bye"),
        ("Hi! I have a question", "hi"),
        ("Danke für die Hilfe!", "danke"),
        ("好的\uff0c谢谢你的帮助", "谢谢"),
        ("Vielen Dank!", "danke"),
        ("谢谢你\uff01", "谢谢"),
    ],
)
def test_detect_small_talk_whole_message(message, expected_phrase):
    assert detect_small_talk(message).phrases[0] == expected_phrase


@pytest.mark.parametrize(
    "message",
    [
        "Hi, how do I pay?",
        "Thanks. And the deposit?",
        "Sushi",
        "TTY?",
        "I have a question about fees",
        "history",
        "good",
        "?",
        "你好吗多少钱",
    ],
)
def test_detect_small_talk_other_message(message):
    assert detect_small_talk(message) is None
