from datetime import UTC, datetime

from app.analytics.outcomes import OutcomeCounts, compute_outcomes
from app.store import raters, ratings
from app.store.ratings import RatingTarget, RatingValue
from tests.support.log import add_reply

FIRST_DAY = datetime(2020, 3, 1, 12, tzinfo=UTC)
LAST_DAY = datetime(2020, 3, 6, 12, tzinfo=UTC)


def test_compute_outcomes_counts_only_trainable_replies(database):
    with database.write() as session:
        add_reply(session, source="fallback", created_at=FIRST_DAY)
        add_reply(session, source="answer", created_at=FIRST_DAY)
        reply = add_reply(session, source="excerpt", created_at=LAST_DAY)
        for user in ("ann", "bob"):
            target = RatingTarget(user, True, reply_id=reply.id)
            ratings.upsert_rating(session, target, RatingValue(-1))
        for fields in ({"learn": False}, {"imported": True}, {"user": "blocked"}):
            add_reply(session, source="fallback", created_at=LAST_DAY, **fields)
        raters.set_rater_status(session, "blocked", "blocked")
    last_time = int(LAST_DAY.timestamp())
    with database.read() as session:
        outcomes = compute_outcomes(session, 0, last_time + 1)
        assert outcomes.total == OutcomeCounts(3, 2, 1, 1)
        assert [bucket.question_count for bucket in outcomes.over_time] == [2, 0, 0, 0, 0, 1]
        assert [bucket.thumbs_down_count for bucket in outcomes.over_time] == [0, 0, 0, 0, 0, 1]
        assert compute_outcomes(session, 0, last_time).total == OutcomeCounts(2, 1, 1, 0)
        assert compute_outcomes(session, 0, 1).over_time == []
