"""Replies and ratings written straight into the store, where a test needs hundreds."""

from collections.abc import Iterable
from uuid import uuid4

from sqlalchemy.orm import Session

from app.store import conversations
from app.store.conversations import ConversationRef
from app.store.database import Database
from app.store.tables import Rating, Reply


def make_reply(user: str = "ann", **overrides: object) -> Reply:
    fields = {
        "id": uuid4().hex,
        "learn": True,
        "base": "base",
        "version": 0,
        "messages": [{"role": "user", "content": "hello"}],
        "text": "hi",
        "finish_reason": "stop",
        "sampling": {"max_tokens": 8, "temperature": 1.0},
        "prompt_ids": [1],
        "token_ids": [2],
        "policy_logprobs": [-1.0],
        "sampler_logprobs": [-1.0],
    }
    return Reply(user=user, **fields | overrides)


def add_reply(session: Session, user: str = "ann", conversation=None, **overrides: object) -> Reply:
    reply = make_reply(user, **overrides)
    is_new = conversation and not conversations.list_turns(session, conversation)
    conversations.log_reply(
        session, reply, conversation and ConversationRef(conversation, bool(is_new))
    )
    session.flush()
    return reply


def add_ratings(
    database: Database, version: int, user_scores: Iterable[tuple[str, float]], **fields: object
) -> None:
    """Add a reply of `version` and an already trained rating for each of `user_scores`."""
    scored_replies = [
        (make_reply(user, version=version, **fields), score) for user, score in user_scores
    ]
    flags = {"stands": True, "teaches": True, "unlearned": False}
    with database.write() as session:
        session.add_all(reply for reply, _ in scored_replies)
        session.flush()
        session.add_all(
            Rating(reply_id=reply.id, user=reply.user, score=score, **flags)
            for reply, score in scored_replies
        )
