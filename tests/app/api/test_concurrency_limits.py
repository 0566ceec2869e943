from contextlib import ExitStack

import pytest

from tests.support.server import create_client
from tests.support.waiting import wait_until

BODY = {"message": "hi", "stream": True}


def open_visitor(stack, service, address):
    http = stack.enter_context(create_client(service.url))
    http.headers["X-Forwarded-For"] = address
    http.get("/v1/conversations").raise_for_status()  # sets the cookie
    return http


def open_stream(stack, http):
    response = stack.enter_context(http.stream("POST", "/v1/chat", json=BODY))
    if not response.is_success:
        response.read()
    return response


def test_reserve_reply_limits_visitor_until_disconnect(start_service, fake_sampler):
    service = start_service(public=True, visitor_concurrent_replies=2)
    fake_sampler.block_after_tokens = 0
    with ExitStack() as stack:
        ann, bob = (open_visitor(stack, service, "203.0.113.1") for _ in range(2))
        first, second, third = (open_stream(stack, ann) for _ in range(3))
        assert [response.status_code for response in (first, second, third)] == [200, 200, 429]
        assert "This visitor has reached its limit of replies in progress (2)" in third.text
        assert ann.get("/v1/conversations").is_success
        assert open_stream(stack, bob).is_success
        assert all(open_stream(stack, service.admin).is_success for _ in range(3))
        first.close()
        wait_until(lambda: open_stream(stack, ann).is_success, "the reservation to be released", 10)


@pytest.mark.parametrize(
    ("settings", "expected_count"),
    [({"address_concurrent_replies": 3}, 3), ({"slots": 2, "queue_size": 2}, 2)],
)
def test_reserve_reply_limits_address(start_service, fake_sampler, settings, expected_count):
    service = start_service(public=True, **settings)
    fake_sampler.block_after_tokens = 0
    with ExitStack() as stack:

        def open_as_new_visitor(address):
            return open_stream(stack, open_visitor(stack, service, address))

        responses = [open_as_new_visitor("203.0.113.1") for _ in range(5)]
        assert sum(response.is_success for response in responses) == expected_count
        assert "This address has reached its limit" in responses[-1].text
        assert open_as_new_visitor("203.0.113.2").is_success


def test_reserve_reply_releases_after_error(start_service):
    service = start_service(public=True, visitor_concurrent_replies=1)
    body = {"message": "hi", "conversation_id": "missing"}
    assert [service.http.post("/v1/chat", json=body).status_code for _ in range(3)] == [404] * 3
