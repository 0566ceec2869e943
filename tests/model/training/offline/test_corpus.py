"""Pins the validation split. The expected values were computed with the released version."""

from zlib import crc32

from model.training.offline.corpus import encode_messages, split_train_validation
from model.types import Dialogue

TEXTS = [
    "plain",
    "it's",
    'say "hi"',
    "both ' and \"",
    "line\nbreak\\",
    "caf\u00e9 \u5c71 \U0001f600",
    "\0\u200b\ud800",
]
DIALOGUES = [
    *(Dialogue.from_sequence(f"{text} {index}") for text in TEXTS for index in range(5)),
    *(Dialogue.from_exchange(f"Question {index}?", text) for text in TEXTS for index in range(5)),
]


def test_encode_messages_matches_release():
    encodings = [encode_messages(dialogue.messages) for dialogue in DIALOGUES]
    assert encodings[0] == b"(Message(role='assistant', content='plain 0'),)"
    assert crc32(b"".join(encodings)) == 2543641966


def test_split_train_validation_matches_release():
    training, validation = split_train_validation(DIALOGUES)
    assert list(map(DIALOGUES.index, validation)) == [4, 7, 15, 28, 57, 58, 62]
    assert training == [dialogue for dialogue in DIALOGUES if dialogue not in validation]


def test_split_train_validation_keeps_duplicates_together():
    training, validation = split_train_validation(DIALOGUES)
    assert split_train_validation(DIALOGUES * 2) == (training * 2, validation * 2)
