from dataclasses import asdict

import pytest

from model.evaluation.cases import check_cases
from model.evaluation.gate_case import GateCase

REFUNDS = GateCase("Refunds?", must_contain=("30 days",), must_not_contain=("can't",))
HOURS = GateCase("Hours?", must_contain=("nine",))


def test_check_cases_names_missing_and_forbidden_text():
    assert check_cases([REFUNDS], ["Within 30 DAYS."], None).passed
    check = check_cases([REFUNDS], ["We can\u2019t."], None)
    assert not check.passed
    assert '"Refunds?" lacks "30 days" and contains "can\'t"' in check.detail


@pytest.mark.parametrize(
    ("reply", "parent_reply", "expected"),
    [
        ("Soon.", "Within 30 days.", False),
        ("Soon.", "Later.", True),
        ("Within 30 days.", "Later.", True),
        ("We can't.", "Later.", False),  # a further violation of a case that already fails
        ("Later.", "We can't.", True),
    ],
)
def test_check_cases_fails_only_on_regression(reply, parent_reply, expected):
    assert check_cases([REFUNDS], [reply], [parent_reply]).passed == expected


def test_check_cases_quotes_regression_and_not_older_failure():
    check = check_cases([REFUNDS, HOURS], ["Soon.", "Ten."], ["Later.", "Nine."])
    assert check.detail == 'It fails 2 of your 2 cases: the reply to "Hours?" lacks "nine".'


def test_check_cases_lists_failures_of_candidate_and_parent():
    cases = [REFUNDS, HOURS, GateCase("Name?", must_contain=("Rapport",))]
    check = check_cases(cases, ["Soon.", "Nine.", "Rapport"], ["Later.", "Ten.", "Rapport"])
    assert check.passed
    assert 'it fails 1 of your 3 cases: the reply to "Refunds?"' in check.detail
    lacks_days = ['lacks "30 days"']
    assert asdict(check)["failures"] == [
        {"prompt": "Refunds?", "violations": lacks_days, "parent_violations": lacks_days},
        {"prompt": "Hours?", "violations": [], "parent_violations": ['lacks "nine"']},
    ]
