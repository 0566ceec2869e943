"""The dashboard's routes, through the client."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import get_args, get_type_hints, is_typeddict

import pytest

from app.store.tables import Rating
from rapport_client import Admin, RapportError
from rapport_client.dashboard_types import RatedPage, Report, Vote


@pytest.fixture(scope="module")
def admin(service):
    service.add_version(1)
    with Admin(service.url, service.services.admin_key, trust_env=False) as admin:
        yield admin


def assert_matches_type(response_body, expected_type):
    """Assert that `expected_type` has every field of `response_body`, and no other."""

    def check_value(value, hint):
        if isinstance(value, dict):
            (typed_dict,) = (option for option in (hint, *get_args(hint)) if is_typeddict(option))
            hints = get_type_hints(typed_dict)
            assert value.keys() == hints.keys()
            for name, field in value.items():
                check_value(field, hints[name])
        elif isinstance(value, list):
            for item in value:
                check_value(item, *get_args(hint))

    check_value(response_body, expected_type)


@pytest.mark.slow
def test_get_report_counts_both_chat_routes(service, admin):
    first = service.send_chat("Tell me about otters", user="ann")
    conversation_id = first["conversation_id"]
    service.send_rating(reply_id=first["id"], user="ann", score=-1, comment="Dull")
    service.post_json(f"/v1/conversations/{conversation_id}/regenerate", user="ann")
    service.promote_version(1)
    service.send_chat(conversation_id=conversation_id, user="ann")
    service.send_rating(conversation_id=conversation_id, user="ann", stars=4)
    service.send_rating(reply_id=service.send_completion(user="bob")["id"], user="bob", stars=3)
    history = [{"role": role, "content": "hi"} for role in ("user", "assistant", "user")]
    service.send_completion(messages=history, user="bob")
    service.send_rating(reply_id=service.send_completion(learn=False)["id"], score=-1)

    report = admin.report()
    names = "version", "up", "down", "neutral", "conversations"
    assert [[arm[name] for name in names] for arm in report["by_version"]] == [
        [1, 1, 0, 1, 1],
        [0, 0, 1, 0, 1],
    ]
    assert admin.report(since=datetime.now(UTC) + timedelta(hours=1))["by_version"] == []
    assert_matches_type(report, Report)
    page = admin.ratings(search="otter dull")
    assert [(item["reply_id"], item["superseded"]) for item in page["data"]] == [
        (first["id"], True)
    ]
    assert_matches_type(page, RatedPage)
    assert [item["user"] for item in admin.raters(search="BO", standing="ordinary")] == ["bob"]


@pytest.mark.slow
def test_record_vote_reveals_versions_and_changes_no_rating(service, admin):
    greedy_body = {"message": "hello", "temperature": 0, "max_tokens": 6}

    def post_greedy(path, **fields):
        return service.admin.post(path, json=greedy_body | fields).raise_for_status().json()

    texts = [post_greedy("/v1/chat", version=number, learn=False)["reply"] for number in (0, 1)]
    assert texts[0] != texts[1]
    initial_state, wins = (admin.report(), service.count_rows(Rating)), Counter()
    # Repeats until each version has come first. A fair shuffle fails this once in 2**39 runs.
    while len(wins) < 2:
        assert wins.total() < 40
        comparison = post_greedy("/v1/admin/comparisons", versions=[0, 1])
        assert comparison.keys() == {"id", "first", "second"}
        vote = admin.vote(comparison["id"], "first")
        assert [comparison[side] for side in ("first", "second")] == [
            texts[vote[f"{side}_version"]] for side in ("first", "second")
        ]
        wins[vote["first_version"]] += 1
    assert_matches_type(vote, Vote)
    assert admin.vote(comparison["id"], "first") == vote
    with pytest.raises(RapportError, match="can't change"):
        admin.vote(comparison["id"], "second")
    admin.compare("never voted on", 0, 1)
    admin.vote(admin.compare("hello", 1, 0)["id"], "tie")
    wins[admin.vote(admin.compare("hello", 1, 0)["id"], "second")["second_version"]] += 1
    tally = admin.vote_tally(1, 0)
    assert (tally["older_wins"], tally["newer_wins"], tally["ties"]) == (wins[0], wins[1], 1)
    assert (admin.report(), service.count_rows(Rating)) == initial_state


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("report?since=2020-01-02&until=2020-01-01", None, 400),
        ("report?since=yesterday", None, 400),
        ("report?since=0001-01-01T00:00:00%2B12:00&utc_offset_minutes=-720", None, 200),
        ("ratings?thumb=sideways", None, 400),
        ("ratings?search=%00%22&version=2147483647", None, 200),
        ("comparisons/tally?versions=1", None, 400),
        ("comparisons", {"message": "hi", "versions": [1, 1]}, 400),
        ("comparisons", {"message": " ", "versions": [0, 1]}, 400),
        ("comparisons", {"message": "hi", "versions": [0, 99]}, 404),
        ("comparisons/999/vote", {"choice": "tie"}, 404),
    ],
)
def test_admin_routes_validate_input_and_require_admin_key(service, admin, path, body, status):
    request = "POST" if body else "GET", f"/v1/admin/{path}"
    assert service.admin.request(*request, json=body).status_code == status
    assert service.http.request(*request, json=body).status_code == 401
