"""An erasure also deletes other users' ratings of the erased user's replies."""

import pytest

from app.store import batch_writer, erasure, ratings, tombstones
from app.store.ratings import OPERATOR, RatingTarget, RatingValue
from tests.support.log import add_reply


@pytest.mark.parametrize("max_batch_size", [1000, 1])
def test_erase_user_writes_tombstones_of_other_raters(database, monkeypatch, max_batch_size):
    monkeypatch.setattr(batch_writer, "MAX_BATCH_SIZE", max_batch_size)
    with database.write() as session:
        for _ in range(2):
            reply = add_reply(session, OPERATOR)
        ratings.upsert_rating(session, RatingTarget("ann", True, reply.id), RatingValue(1))
    assert erasure.erase_user_in_batches(database, OPERATOR, "base").replies == 2
    with database.read() as session:
        assert ratings.count_ratings(session) == 0
        assert tombstones.find_first_version(session, "ann") == 1
        assert tombstones.find_first_version(session, OPERATOR) is None
