import pytest

from app.worker.chat_activity import ChatActivity


@pytest.mark.parametrize(
    ("reply_times", "expected_times"),
    [
        ([], []),
        ([5, 12], range(5, 22)),
        (range(5, 200, 3), range(5, 125)),
        ([*range(5, 150), 170], [*range(5, 125), *range(170, 180)]),
    ],
    ids=["idle", "burst", "continuous", "burst after continuous"],
)
def test_should_postpone_until_idle_or_limit(reply_times, expected_times):
    times = iter(range(200))
    activity = ChatActivity(times.__next__)
    reply_numbers = [7 + sum(time <= now for time in reply_times) for now in range(200)]
    results = map(activity.should_postpone, reply_numbers)
    postponed = [now for now, is_postponed in enumerate(results) if is_postponed]
    assert postponed == list(expected_times)
