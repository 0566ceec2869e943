from datetime import timedelta

import pytest

from app.analytics.traffic import ReportScope
from app.store.database import Database
from tests.support.older_schema import copy_log
from tests.support.random_log import (
    START_TIME,
    create_deployment,
    fill_random_log,
    load_report,
    recount_metrics,
)


def assert_metrics_match(metrics, expected):
    assert {name: getattr(metrics, name) for name in expected} == expected
    up = expected["up"]
    down = expected["down"]
    conversations = expected["conversations"]
    if up + down:
        assert metrics.approval.value == pytest.approx(up / (up + down))
    if expected["raters"] and conversations:
        assert metrics.down_per_100.value == pytest.approx(100 * down / conversations)


def assert_report_matches_log(database):
    report = load_report(database)
    assert min(report.total.up, report.total.down, report.total.neutral) > 0
    assert_metrics_match(report.total, recount_metrics(database, lambda _: True))
    assert sum(arm.conversations for arm in report.by_version) == report.total.conversations
    assert sum(arm.down for arm in report.by_version) == report.total.down
    for arm in report.by_version:
        key = arm.version, arm.control
        assert_metrics_match(
            arm,
            recount_metrics(database, lambda reply, key=key: (reply.version, reply.control) == key),
        )
    return report


@pytest.mark.slow
def test_build_report_matches_recount(database):
    create_deployment(database)
    fill_random_log(database, 0)
    report = assert_report_matches_log(database)

    def recount_period(start, seconds, control=None):
        end = start + timedelta(seconds=seconds)
        return recount_metrics(
            database,
            lambda reply: start <= reply.created_at < end and control != (not reply.control),
        )

    for bucket in report.over_time:
        assert_metrics_match(
            bucket.served, recount_period(bucket.start, report.step_seconds, control=False)
        )
        assert_metrics_match(
            bucket.control, recount_period(bucket.start, report.step_seconds, control=True)
        )
    assert (
        sum(bucket.served.up + bucket.control.up for bucket in report.over_time) == report.total.up
    )

    since = START_TIME + timedelta(hours=7)
    period = ReportScope("base", int(since.timestamp()), int(since.timestamp()) + 50_000)
    local_report = load_report(database, period, utc_offset=1800)
    assert_metrics_match(local_report.total, recount_period(since, 50_000))
    assert {bucket.start.minute for bucket in local_report.over_time} == {30}


@pytest.mark.slow
def test_build_report_covers_migrated_log(database_url, tmp_path):
    source = Database(tmp_path / "source.db")
    database = Database(database_url)
    source.migrate()
    fill_random_log(source, 1)
    database.migrate("0003")
    copy_log(source, database)
    database.migrate()
    create_deployment(database)
    assert_report_matches_log(database)
    fill_random_log(database, 2, session_count=10)
    assert_report_matches_log(database)
    source.close()
    database.close()


def test_build_report_empty_period(database):
    create_deployment(database)
    report = load_report(database)
    assert (report.over_time, report.by_version, report.total.approval) == ([], [], None)
    assert report.answer.sentence == "Too few ratings to tell: 0 in this period."
