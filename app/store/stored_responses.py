"""The histories that the Responses API continues."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.store.tables import Reply
from app.store.tables.responses import StoredResponse
from model.types import Message


@dataclass(frozen=True)
class Transcript:
    messages: Sequence[Message]  # the last one is the reply
    user: str
    learnable: bool


def add_transcript(session: Session, reply_id: str, transcript: Transcript) -> None:
    session.flush()  # inserts the reply, which the foreign key refers to
    rows = [message.to_json() for message in transcript.messages]
    session.add(StoredResponse(reply_id=reply_id, messages=rows, learnable=transcript.learnable))


def find_transcript(session: Session, reply_id: str) -> Transcript | None:
    row = session.execute(
        select(StoredResponse.messages, Reply.user, StoredResponse.learnable)
        .join(Reply, Reply.id == StoredResponse.reply_id)
        .where(StoredResponse.reply_id == reply_id)
    ).first()
    if row is None:
        return None
    return Transcript(list(map(Message.from_json, row.messages)), row.user, row.learnable)
