"""Importing Open WebUI's ratings, from its export and from a fake of its API."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import pytest

from app.store.pending_import import open_import
from app.worker.open_webui import OpenWebUiSync

MESSAGE_TREE = {
    "m1": {"role": "user", "content": "Hi", "parentId": None},
    "m2": {"role": "assistant", "content": "Go away", "parentId": "m1"},
    "m3": {"role": "assistant", "content": "Hello", "parentId": "m1"},
    "m4": {"role": "user", "content": "Why?", "parentId": "m3"},
    "m5": {"role": "assistant", "content": "Because", "parentId": "m4"},
}


def make_feedback(
    message_id, rating, updated_at=1_790_000_000, user="u1", tree=MESSAGE_TREE, **data
):
    return {
        "id": f"f-{message_id}",
        "user_id": user,
        "type": "rating",
        "data": {"rating": rating, **data},
        "meta": {"chat_id": "c1", "message_id": message_id},
        "snapshot": tree and {"chat": {"chat": {"history": {"messages": tree}}}},
        "updated_at": updated_at,
    }


def send_message(service, message_id, text="Hi", task="", user="u1"):
    headers = {"X-Rapport-User": user, "X-Rapport-Message-Id": message_id, "X-Rapport-Task": task}
    body = {"messages": [{"role": "user", "content": text}]}
    response = service.http.post("/v1/chat/completions", json=body, headers=headers)
    return service.get_logged_reply(response.raise_for_status().json()["id"])


@pytest.fixture
def fake_open_webui():
    """Serves `records` as the feedback list, two per page, and logs the requested `pages`.

    `overrides` maps the last segment of a path to a status and a body.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            name = url.path.rpartition("/")[2]
            status = 200 if self.headers["Authorization"] == "Bearer sk" else 401
            if url.path == "/api/v1/evaluations/feedbacks/list":
                page = int(parse_qs(url.query)["page"][0])
                server.pages.append(page)
                newest = sorted(server.records, key=lambda record: -record["updated_at"])
                body = {"items": newest[2 * page - 2 : 2 * page], "total": len(newest)}
            elif url.path == "/api/v1/evaluations/feedbacks/all/ids":
                body = [{"id": record["id"]} for record in server.records]
            else:
                assert url.path == f"/api/v1/users/{name}"
                body = {"id": name}
            status, content = server.overrides.get(name, (status, json.dumps(body)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(content.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.records = []
        server.pages = []
        server.overrides = {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_parse_feedback_extracts_the_rated_branch(store, write_file):
    records = [
        make_feedback("m2", "-1", reason="too_short", comment="Rude"),
        make_feedback("m5", 1),
        make_feedback("m3", 1, tree=None),
        make_feedback("m3", 1) | {"data": None, "meta": None},
    ]
    output = store.run_import(write_file(json.dumps(records)))
    assert "no copy of their chat: 1" in output
    assert "no rating of a message: 1" in output
    first, second = store.export_rows()
    assert first["ratings"][0]["comment"] == "too short: Rude"
    assert [turn["content"] for turn in second["messages"]] == ["Hi", "Hello", "Why?"]
    store.run_import(write_file([make_feedback("m5", -1, updated_at=1_790_000_001)]))
    assert "Nothing was new" in store.run_import(write_file(json.dumps(records)))
    assert store.list_replies() == [("Hi", "Go away", -1), ("Why?", "Because", 1, -1)]
    cycle = MESSAGE_TREE | {"m1": MESSAGE_TREE["m1"] | {"parentId": "m2"}}
    assert "cycle" in store.run_failing_import(write_file([make_feedback("m2", 1, tree=cycle)]))


@pytest.mark.slow
def test_parse_feedback_rates_the_logged_reply(start_service, get_store, write_file):
    service = start_service()
    reply = send_message(service, "m2")
    get_store(service).run_import(write_file([make_feedback("m2", 1)]))
    assert get_store(service).list_replies() == [("Hi", reply.text, 1)]


@pytest.mark.slow
def test_chat_completions_frontend_tasks_are_not_trainable(service):
    title = send_message(service, "m2", task="title_generation")
    assert (title.learn, title.frontend_id, title.user) == (False, None, "u1")
    assert send_message(service, "m2", "### Task: answer from these sources").learn
    unmarked = "### Task:\nName it.", "### Task:\nName it.\n<chat_history>Hi</chat_history>"
    assert [
        service.get_logged_reply(service.send_completion(text)["id"]).learn for text in unmarked
    ] == [
        True,
        False,
    ]


@pytest.mark.slow
def test_fetch_ratings_feeds_the_next_round(start_bot, training, fake_open_webui):
    bot = start_bot(open_webui_url=fake_open_webui.url, open_webui_key="sk")
    reply = send_message(bot.service, "m2")
    send_message(bot.service, "m3", user="u2")
    # The last three are of another model, of another user's reply, and made up.
    fake_open_webui.records += [
        make_feedback(*fields) for fields in (("m2", 1), ("m9", 1), ("m3", -1), ("m2", 7))
    ]
    assert bot.run_round()["outcome"] == "promoted"
    (rated,) = training.dataset.rated
    assert (rated.rater, rated.score, rated.episode.token_ids) == ("u1", 1, reply.token_ids)
    assert bot.run_round()["outcome"] == "skipped"
    fake_open_webui.records[0] = make_feedback("m2", -1)  # within the same second
    bot.run_round()
    assert [row.score for row in training.dataset.rated] == [-1]


@pytest.mark.slow
def test_fetch_ratings_stops_at_known_records(start_service, fake_open_webui):
    service = start_service(open_webui_url=fake_open_webui.url, open_webui_key="sk")
    for index in range(7):
        send_message(service, f"m{index}")
        fake_open_webui.records.append(
            make_feedback(f"m{index}", 1, updated_at=1_790_000_000 + 60 * index)
        )
    fetcher = OpenWebUiSync(service.services.settings, service.services.database)
    fetcher.fetch_ratings()
    assert service.get_status()["ratings"] == 7
    fake_open_webui.pages.clear()
    fetcher.fetch_ratings()
    assert fake_open_webui.pages == [1]


@pytest.mark.slow
def test_fetch_ratings_wrong_key_is_logged_and_stops_no_round(start_bot, fake_open_webui, caplog):
    bot = start_bot(open_webui_url=fake_open_webui.url, open_webui_key="wrong")
    bot.add_rated_reply()
    assert bot.run_round()["outcome"] == "promoted"
    assert "RAPPORT_OPEN_WEBUI_KEY must be" in caplog.text
    assert "RAPPORT_OPEN_WEBUI_KEY must be" in bot.get_status("problem")
    restarted_bot = start_bot()  # without the integration
    restarted_bot.run_worker_iteration()
    assert restarted_bot.get_status("problem") is None


def start_synced_service(start_service, fake_open_webui, **settings):
    """Return a service with the fetched ratings of the messages m0 to m2, and its fetcher."""
    service = start_service(open_webui_url=fake_open_webui.url, open_webui_key="sk", **settings)
    for index in range(3):
        send_message(service, f"m{index}")
        fake_open_webui.records.append(make_feedback(f"m{index}", 1, 1_790_000_000 + 60 * index))
    fetcher = OpenWebUiSync(service.services.settings, service.services.database)
    fetcher.fetch_ratings()
    assert service.get_status()["ratings"] == 3
    return service, fetcher


def test_fetch_ratings_withdraws_deleted_feedback(start_service, database_url, fake_open_webui):
    service, fetcher = start_synced_service(
        start_service, fake_open_webui, database_url=database_url
    )
    records = fake_open_webui.records
    del records[0]
    fetcher.fetch_ratings()
    assert service.get_status()["ratings"] == 2

    # m0 is rated again, and the record of m1 is replaced by one with the same value.
    records[0] = make_feedback("m1", 1, 1_790_000_200) | {"id": "second-m1"}
    records.append(make_feedback("m0", 1, 1_790_000_200) | {"id": "second-m0"})
    fetcher.fetch_ratings()
    assert service.get_status()["ratings"] == 3

    records.clear()  # while the worker is stopped
    OpenWebUiSync(service.services.settings, service.services.database).fetch_ratings()
    assert service.get_status()["ratings"] == 0


def test_fetch_ratings_failure_withdraws_nothing(start_service, fake_open_webui):
    service, fetcher = start_synced_service(start_service, fake_open_webui)
    fake_open_webui.records.clear()
    for overrides, expected_problem in (
        ({"list": (200, "<html>")}, "ratings can't be fetched"),
        ({"ids": (500, "[]")}, "answers with status 500"),
        ({"ids": (200, '[{"id": "f-m0"}, {"id"')}, "deleted ratings can't be detected"),
        ({"u1": (403, "{}")}, "RAPPORT_OPEN_WEBUI_KEY"),
    ):
        fake_open_webui.overrides = overrides
        fetcher.fetch_ratings()
        status = service.get_status()
        assert status["ratings"] == 3
        assert expected_problem in status["problem"]
    fake_open_webui.overrides = {"u1": (400, "{}")}  # another instance, which lacks the user
    fetcher.fetch_ratings()
    status = service.get_status()
    assert (status["ratings"], status["problem"]) == (3, None)


def test_fetch_ratings_yields_to_running_import(start_service, database_url, fake_open_webui):
    service, fetcher = start_synced_service(
        start_service, fake_open_webui, database_url=database_url
    )
    send_message(service, "m3")
    fake_open_webui.records.append(make_feedback("m3", 1, 1_790_000_200))
    with open_import(service.services.database, undo=False, dry_run=False):
        fetcher.fetch_ratings()
    assert service.get_status()["ratings"] == 3
    fetcher.fetch_ratings()
    assert service.get_status()["ratings"] == 4
