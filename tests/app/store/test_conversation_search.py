from math import inf

import pytest
from sqlalchemy import text

from app.errors import NotFoundError
from app.store import conversation_search, erasure, ratings, search, transcripts
from app.store.conversation_search import ConversationFilters, search_conversations
from app.store.ratings import RatingTarget, RatingValue
from tests.support.log import add_reply


def add_exchange(session, message, conversation=None, user="ann", **fields):
    fields = {"messages": [{"role": "user", "content": message}], "source": "answer"} | fields
    return add_reply(session, user, conversation, **fields)


def list_messages(database, limit=10, offset=0, **filters):
    search.index_pending_replies(database, inf)
    with database.read() as session:
        page = search_conversations(session, ConversationFilters(**filters), limit, offset)
    return [row.message for row in page.data]


def test_search_conversations_filters(database):
    with database.write() as session:
        declined = add_exchange(session, "Où est le café?", "c1", source="fallback")
        add_exchange(session, "stateless \0", text="The cafeteria is upstairs.")
        add_exchange(session, "thanks", "c1")
        add_exchange(session, "imported cafe", imported=True)
        target = RatingTarget("ann", True, reply_id=declined.id)
        ratings.upsert_rating(session, target, RatingValue(-1))
    assert list_messages(database) == ["thanks", "stateless \0"]
    assert list_messages(database, search="CAFE") == ["stateless \0", "Où est le café?"]
    assert list_messages(database, search="cafe", source="fallback") == ["Où est le café?"]
    assert list_messages(database, thumb="up") == list_messages(database, search="'&") == []
    with database.read() as session:
        (row,) = search_conversations(session, ConversationFilters(thumb="down"), 10, 0).data
    assert (row.reply_id, row.up_count, row.down_count, row.reply_count) == (declined.id, 0, 1, 2)


@pytest.mark.parametrize("search_text", ["", "word"])
def test_search_conversations_lists_each_once_across_queries(database, monkeypatch, search_text):
    monkeypatch.setattr(conversation_search, "_ROWS_PER_QUERY", 2)
    monkeypatch.setattr(conversation_search, "_RECENT_REPLY_COUNT", 3)
    with database.write() as session:
        for index, conversation in enumerate("abcabddedd"):
            add_exchange(session, f"word {index}", conversation)
    pages = [list_messages(database, 2, offset, search=search_text) for offset in (0, 2, 4)]
    assert pages == [["word 9", "word 7"], ["word 4", "word 3"], ["word 2"]]


def test_erase_user_clears_reply_index(database):
    with database.write() as session:
        add_exchange(session, "secret", "c1")
        add_exchange(session, "public", user="bob")
    assert list_messages(database, search="secret") == ["secret"]
    erasure.erase_user_in_batches(database, "ann", "base")
    with database.read() as session:
        assert session.scalars(text('SELECT "user" FROM reply_facts')).all() == ["bob"]
        assert session.scalar(text("SELECT count(*) FROM reply_words")) == 1


def test_get_transcript_stored_and_stateless(database):
    roles = ["system", "user", "assistant", "user"]
    with database.write() as session:
        first = add_exchange(session, "first", "c1")
        add_exchange(session, "first", "c1", source="human", text="Ann here.", learn=False)
        stateless = add_reply(session, messages=[{"role": role, "content": role} for role in roles])
        target = RatingTarget("ann", True, reply_id=first.id)
        for comment in ("replaced", "current"):
            ratings.upsert_rating(session, target, RatingValue(-1, comment))
    with database.read() as session:
        transcript = transcripts.get_transcript(session, "c1")
        assert transcripts.get_transcript(session, first.id) == transcript
        assert [turn.message for turn in transcript.turns] == ["first", None]
        assert [rating.comment for rating in transcript.turns[0].ratings] == ["current"]
        earlier_messages = transcripts.get_transcript(session, stateless.id).earlier_messages
        assert [message.role for message in earlier_messages] == ["user", "assistant"]
        with pytest.raises(NotFoundError):
            transcripts.get_transcript(session, "unknown")


def test_get_transcript_long_conversation_includes_reply(database, monkeypatch):
    monkeypatch.setattr(transcripts, "_MAX_TURN_COUNT", 3)
    monkeypatch.setattr(transcripts, "_MAX_FOLLOWING_TURN_COUNT", 1)
    with database.write() as session:
        replies = [add_exchange(session, str(index), "c1") for index in range(7)]
    with database.read() as session:
        for row_id, expected in {"c1": ["4", "5", "6"], replies[2].id: ["1", "2", "3"]}.items():
            transcript = transcripts.get_transcript(session, row_id)
            assert [turn.message for turn in transcript.turns] == expected
            assert transcript.omitted_count == 4
