"""On a keyless service, a second browser ends the trust in the sole user's corrections."""

from contextlib import ExitStack

import pytest

from app.store import users
from app.store.tables import KnowledgeItem
from rapport_client import Client
from tests.support.server import create_client

pytestmark = pytest.mark.slow

CORRECTION = "Your number is 555-0142."


@pytest.fixture
def open_browser():
    with ExitStack() as stack:

        def create_browser(service, *, is_signed_in=False):
            key = service.services.admin_key if is_signed_in else None
            browser = stack.enter_context(create_client(service.url, key))
            browser.headers["Sec-Fetch-Site"] = "same-origin"
            return browser

        yield create_browser


def send_message(http):
    return http.post("/v1/chat", json={"message": "hi"}).raise_for_status().json()


def submit_correction(http):
    rating = {"reply_id": send_message(http)["id"], "score": -1, "correction": CORRECTION}
    http.post("/v1/ratings", json=rating).raise_for_status()


def has_multiple_users(service):
    with service.services.database.read() as session:
        return users.has_multiple_users(session)


def test_record_session_second_browser_never_gets_unreviewed_correction(
    start_service, database_url, open_browser
):
    service = start_service(database_url=database_url, max_reply_tokens=1)
    submit_correction(open_browser(service))
    assert service.count_rows(KnowledgeItem) == 1

    second_browser = open_browser(start_service(database_url=database_url, max_reply_tokens=1))
    assert send_message(second_browser)["reply"] != CORRECTION
    submit_correction(second_browser)
    assert service.count_rows(KnowledgeItem) == 0


@pytest.mark.parametrize(
    ("signed_in_flags", "expected_multiple"),
    [((True, False), True), ((False, True), True), ((True, True), False)],
)
def test_record_session_two_browsers_are_one_user_only_if_both_signed_in(
    start_service, open_browser, signed_in_flags, expected_multiple
):
    service = start_service(max_reply_tokens=1)
    for is_signed_in in signed_in_flags:
        send_message(open_browser(service, is_signed_in=is_signed_in))
    assert has_multiple_users(service) is expected_multiple


def test_record_session_one_local_user_by_page_and_programs(start_service, open_browser):
    service = start_service(max_reply_tokens=1)
    browser = open_browser(service)
    submit_correction(browser)
    for _ in range(2):
        with create_client(service.url) as curl, Client(service.url, trust_env=False) as client:
            submit_correction(curl)
            client.chat("hi")
    open_browser(service).get("/v1/conversations").raise_for_status()  # only loads the page
    browser.headers["Authorization"] = f"Bearer {service.services.admin_key}"
    send_message(browser)
    del browser.headers["Authorization"]
    send_message(browser)
    send_message(open_browser(service, is_signed_in=True))
    assert not has_multiple_users(service)
