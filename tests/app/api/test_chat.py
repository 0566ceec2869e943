from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from app.store.tables import Conversation, Rating, Reply
from tests.support.service import parse_events


def get_prompt_contents(service, reply):
    return [message["content"] for message in service.get_logged_reply(reply["id"]).messages[1:]]


def get_conversation(service, conversation_id, **query):
    return service.http.get(f"/v1/conversations/{conversation_id}", params=query)


def test_send_message_uses_stored_history(service):
    first = service.send_chat("one")
    second = service.send_chat("two", conversation_id=first["conversation_id"])
    assert get_prompt_contents(service, second) == ["one", first["reply"], "two"]
    assert (
        service.get_logged_reply(second["id"]).history[0].content
        == service.services.settings.system_prompt
    )
    turns = get_conversation(service, first["conversation_id"]).json()["turns"]
    assert [(turn["message"], turn["reply"]) for turn in turns] == [
        ("one", first["reply"]),
        ("two", second["reply"]),
    ]


def test_send_message_streams_start_deltas_done(service):
    body = {"message": "hello", "seed": 3, "stream": True}
    with service.http.stream("POST", "/v1/chat", json=body) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        (first, start), *deltas, (last, done) = parse_events(response)
    assert (first, {name for name, _ in deltas}, last) == ("start", {"delta"}, "done")
    assert start.items() <= done.items()
    assert (
        "".join(data["delta"] for _, data in deltas)
        == done["reply"]
        == service.send_chat(seed=3)["reply"]
    )


def test_regenerate_reply_replaces_last_reply_and_keeps_rating(service):
    old_reply = service.send_chat("one")
    conversation_id = old_reply["conversation_id"]
    service.send_rating(reply_id=old_reply["id"], score=-1)
    rating_count = service.get_status()["ratings"]
    new_reply = service.http.post(f"/v1/conversations/{conversation_id}/regenerate").json()
    assert get_prompt_contents(service, new_reply) == ["one"]
    assert [turn["id"] for turn in get_conversation(service, conversation_id).json()["turns"]] == [
        new_reply["id"]
    ]
    next_reply = service.send_chat("two", conversation_id=conversation_id)
    assert get_prompt_contents(service, next_reply) == ["one", new_reply["reply"], "two"]
    assert service.get_status()["ratings"] == rating_count


def test_list_conversations_orders_by_last_use_and_paginates(service):
    first, _, _ = (service.send_chat(title, user="lister") for title in ("a", "b\n b", "c"))
    service.send_chat("more", user="lister", conversation_id=first["conversation_id"])

    def list_titles(**query):
        page = service.http.get("/v1/conversations", params={"user": "lister", **query})
        return [summary["title"] for summary in page.json()["data"]]

    assert list_titles() == ["a", "c", "b b"]
    assert list_titles(limit=1, offset=1) == ["c"]


def test_conversation_routes_hide_other_users_conversation(service):
    conversation_id = service.send_chat(user="ann")["conversation_id"]
    path, bob_params = f"/v1/conversations/{conversation_id}", {"user": "bob"}
    attempts = [
        service.http.get(path, params=bob_params),
        service.http.delete(path, params=bob_params),
        service.http.post(f"{path}/regenerate", json=bob_params),
        service.http.post(
            "/v1/chat", json={"message": "hi", "conversation_id": conversation_id, **bob_params}
        ),
    ]
    assert [attempt.status_code for attempt in attempts] == [404] * 4
    assert len(get_conversation(service, conversation_id, user="ann").json()["turns"]) == 1


@pytest.mark.slow
def test_delete_conversation_deletes_replies_and_ratings(service_on_each_database):
    service = service_on_each_database
    deleted_reply, retained_reply = service.send_chat(), service.send_chat()
    for reply in (deleted_reply, retained_reply):
        service.send_rating(reply_id=reply["id"], score=1)
        service.send_rating(conversation_id=reply["conversation_id"], score=1)
    assert (
        service.http.delete(f"/v1/conversations/{deleted_reply['conversation_id']}").status_code
        == 204
    )
    assert [service.count_rows(table) for table in (Conversation, Reply, Rating)] == [1, 1, 2]
    assert get_conversation(service, deleted_reply["conversation_id"]).status_code == 404


def test_send_message_learn_false_excludes_later_turns(service):
    default_reply = service.send_chat()
    conversation_id = default_reply["conversation_id"]
    private_reply = service.send_chat(conversation_id=conversation_id, learn=False)
    later_reply = service.send_chat(conversation_id=conversation_id)
    replies = (default_reply, private_reply, later_reply, service.send_completion(learn=False))
    assert [service.get_logged_reply(reply["id"]).learn for reply in replies] == [
        True,
        False,
        False,
        False,
    ]


@pytest.mark.slow
def test_send_message_conflicts_with_reply_in_progress(service, fake_sampler):
    conversation_id = service.send_chat()["conversation_id"]
    fake_sampler.block_after_tokens = 0
    body = {"message": "again", "conversation_id": conversation_id}
    with service.http.stream("POST", "/v1/chat", json=body | {"stream": True}) as response:
        rejected_response = service.http.post("/v1/chat", json=body)
        fake_sampler.released.set()
        assert list(parse_events(response))[-1][0] == "done"
    assert (rejected_response.status_code, rejected_response.json()["error"]["param"]) == (
        409,
        "conversation_id",
    )


def test_read_conversation_immediately_after_disconnect(service, fake_sampler, monkeypatch):
    wait_until_logged = service.services.chat.wait_until_logged

    async def release_sampler_and_wait(subject_id, timeout_seconds):
        fake_sampler.released.set()
        await wait_until_logged(subject_id)

    monkeypatch.setattr(service.services.chat, "wait_until_logged", release_sampler_and_wait)
    fake_sampler.forced_token_ids = service.services.policy.renderer.encode_reply("hello")[:1]
    fake_sampler.block_after_tokens = 1
    with service.http.stream("POST", "/v1/chat", json={"message": "hi", "stream": True}) as stream:
        (_, start), _ = islice(parse_events(stream), 2)
    response = get_conversation(service, start["conversation_id"]).raise_for_status()
    assert [turn["id"] for turn in response.json()["turns"]] == [start["id"]]


def test_send_message_during_shutdown(start_service):
    service = start_service()
    service.services.chat.backend.close()
    assert service.http.post("/v1/chat", json={"message": "hi"}).status_code == 503


def test_send_message_concurrent_turns_keep_full_history(service):
    conversation_id = service.send_chat()["conversation_id"]
    body = {"message": "again", "conversation_id": conversation_id}
    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(lambda _: service.http.post("/v1/chat", json=body), range(6)))
    assert {response.status_code for response in responses} <= {200, 409}
    turns = get_conversation(service, conversation_id).json()["turns"]
    assert len(turns) > 1
    assert [len(get_prompt_contents(service, turn)) for turn in turns] == list(
        range(1, 2 * len(turns), 2)
    )
