"""A reply that began before its user's erasure is never stored, on any replica."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from app.store import erasure, users
from app.store.tables import Conversation, Reply
from tests.support.log import add_reply


@pytest.mark.parametrize("path", ["/v1/chat", "/v1/chat/completions"])
@pytest.mark.slow
def test_check_not_erased_discards_a_reply_on_another_replica(
    start_service, database_url, monkeypatch, path
):
    replica, other_replica = (start_service(database_url=database_url) for _ in range(2))
    preprocessor, started, released = replica.services.chat.preprocessor, Event(), Event()
    prepare_request = preprocessor.prepare_request

    def prepare_after_release(*arguments, **options):
        started.set()
        released.wait()
        return prepare_request(*arguments, **options)

    monkeypatch.setattr(preprocessor, "prepare_request", prepare_after_release)
    messages = [{"role": "user", "content": "my secret"}]
    body = {"message": "my secret"} if path == "/v1/chat" else {"messages": messages}
    with ThreadPoolExecutor(1) as pool:
        response = pool.submit(replica.http.post, path, json=body | {"user": "bob"})
        try:
            assert started.wait(60)
            other_replica.admin.post("/v1/admin/erasures", json={"user": "bob"}).raise_for_status()
            # A new request under the same name must not admit the earlier one.
            later_reply_id = other_replica.send_completion(user="bob")["id"]
        finally:
            released.set()
    assert response.result().status_code == 409
    assert (replica.count_rows(Reply), replica.count_rows(Conversation)) == (1, 0)
    assert replica.get_logged_reply(later_reply_id)


@pytest.mark.slow
def test_erase_user_waits_for_a_write_that_passed_the_fence(database):
    with database.write() as session:
        user_id = users.register_user(session, "bob")

    def erase_user():
        with database.write() as session:
            return erasure.erase_user(session, "bob", "base")

    with ThreadPoolExecutor(1) as pool, database.write() as session:
        users.check_not_erased(session, user_id)
        erasure_future = pool.submit(erase_user)
        with pytest.raises(TimeoutError):
            erasure_future.result(timeout=0.3)
        add_reply(session, "bob")
    assert erasure_future.result().replies == 1
