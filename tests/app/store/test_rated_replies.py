from concurrent.futures import ThreadPoolExecutor
from math import inf

from sqlalchemy import text

from app.store import conversations, counters, rated_replies, raters, ratings, search
from app.store.rated_replies import RatingFilters
from app.store.ratings import RatingTarget, RatingValue
from tests.support.log import add_ratings, add_reply


def add_rated_reply(database, user, value, conversation=None, **fields):
    with database.write() as session:
        reply = add_reply(session, user, conversation, **fields)
        ratings.upsert_rating(session, target := RatingTarget(user, True, reply_id=reply.id), value)
    return target


def load_page(database, limit=100, offset=0, **filters):
    with database.read() as session:
        return rated_replies.list_rated_replies(
            session, "base", RatingFilters(**filters), limit, offset
        )


def list_matching_users(database, **filters):
    search.index_pending_ratings(database, inf)
    return [row.user for row in load_page(database, **filters).data]


def test_list_rated_replies_matches_term_prefixes(database):
    messages = [
        {"role": "system", "content": "secret"},
        {"role": "user", "content": "Crème brûlée?"},
    ]
    add_rated_reply(
        database, "ann", RatingValue(1), messages=messages, text="Whisk the EGGS. 我喜欢猫"
    )
    add_rated_reply(
        database, "bob", RatingValue(-1, "Wrong: Straße", "Use duck eggs"), text="ПРИВЕТ, it's 100%"
    )
    expected = {
        "creme BRULEE": ["ann"],
        "egg": ["bob", "ann"],
        "eggs duck": ["bob"],
        "eggs nothing": [],
        "strasse": ["bob"],
        "привет": ["bob"],
        "喜欢": ["ann"],
        "bob": ["bob"],
        "it's": ["bob"],
        "wh": [],
        "secret": [],
        "%": [],
        '"eggs" OR duck*': [],
        "eggs':* & !(\\ \0": ["bob", "ann"],
    }
    assert {query: list_matching_users(database, search=query) for query in expected} == expected


def test_search_index_drops_replaced_and_deleted_ratings(database):
    changed_target, withdrawn_target, _ = (
        add_rated_reply(database, name, RatingValue(1, "first"), name) for name in "abc"
    )
    assert list_matching_users(database, search="first") == ["c", "b", "a"]
    with database.write() as session:
        ratings.upsert_rating(session, changed_target, RatingValue(1, "second"))
        ratings.withdraw_rating(session, withdrawn_target)
        conversations.delete_conversation(session, "c", "c")
    assert (
        list_matching_users(database, search="first"),
        list_matching_users(database, search="second"),
    ) == ([], ["a"])
    with database.read() as session:
        assert session.scalar(text("SELECT count(*) FROM rating_words")) == 1


def test_index_pending_ratings_reports_backlog_and_runs_concurrently(database, monkeypatch):
    monkeypatch.setattr(search, "_BATCH_SIZE", 4)
    add_ratings(database, 0, [(f"user-{index}", 1) for index in range(40)])
    search.index_pending_ratings(database, 0)
    page = load_page(database, search="hello")
    assert (page.total, page.unsearched, page.data[0].user) == (4, 36, "user-39")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(search.index_pending_ratings, [database] * 3, [inf] * 3))
    page = load_page(database, search="hello")
    assert (page.total, page.unsearched) == (40, 0)


def test_list_rated_replies_applies_filters(database):
    add_rated_reply(database, "ann", RatingValue(0.5, "fine"), "talk", version=3)
    add_rated_reply(database, "bob", RatingValue(-1, None, "better"), version=3, imported=True)
    add_rated_reply(database, "cat", RatingValue(0), version=3, base="another")
    with database.write() as session:
        add_reply(session, "ann", "talk", text="last seen", version=4)
        ratings.upsert_rating(
            session, RatingTarget("ann", True, conversation_id="talk"), RatingValue(-1)
        )
    assert [
        (row.source, row.version, row.whole_conversation, row.reply)
        for row in load_page(database).data
    ] == [
        ("served", 4, True, "last seen"),
        ("other_model", 3, False, "hi"),
        ("imported", None, False, "hi"),
        ("served", 3, False, "hi"),
    ]
    for filters, expected in [
        ({"thumb": "up"}, ["ann"]),
        ({"thumb": "down"}, ["ann", "bob"]),
        ({"thumb": "down", "user": "bob"}, ["bob"]),
        ({"thumb": "neutral"}, ["cat"]),
        ({"remark": "comment"}, ["ann"]),
        ({"remark": "correction"}, ["bob"]),
        ({"source": "served"}, ["ann", "ann"]),
        ({"source": "imported"}, ["bob"]),
        ({"source": "other_model"}, ["cat"]),
        ({"version": 3}, ["ann"]),
    ]:
        assert list_matching_users(database, **filters) == expected, filters


def test_list_rated_replies_caps_total(database, monkeypatch):
    monkeypatch.setattr(rated_replies, "_MAX_COUNTED_ROWS", 4)
    add_ratings(database, 0, [(name, 1) for name in "abcdef"])
    pages = [load_page(database, 2, offset) for offset in (0, 2, 4)]
    assert [row.user for page in pages for row in page.data] == list("fedcba")
    assert [(page.total, page.more_than_total) for page in pages] == [
        (4, True),
        (6, False),
        (6, False),
    ]


def test_list_raters_filters_by_name_and_status(database):
    add_ratings(database, 0, [("Ann", 1), ("Ann", 1), ("joanna", 1), ("anna", 1), ("100%", 1)])
    with database.write() as session:
        raters.set_rater_status(session, "anna", "blocked")
    counters.compact_counters(database)

    def list_names(offset=0, **filters):
        with database.read() as session:
            return [row.user for row in raters.list_raters(session, 9, offset, **filters)]

    assert list_names(name_filter="ANN") == ["Ann", "joanna", "anna"]
    assert list_names(2, name_filter="ann") == list_names(status="blocked") == ["anna"]
    assert list_names(name_filter="%") == ["100%"]
    assert list_names(name_filter="ann", status="ordinary") == ["Ann", "joanna"]
