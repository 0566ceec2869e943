from datetime import timedelta

import pytest

from app.store import raters
from app.store.database import Database
from app.store.tables import Rating
from tests.support.database_templates import copy_sqlite_template
from tests.support.log import make_reply
from tests.support.random_log import START_TIME, create_deployment, load_report


@pytest.fixture
def database(tmp_path):
    database = Database(copy_sqlite_template(tmp_path))
    yield database
    database.close()


def add_thumbs(database, version, up, down, *, hour=None, user="user-{}".format, **fields):
    """Add one conversation per rating, at `hour`, which defaults to the number `version`."""
    created_at = START_TIME + timedelta(hours=version if hour is None else hour)
    scores = [1] * up + [-1] * down
    replies = [
        make_reply(user(index), version=version, created_at=created_at, **fields)
        for index in range(up + down)
    ]
    flags = {"stands": True, "teaches": True, "unlearned": False}
    with database.write() as session:
        session.add_all(replies)
        session.flush()
        pairs = zip(replies, scores, strict=True)
        session.add_all(
            Rating(reply_id=reply.id, user=reply.user, score=score, **flags)
            for reply, score in pairs
        )


@pytest.mark.parametrize(
    ("up", "down", "finding", "expected_prefix"),
    [
        (45, 5, "better", "Yes: approval is 90% for v1, against 50% for v0 (+40 points, 95% "),
        (5, 45, "worse", "No, it is doing worse: approval is 10% for v1"),
        (30, 20, "unclear", "No clear change: approval is 60% for v1"),
        (19, 0, "too_few", "Too few ratings to tell: 19 for v1, and 50 for v0."),
        (0, 0, "too_few", "Too few ratings to tell: v1 is live, but has no ratings in this period"),
    ],
)
def test_summarize_report_matches_evidence(database, up, down, finding, expected_prefix):
    create_deployment(database, parents=[0])
    add_thumbs(database, 0, 25, 25)
    add_thumbs(database, 1, up, down)
    answer = load_report(database).answer
    assert answer.finding == finding
    assert answer.sentence.startswith(expected_prefix)


def test_summarize_report_only_live_version_rated(database):
    create_deployment(database, parents=[0])
    add_thumbs(database, 1, 20, 6)
    expected = "Too few ratings to tell: 26 for v1, and none for its ancestors in this period."
    assert load_report(database).answer.sentence == expected


def test_summarize_report_prefers_control_group(database):
    create_deployment(database, parents=[0])
    add_thumbs(database, 0, 10, 40)
    add_thumbs(database, 0, 10, 40, control=True)
    add_thumbs(database, 1, 40, 10)
    assert "different times" in load_report(database).answer.cautions[0]
    add_thumbs(database, 0, 40, 10, hour=1, control=True)
    answer = load_report(database).answer
    assert (answer.finding, answer.cautions) == ("unclear", [])
    assert "against 80% for the control group" in answer.sentence


def test_summarize_report_shows_recent_regression(database):
    create_deployment(database)
    for version, up in enumerate([10, 55, 30]):
        add_thumbs(database, version, up, 60 - up)
    answer = load_report(database).answer
    assert answer.sentence.startswith("Not lately: approval is 50% for v2, against 92% for v1")
    assert "against 17% for v0" in answer.cautions[0]


def test_summarize_report_shows_gradual_regression(database):
    create_deployment(database, parents=range(12))
    add_thumbs(database, 0, 12, 48)
    for version in range(1, 13):
        add_thumbs(database, version, *((18, 1) if version < 8 else (9, 10)))
    assert load_report(database).answer.sentence.startswith(
        "Not lately: approval is 47% for 3 versions"
    )


def test_summarize_report_flags_worse_live_version(database):
    create_deployment(database)
    for version, up, down in [(0, 50, 50), (1, 180, 20), (2, 0, 19)]:
        add_thumbs(database, version, up, down)
    assert "v2 alone fares worse: 0 up and 19 down." in load_report(database).answer.cautions


def test_compare_arms_pools_lineage_only(database):
    create_deployment(database, parents=[0, 1, 1, 3])
    for version, up, down in [(0, 20, 40), (1, 15, 0), (2, 0, 60), (3, 15, 0)]:
        add_thumbs(database, version, up, down)
    answer = load_report(database).answer
    assert answer.sentence.startswith("Yes: approval is 100% for v1 and v3, against 33% for v0")
    assert "v4 is live, but has no ratings in this period." in answer.cautions


def test_summarize_report_base_model_has_no_comparison(database):
    create_deployment(database, parents=[0], live_version=0)
    add_thumbs(database, 0, 5, 45)
    add_thumbs(database, 1, 45, 5)
    assert load_report(database).answer.finding == "no_comparison"


def test_build_report_caps_and_lists_dominant_rater(database):
    create_deployment(database, parents=[0])
    add_thumbs(database, 0, 40, 60)
    add_thumbs(database, 1, 90, 10)
    initial_report = load_report(database)
    add_thumbs(database, 1, 0, 500, user=lambda _: "flood")
    capped_report = load_report(database)
    (capped_rater,) = capped_report.floods
    live_metrics = capped_report.by_version[0]
    assert (capped_rater.user, capped_rater.ratings, capped_rater.counted_as) == (
        "flood",
        500,
        pytest.approx(10),
    )
    assert (live_metrics.down, live_metrics.conversations) == (510, 600)
    assert live_metrics.approval.value == pytest.approx(90 / 110)
    assert live_metrics.down_per_100.value == pytest.approx(100 * 20 / 110)
    assert capped_report.answer.finding == "better"
    with database.write() as session:
        raters.set_rater_status(session, "flood", "blocked")
    assert load_report(database) == initial_report


def test_build_report_caps_rater_across_versions(database):
    create_deployment(database, parents=range(8))
    for version in range(9):
        add_thumbs(database, version, 10, 0, user=f"user-{version}-{{}}".format)
        add_thumbs(database, version, 0, 10, user=lambda _: "flood")
    assert load_report(database).total.approval.value == pytest.approx(0.9)


def test_build_report_does_not_cap_sole_rater(database):
    create_deployment(database, parents=[0])
    add_thumbs(database, 0, 10, 40, user=lambda _: "owner")
    add_thumbs(database, 1, 40, 10, user=lambda _: "owner")
    report = load_report(database)
    assert (report.answer.finding, report.floods) == ("better", [])
    assert "only one rater" in report.answer.cautions[-1]


def test_build_report_widens_intervals_for_correlated_ratings(database):
    create_deployment(database, parents=[0])
    add_thumbs(database, 0, 30, 30)
    add_thumbs(database, 1, 30, 30, user=lambda index: f"user-{index // 10}")
    six_raters, sixty_raters = load_report(database).by_version
    for name in ("approval", "down_per_100"):
        wide, narrow = (getattr(metrics, name) for metrics in (six_raters, sixty_raters))
        assert wide.high - wide.low > 2 * (narrow.high - narrow.low)


def test_build_report_lists_newest_and_first_versions(database, monkeypatch):
    monkeypatch.setattr("app.analytics.report._MAX_LISTED_VERSIONS", 3)
    create_deployment(database, parents=range(5))
    for version in range(6):
        add_thumbs(database, version, 1, 0)
    report = load_report(database)
    assert [arm.version for arm in report.by_version] == [5, 4, 0]
    assert (report.versions_left_out, report.total.up) == (3, 6)
