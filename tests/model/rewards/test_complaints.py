import pytest

from model.rewards.complaints import classify_comment, is_about_manner


@pytest.mark.parametrize(
    ("comment", "expected"),
    [
        ("That isn\u2019t right", {"wrong"}),
        ("These are last year's prices", {"out_of_date"}),
        ("Not what I asked", {"off_topic"}),
        ("Wrong, and TOO LONG", {"wrong", "too_long"}),
        ("Not wrong, but rude", {"tone"}),
        ("Hmm", {"other"}),
    ],
)
def test_classify_comment_finds_complaints(comment, expected):
    assert classify_comment(comment) == expected


@pytest.mark.parametrize(
    "comment", ["too long", "Correct, but way too wordy.", "Rude tone", "Please be more concise"]
)
def test_is_about_manner_accepts_length_and_tone(comment):
    assert is_about_manner(comment)


@pytest.mark.parametrize(
    "comment",
    [None, "", "bad", "Too long and wrong", "My transfer takes too long", "Rude, and not helpful"],
)
def test_is_about_manner_rejects_content(comment):
    assert not is_about_manner(comment)
