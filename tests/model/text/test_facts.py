import pytest

from model.text.facts import FactChecker

SOURCE = """Hiring costs $55 a day, with a deposit of $1,200.00. Return it within 30 days, from 9am.
Two helmets are included, at 15% off. We opened on March 5, 2019 at 12 Mill Street, and close on
Sundays. Error E101 needs firmware 2.10. See https://www.example.com/Hire or mail help@example.com.
Call 555-0100.

| Country | Price in euros |
| --- | --- |
| Sweden | 34 |"""


@pytest.mark.parametrize(
    "reply",
    [
        SOURCE,
        "It is **$55** a day, or 55 dollars. The deposit is $1200.",
        "You have thirty days, and get 2 helmets. This one is popular. Feel free to ask.",
        "That is 15 percent off, since the 5th of March.",
        "Shipping to Sweden costs €34.",
        "See [the page](https://example.com/Hire), or example.com.",
        "Steps:\n1. Visit Mill Street.\n2. Pay.\n3. Ride.",
        "You may come, but not on a Sunday, e.g. for error e101.",
    ],
)
def test_find_unsupported_facts_accepts_restatement(reply):
    assert FactChecker(SOURCE).find_unsupported_facts(reply) == []


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("It costs $5.", "5 dollar"),
        ("It costs $55.50.", "55.50 dollar"),
        ("It costs £55.", "55 pound"),
        ("It costs $30.", "30 dollar"),
        ("It costs forty-five dollars.", "45 dollar"),
        ("It costs $55 million.", "million"),
        ("It is free.", "free"),
        ("Return it within 30 months.", "30 month"),
        ("Return it within one week.", "1 week"),
        ("We close at 9 pm.", "9 pm"),
        ("We opened on March 12.", "12 march"),
        ("We opened in May.", "may"),
        ("We close on Mondays.", "monday"),
        ("Update to 2.1.", "2.1"),
        ("That is error E102.", "e102"),
        ("Call 555-0199.", "555-0199"),
        ("We are at 30 Mill Street.", "30 Mill Street"),
        ("We are on Baker Road.", "Baker Road"),
        ("See https://example.com/prices.", "example.com/prices"),
        ("See example.org.", "example.org"),
        ("Mail sales@example.com.", "sales@example.com"),
        ("42.", "42"),
        ("42. That is all.", "42"),
        ("价格是\uff19\uff19元。", "99 yen"),
        ("需要三十天。", "三十"),
    ],
)
def test_find_unsupported_facts_rejects_invention(reply, expected):
    assert FactChecker(SOURCE).find_unsupported_facts(reply) == [expected]
