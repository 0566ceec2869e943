"""/v1/admin/topics."""

from datetime import timedelta

import pytest

from app.store import erasure
from app.store.columns import get_current_time
from app.store.tables import TopicQuestion
from app.worker.screening import Screener
from tests.support.inbox import REFUND_QUESTIONS, Inbox

HOURS = "What are your opening hours?"


@pytest.fixture
def inbox(start_service):
    return Inbox(start_service(model="none"))


def test_list_topics_ranks_and_describes_failures(database_url, start_service):
    inbox = Inbox(start_service(model="none", database_url=database_url))
    assert inbox.list_topics() == []
    for question in REFUND_QUESTIONS:
        inbox.ask(question)
    inbox.ask(HOURS, "bob", -1, "Out of date, and too long")
    inbox.ask(HOURS, "cy", 1)
    inbox.ask("Is there parking nearby?", score=1)
    inbox.ask("What is my secret?", learn=False)

    refunds, hours, parking = inbox.list_topics()
    assert refunds["label"] in REFUND_QUESTIONS
    assert {example["message"] for example in refunds["examples"]} == set(REFUND_QUESTIONS)
    assert (refunds["fallback_count"], refunds["needs"]) == (3, "answer")
    assert sum(point["failure_count"] for point in refunds["trend"]) == 3
    assert (hours["question_count"], hours["thumbs_down_count"]) == (2, 1)
    assert hours["complaints"] == {"out_of_date": 1, "too_long": 1}
    assert (hours["needs"], hours["suggestion"]["text"]) == ("link", "We open at nine.")
    assert (parking["gain"], parking["open_count"]) == (0, 0)
    [conversation] = inbox.get_json(f"topics/{hours['id']}")["conversations"]
    assert conversation["messages"] == [{"role": "user", "content": HOURS}]
    assert conversation["comments"] == ["Out of date, and too long"]
    assert inbox.admin.get("/v1/admin/topics/999").status_code == 404

    inbox.ask("How do I get a refund for an order?")
    assert [topic["id"] for topic in inbox.list_topics()][:2] == [refunds["id"], hours["id"]]


def test_list_topics_discounts_manner_and_repetition(inbox):
    inbox.ask(HOURS, score=-1, comment="Too long")
    for _ in range(3):
        inbox.ask(REFUND_QUESTIONS[0])
    assert [topic["gain"] for topic in inbox.list_topics()] == [1, 0.25]


def test_list_topics_counts_frustration(inbox):
    first = inbox.ask(HOURS)
    inbox.ask("That's not what I asked.", conversation_id=first["conversation_id"])
    services = inbox.service.services
    Screener(services.settings, services.database).screen_pending_replies(60)
    [topic] = [topic for topic in inbox.list_topics() if topic["frustration_count"]]
    assert topic["open_count"] > 0


def test_list_topics_omits_erased_and_expired_questions(inbox):
    inbox.ask("Where is the parcel of Ann Smith?")
    inbox.ask(REFUND_QUESTIONS[0], "bob")
    assert len(inbox.list_topics()) == 2
    inbox.erase_user("ann")
    assert [topic["label"] for topic in inbox.get_json("topics")["data"]] == REFUND_QUESTIONS[:1]
    cutoff = get_current_time() + timedelta(days=1)
    erasure.delete_expired_batch(inbox.service.services.database, cutoff, keep_rated=False)
    assert inbox.service.count_rows(TopicQuestion) == 0


def test_update_topics_keeps_newest_questions(inbox, monkeypatch):
    monkeypatch.setattr("app.analytics.topics.indexing.MAX_QUESTION_COUNT", 2)
    for question in REFUND_QUESTIONS:
        inbox.ask(question)
        topics = inbox.list_topics()
    messages = {example["message"] for topic in topics for example in topic["examples"]}
    assert messages == set(REFUND_QUESTIONS[1:])


def test_update_topics_resolves_failures_after_knowledge_changes(inbox):
    inbox.ask(REFUND_QUESTIONS[0])
    inbox.ask(HOURS, score=-1)
    assert [topic["open_count"] for topic in inbox.list_topics()] == [1, 1]
    document = inbox.add_document("more.csv", f"question,answer\n{REFUND_QUESTIONS[0]},Mail us.")
    answer_id = inbox.find_answer_id("We open at nine.")
    inbox.admin.patch(f"/v1/admin/answers/{answer_id}", json={"answer": "We open at ten."})
    assert [topic["open_count"] for topic in inbox.list_topics()] == [0, 0]
    inbox.admin.delete(f"/v1/admin/documents/{document['id']}")
    assert [topic["open_count"] for topic in inbox.list_topics()] == [1, 0]


def test_run_round_updates_topics_before_it_ends(start_bot, monkeypatch):
    monkeypatch.setattr("app.worker.topics.TopicScheduler.update_if_due", lambda self: None)
    bot = start_bot(model="none")
    inbox = Inbox(bot.service)
    inbox.ask(REFUND_QUESTIONS[0], score=-1)
    bot.run_round()
    assert inbox.get_json("topics")["question_count"] == 1
