import pytest

from model.nn.scoring import split_into_passes
from model.types import TokenizedExample


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ([], []),
        ([4, 6, 1], [[4, 6], [1]]),
        ([30, 2, 30], [[30], [2], [30]]),
        ([7, 1, 1, 1], [[7, 1, 1], [1]]),
    ],
    ids=["empty", "token-limit", "oversized-example", "padding-limit"],
)
def test_split_into_passes_respects_max_tokens(lengths, expected):
    examples = [TokenizedExample([5] * length, [6]) for length in lengths]
    assert [lengths[indices] for indices in split_into_passes(examples, 10)] == expected


def test_split_into_passes_counts_shared_prompt_once_if_packed():
    examples = [TokenizedExample([5] * 7 + [index], [6]) for index in range(4)]
    assert list(split_into_passes(examples, 10, is_packed=True)) == [slice(0, 3), slice(3, 4)]
