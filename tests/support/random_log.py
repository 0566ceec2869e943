"""A log with every kind of traffic that could mislead a report, and a naive recount of it."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random

from sqlalchemy import select

from app.analytics.report import Report, build_report
from app.analytics.traffic import ReportScope
from app.store import conversations, raters, ratings
from app.store.conversations import ConversationRef
from app.store.ratings import RatingTarget, RatingValue
from app.store.tables import Deployment, Rater, Rating, Reply, Version
from tests.support.log import add_reply, make_reply

START_TIME = datetime(2020, 1, 1, tzinfo=UTC)
UNBOUNDED_SCOPE = ReportScope("base", 0, 2**40)


def create_deployment(database, parents=(0, 1), live_version=None) -> None:
    with database.write() as session:
        live_version = len(parents) if live_version is None else live_version
        identity = {"model": "model", "revision": "", "template_hash": ""}
        session.add(Deployment(base="base", live_version=live_version, **identity))
        session.flush()
        files = {"artifact": "", "checksums": {}, "rating_ids": [], "measures": {}}
        session.add_all(
            Version(base="base", parent=parent, anchor=0, **files) for parent in parents
        )


def load_report(database, scope=UNBOUNDED_SCOPE, utc_offset=0) -> Report:
    with database.read() as session:
        return build_report(session, scope, utc_offset)


def fill_random_log(database, seed, session_count=70) -> None:
    rng = Random(seed)
    with database.write() as session:
        for index in range(session_count):
            _simulate_user(session, rng, f"{seed}-{index}")
        raters.set_rater_status(session, f"user-{seed}-1", "blocked")


def _simulate_user(session, rng, name) -> None:
    user = f"user-{name}"
    has_conversation = rng.random() < 0.6
    reply_fields = {
        "control": rng.random() < 0.2,
        "imported": rng.random() < 0.1,
        "learn": rng.random() < 0.9,
        "base": "base" if rng.random() < 0.9 else "another",
    }
    start_time = START_TIME + timedelta(hours=rng.uniform(0, 48))
    messages = []
    for turn in range(rng.randint(1, 3)):
        # Neither a greeting nor a message that quotes a role is a turn of the user's.
        messages = [*messages, {"role": "assistant", "content": "hi"}]
        messages.append({"role": "user", "content": 'say {"role": "user"}'})
        fields = reply_fields | {"messages": messages, "version": rng.randrange(3)}
        fields["created_at"] = start_time + timedelta(hours=turn)
        reply = add_reply(session, user, name if has_conversation else None, **fields)
        target = RatingTarget(user, reply.learn, reply_id=reply.id)
        for _ in range(rng.randrange(3)):
            ratings.upsert_rating(session, target, RatingValue(rng.choice([-1, -0.5, 0, 0.5, 1])))
        if rng.random() < 0.1:
            ratings.withdraw_rating(session, target)
        if has_conversation and rng.random() < 0.2:
            regenerated_reply = make_reply(user, **fields)
            conversations.log_reply(
                session, regenerated_reply, ConversationRef(name, replaced_reply_id=reply.id)
            )
    if has_conversation and rng.random() < 0.3:
        ratings.upsert_rating(
            session, RatingTarget(user, True, conversation_id=name), RatingValue(-1)
        )
    if has_conversation and rng.random() < 0.1:
        conversations.delete_conversation(session, name, user)


def recount_metrics(database, predicate) -> dict[str, int]:
    """Return the counts for the replies that match `predicate`, computed from the raw log."""
    with database.read() as session:
        replies = session.scalars(select(Reply).order_by(Reply.number)).all()
        current_ratings = session.scalars(select(Rating).where(Rating.stands)).all()
        blocked_users = session.scalars(select(Rater.user).where(Rater.standing == "blocked")).all()

    def is_counted(reply):
        is_served = reply.learn and not reply.imported and reply.base == "base"
        return is_served and reply.user not in blocked_users and predicate(reply)

    def starts_conversation(reply):
        if reply.conversation_id is None:
            return sum(message.role == "user" for message in reply.history) == 1
        return reply is next(
            other for other in replies if other.conversation_id == reply.conversation_id
        )

    # A conversation's id maps to its last reply, which overwrites the earlier ones.
    replies_by_target = {
        key: reply for reply in replies for key in (reply.id, reply.conversation_id)
    }
    counted_ratings = [
        rating
        for rating in current_ratings
        if is_counted(replies_by_target[rating.reply_id or rating.conversation_id])
    ]
    signs = Counter((rating.score > 0) - (rating.score < 0) for rating in counted_ratings)
    return {
        "up": signs[1],
        "down": signs[-1],
        "neutral": signs[0],
        "raters": len({rating.user for rating in counted_ratings}),
        "conversations": sum(is_counted(reply) and starts_conversation(reply) for reply in replies),
    }
