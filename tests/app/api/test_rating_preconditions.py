import pytest


def assert_stale(response):
    assert (response.status_code, response.json()["error"]["code"]) == (409, "stale_rating")


def test_upsert_rating_rejects_stale_expected_rating_id(service):
    reply = service.send_chat()
    subject = {"reply_id": reply["id"]}
    first = service.send_rating(**subject, score=1, expected_rating_id=None)
    second = service.send_rating(
        **subject, score=-1, correction="Better", expected_rating_id=first["id"]
    )
    for stale_id in (None, first["id"]):
        body = subject | {"score": 1, "expected_rating_id": stale_id}
        assert_stale(service.http.post("/v1/ratings", json=body))
    conversation = service.admin.get(f"/v1/conversations/{reply['conversation_id']}").json()
    assert conversation["turns"][0]["rating"]["id"] == second["id"]
    assert service.send_rating(**subject, score=1)["score"] == 1


@pytest.mark.parametrize(
    ("field", "key", "path"),
    [
        ("reply_id", "id", "/v1/ratings/{}"),
        ("conversation_id", "conversation_id", "/v1/conversations/{}/rating"),
    ],
)
def test_withdraw_rating_rejects_stale_expected_rating_id(service, field, key, path):
    subject_id = service.send_chat()[key]
    rating_id = service.send_rating(**{field: subject_id}, score=1)["id"]

    def withdraw_rating(expected_id):
        params = {"expected_rating_id": expected_id}
        return service.http.delete(path.format(subject_id), params=params)

    assert_stale(withdraw_rating("null"))
    assert_stale(withdraw_rating(rating_id + 1))
    invalid = withdraw_rating("latest")
    assert (invalid.status_code, invalid.json()["error"]["param"]) == (400, "expected_rating_id")
    assert withdraw_rating(rating_id).status_code == 204
    assert_stale(withdraw_rating(rating_id))
    assert withdraw_rating("null").status_code == 204
