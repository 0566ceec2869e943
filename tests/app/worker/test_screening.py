"""Screening of new exchanges, and its use in reports and as implicit feedback."""

from datetime import timedelta

import pytest
from sqlalchemy import func, select

from app.analytics.conversation_metrics import Counts, compute_conversation_metrics
from app.analytics.traffic import ReportScope
from app.settings import Settings
from app.store import conversations, erasure, raters, screenings
from app.store.columns import get_current_time
from app.store.copying import copy_rows
from app.store.database import Database
from app.store.screenings import Screening
from app.store.tables import Rating
from app.worker import screening
from app.worker.screening import Screener
from tests.support.abuse import INSULT, WordClassifier
from tests.support.log import add_reply, make_reply

COMPLAINT = "That is not what I asked."
QUESTION = "When does the library open?"
CURRENT_RATING_FLAGS = {"stands": True, "teaches": True, "unlearned": True}


@pytest.fixture
def classifier(monkeypatch):
    classifier = WordClassifier()
    monkeypatch.setattr(screening, "load_toxicity_classifier", lambda name: classifier)
    monkeypatch.setattr(screening, "classify_messages", lambda texts, *_: ["abuse"] * len(texts))
    return classifier


def make_history(*texts):
    return [
        {"role": ("user", "assistant")[index % 2], "content": text}
        for index, text in enumerate(texts)
    ]


def add_exchange(session, *texts, user="ann", conversation=None, **changes):
    return add_reply(session, user, conversation, messages=make_history(*texts), **changes)


def screen_and_count(database):
    Screener(Settings(moderation_encoder="none"), database).screen_pending_replies(60)
    with database.read() as session:
        return compute_conversation_metrics(session, ReportScope("base", 0, 2**40))


def test_screen_pending_replies_attributes_signals_and_counts_once(database, classifier):
    with database.write() as session:
        add_exchange(session, QUESTION, conversation="c", version=1)
        superseded_reply = add_exchange(session, QUESTION, conversation="c", version=2)
        superseded_reply.superseded = True
        add_exchange(session, QUESTION, conversation="c", version=2, text=INSULT)
        add_exchange(session, f"{INSULT} {COMPLAINT}", conversation="c", version=3)
        add_exchange(session, "hello", user="bob", version=3, text="Good day.\n")
        add_exchange(session, "hello", "Good day.", "New topic, please.", user="bob", version=4)
        add_exchange(
            session, "hello", "Good day.", COMPLAINT, user="eve", version=4
        )  # not her reply
        add_exchange(session, "hello", "Good day.", COMPLAINT, user="bob", learn=False)
        add_exchange(session, INSULT, imported=True)
        session.add(Rating(conversation_id="c", user="ann", score=1, **CURRENT_RATING_FLAGS))
    metrics = screen_and_count(database)
    assert metrics.total == Counts(7, 6, 2, 1, 1, 1, 7, 1, 1, 1, 0)
    signals = {
        row.version: (row.frustration, row.topic_changes, row.repeated_questions)
        for row in metrics.by_version
    }
    assert signals == {1: (0, 0, 1), 2: (1, 0, 0), 3: (0, 1, 0), 4: (0, 0, 0)}

    classifier.scored_texts.clear()
    assert screen_and_count(database) == metrics
    assert classifier.scored_texts == []


def test_screen_pending_replies_limits_backlog_and_finds_late_commit(
    database, classifier, monkeypatch
):
    for name, value in {
        "_MAX_INITIAL_BACKLOG": 20,
        "_LATE_COMMIT_WINDOW": 3,
        "_MAX_SCAN_RANGE": 18,
    }.items():
        monkeypatch.setattr(screening, name, value)
    with database.write() as session:
        session.add_all(make_reply(number=number) for number in [*range(1, 99), 100])
    assert screen_and_count(database).total.replies == 22
    with database.write() as session:
        session.add(make_reply(number=99))
    assert screen_and_count(database).total.replies == 23


def test_list_implicit_negatives_excludes_rated_and_blocked_and_caps_raters(database, classifier):
    with database.write() as session:
        reply_by_user = {}
        for index, user in enumerate(["ann", "rates", "rates all", "blocked", *["flood"] * 4]):
            reply_by_user[user] = add_exchange(
                session, "hello", user=user, conversation=f"c{index}"
            )
            add_exchange(session, COMPLAINT, user=user, conversation=f"c{index}")
        session.add(
            Rating(
                reply_id=reply_by_user["rates"].id, user="rates", score=1, **CURRENT_RATING_FLAGS
            )
        )
        session.add(Rating(conversation_id="c2", user="rates all", score=1, **CURRENT_RATING_FLAGS))
        raters.set_rater_status(session, "blocked", "blocked")
    assert screen_and_count(database).total.frustration == 7
    with database.read() as session:
        assert sorted(screenings.list_implicit_negatives(session, 0, 9).values()) == [
            "ann",
            *["flood"] * 4,
        ]
        assert sorted(screenings.list_implicit_negatives(session, 0, 2).values()) == [
            "ann",
            "flood",
        ]
        assert screenings.list_implicit_negatives(session, 1, 9) == {}


def test_screenings_are_copied_and_deleted_with_replies(database, classifier, tmp_path):
    with database.write() as session:
        add_exchange(session, "hello", conversation="c")
        add_exchange(session, "hello", user="bob")
    metrics = screen_and_count(database)
    copy = Database(tmp_path / "copy.db")
    copy.migrate()
    with database.read() as source, copy.write() as target:
        copy_rows(source, target)
        assert compute_conversation_metrics(target, ReportScope("base", 0, 2**40)) == metrics
    copy.close()

    with database.write() as session:
        conversations.delete_conversation(session, "c", "ann")
        assert session.scalars(select(Screening.user)).all() == ["bob"]
    erasure.delete_expired_batch(database, get_current_time() + timedelta(days=1), keep_rated=False)
    with database.read() as session:
        assert session.scalar(select(func.count()).select_from(Screening)) == 0


@pytest.mark.parametrize("weight", [0.3, 0])
def test_run_round_trains_on_implicit_negative_once(start_bot, training, weight):
    bot = start_bot(signal_weight=weight)
    first_reply = bot.service.send_chat(user="ann")
    bot.service.send_chat(COMPLAINT, user="ann", conversation_id=first_reply["conversation_id"])
    outcomes = [bot.run_round()["outcome"] for _ in range(2)]
    assert outcomes == ["promoted" if weight else "skipped", "skipped"]
    negatives = [
        (negative.episode.text, negative.weight)
        for call in training.calls
        for negative in call.dataset.implicit_negatives
    ]
    assert negatives == ([(first_reply["reply"], weight)] if weight else [])
