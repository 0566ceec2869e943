"""A user rates a reply while an unfinished SQLite import holds a revision of the same rating."""

from contextlib import closing

import pytest
from sqlalchemy import select

from app.store import counters, merging, ratings
from app.store.columns import get_current_time
from app.store.database import Database
from app.store.pending_import import open_import
from app.store.ratings import RatingTarget, RatingValue
from app.store.tables import Rating
from tests.support.database_templates import copy_sqlite_template
from tests.support.log import add_reply

TARGET = RatingTarget("ann", True, reply_id="reply")


@pytest.fixture
def database(tmp_path):
    with closing(Database(copy_sqlite_template(tmp_path))) as database:
        with database.write() as session:
            add_reply(session, "ann", id="reply")
        yield database


def submit_score(database, score):
    """Rate as the web page does, with the id that it read as a precondition. None withdraws."""
    with database.read() as session:
        expected_id = session.scalar(select(Rating.id).where(Rating.stands))
    with database.write() as session:
        ratings.check_current_rating(session, TARGET, expected_id)
        if score is None:
            ratings.withdraw_rating(session, TARGET)
        else:
            ratings.upsert_rating(session, TARGET, RatingValue(score))


def import_score(writer, score):
    created_at = get_current_time()
    row = {"reply_id": "reply", "conversation_id": None, "user": "ann", "teaches": True}
    row |= {"score": score, "comment": None, "correction": None, "created_at": created_at}
    with writer.begin_batch() as session:
        assert merging.insert_rating_revisions(session, [row], created_at) == 1


@pytest.mark.parametrize("is_rolled_back", [True, False])
@pytest.mark.parametrize(
    ("initial_score", "imported_score", "user_score"),
    [(None, -1, -1), (1, -1, -1), (1, -1, 1), (1, -1, None), (1, None, None)],
)
def test_open_import_keeps_concurrent_rating(
    database, initial_score, imported_score, user_score, is_rolled_back
):
    submit_score(database, initial_score)
    with open_import(database, undo=False, dry_run=is_rolled_back) as writer:
        import_score(writer, imported_score)
        submit_score(database, user_score)
    expected_scores = [] if user_score is None else [user_score]
    with database.read() as session:
        assert session.scalars(select(Rating.score).where(Rating.stands)).all() == expected_scores
        assert counters.get_totals(session) == (1, len(expected_scores))
