"""Streams the store's rows as export records."""

from collections.abc import Iterator

from sqlalchemy.orm import Session

from app.data_io.records import (
    ConversationRecord,
    DemonstrationRecord,
    RaterRecord,
    RatingRecord,
    Record,
    ReplyRecord,
)
from app.store.record_queries import iter_rated_rows, iter_table_rows
from app.store.tables import Conversation, Demonstration, Rater, Rating, Reply

_TOKEN_FIELDS = {"prompt_ids", "token_ids", "policy_logprobs", "sampler_logprobs"}


def iter_records(session: Session, *, with_tokens: bool = True) -> Iterator[Record]:
    """Yield every record. Unless `with_tokens` is set, replies omit token ids and log-probs."""
    rating_fields = RatingRecord.model_fields.keys()
    conversation_fields = ConversationRecord.model_fields.keys()
    for row in iter_rated_rows(
        session, Conversation.id, conversation_fields, Rating.conversation_id, rating_fields
    ):
        yield ConversationRecord.model_validate(row)
    reply_fields = ReplyRecord.model_fields.keys() - (set() if with_tokens else _TOKEN_FIELDS)
    for row in iter_rated_rows(session, Reply.number, reply_fields, Rating.reply_id, rating_fields):
        yield ReplyRecord.model_validate(row)
    yield from iter_demonstrations(session)
    for row in iter_table_rows(session, Rater.user, RaterRecord.model_fields):
        yield RaterRecord.model_validate(row)


def iter_demonstrations(session: Session) -> Iterator[DemonstrationRecord]:
    for row in iter_table_rows(session, Demonstration.id, DemonstrationRecord.model_fields):
        yield DemonstrationRecord.model_validate(row)
