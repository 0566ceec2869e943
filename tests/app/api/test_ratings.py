from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from app.store.tables import Rating
from tests.support.service import parse_events


def list_revisions(service, reply):
    query = select(Rating.score, Rating.stands).where(Rating.reply_id == reply["id"])
    with service.services.database.read() as session:
        return [tuple(row) for row in session.execute(query.order_by(Rating.id))]


def get_conversation(service, reply):
    return service.http.get(f"/v1/conversations/{reply['conversation_id']}").json()


@pytest.mark.parametrize(("stars", "score"), [(1, -1), (3, 0), (4, 0.5), (5, 1)])
def test_to_rating_value_maps_stars_to_score(service, stars, score):
    assert service.send_rating(reply_id=service.send_chat()["id"], stars=stars)["score"] == score


def test_upsert_rating_appends_revision(service):
    reply = service.send_chat()
    service.send_rating(reply_id=reply["id"], score=1, comment="good", correction="better")
    service.send_rating(reply_id=reply["id"], score=-1)
    rating = get_conversation(service, reply)["turns"][0]["rating"]
    assert (rating["score"], rating["comment"], rating["correction"]) == (-1, None, None)
    assert list_revisions(service, reply) == [(1, False), (-1, True)]


@pytest.mark.parametrize("location", ["params", "json"])
def test_withdraw_reply_rating_is_idempotent(service, location):
    reply = service.send_chat(user="ann")
    service.send_rating(reply_id=reply["id"], user="ann", score=1)
    for _ in range(2):
        path, user = f"/v1/ratings/{reply['id']}", {location: {"user": "ann"}}
        assert service.http.request("DELETE", path, **user).status_code == 204
    assert list_revisions(service, reply) == [(1, False), (None, False)]


def test_withdraw_conversation_rating_clears_rating(service):
    reply = service.send_chat()
    service.send_rating(conversation_id=reply["conversation_id"], stars=5)
    assert get_conversation(service, reply)["rating"]["score"] == 1
    service.http.delete(f"/v1/conversations/{reply['conversation_id']}/rating").raise_for_status()
    assert get_conversation(service, reply)["rating"] is None


def test_upsert_rating_allows_only_own_or_operator_reply(service):
    def get_rating_status(reply):
        body = {"reply_id": reply["id"], "user": "bob", "score": 1}
        return service.http.post("/v1/ratings", json=body).status_code

    assert (
        get_rating_status(service.send_chat(user="ann")),
        get_rating_status(service.send_chat()),
    ) == (404, 200)


@pytest.mark.slow
def test_upsert_rating_concurrent_duplicates_store_one(service_on_each_database):
    service = service_on_each_database
    reply = service.send_chat()
    with ThreadPoolExecutor(20) as pool:
        ids = set(
            pool.map(lambda _: service.send_rating(reply_id=reply["id"], score=1)["id"], range(20))
        )
    assert len(ids) == 1
    assert list_revisions(service, reply) == [(1, True)]


@pytest.mark.slow
def test_upsert_rating_concurrent_changes_leave_one_current(service_on_each_database):
    service = service_on_each_database
    reply = service.send_chat()
    with ThreadPoolExecutor(20) as pool:
        list(
            pool.map(
                lambda index: service.send_rating(reply_id=reply["id"], score=index / 20), range(20)
            )
        )
    assert [is_current for _, is_current in list_revisions(service, reply)] == [False] * 19 + [True]


@pytest.mark.slow
def test_upsert_rating_during_stream_under_load(service_on_each_database):
    service = service_on_each_database
    body = {"messages": [{"role": "user", "content": "hello"}], "stream": True, "max_tokens": 6}

    def chat_and_rate(index):
        with service.http.stream("POST", "/v1/chat/completions", json=body) as response:
            for _, chunk in parse_events(response):
                if index % 2 or chunk["choices"][0]["finish_reason"]:
                    return service.send_rating(reply_id=chunk["id"], score=1)
        return None

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(chat_and_rate, range(48)))
    assert service.get_status()["ratings"] == 48


@pytest.mark.slow
def test_sanitize_text_replaces_nul_and_surrogates(service_on_each_database, fake_sampler):
    service, invalid_text, sanitized_text = (
        service_on_each_database,
        "a\0b\ud83dc",
        "a\ufffdb\ufffdc",
    )
    fake_sampler.forced_token_ids = service.services.policy.renderer.encode_reply("x\0y")
    reply = service.send_chat(invalid_text)
    service.send_rating(
        reply_id=reply["id"], score=-1, comment=invalid_text, correction=invalid_text
    )
    (turn,) = get_conversation(service, reply)["turns"]
    assert (
        turn["message"]
        == turn["rating"]["comment"]
        == turn["rating"]["correction"]
        == sanitized_text
    )
    assert turn["reply"] == reply["reply"] == "x\ufffdy"
    assert (
        service.get_logged_reply(service.send_completion(invalid_text, stop=["\0"])["id"])
        .history[-1]
        .content
        == sanitized_text
    )
    assert service.http.get("/v1/conversations/a%00b").status_code == 404
