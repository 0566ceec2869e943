"""Datasets for TRL and OpenAI fine-tuning. They contain only data that Rapport may train on."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

from sqlalchemy.orm import Session

from app.data_io.records import compute_digest
from app.data_io.spool import Spool
from app.data_io.stored_records import iter_demonstrations
from app.settings import Settings
from app.store import record_queries
from app.store.demonstrations import get_trainable_turn_indices

JsonObject = dict[str, Any]

_CORRECTION_SCORE = 2.0  # above any rating, so that a correction is the chosen reply of its pair


@dataclass(frozen=True)
class _ScoredReply:
    history: list[JsonObject]
    text: str
    score: float

    @property
    def completion(self) -> list[JsonObject]:
        return [{"role": "assistant", "content": self.text}]


def iter_trl_unpaired_rows(session: Session, settings: Settings) -> Iterator[JsonObject]:
    """Yield each reply whose score is not 0, labelled by the score's sign."""
    for reply in _iter_scored_replies(session, settings):
        if reply.score != 0:
            label = reply.score > 0
            yield {"prompt": reply.history, "completion": reply.completion, "label": label}


def iter_trl_paired_rows(session: Session, settings: Settings) -> Iterator[JsonObject]:
    """Pair the replies to each history: the n-th best is chosen, and the n-th worst rejected."""
    with Spool() as spool:
        for reply in _iter_scored_replies(session, settings):
            digest = compute_digest(reply.history)
            spool.add_value("replies", (digest, reply), sort_key=digest)
        for _, group in groupby(spool.iter_values("replies"), itemgetter(0)):
            replies = sorted((reply for _, reply in group), key=attrgetter("score"))
            for rejected, chosen in zip(replies, reversed(replies), strict=True):
                if chosen.score > rejected.score and chosen.text != rejected.text:
                    yield {
                        "prompt": chosen.history,
                        "chosen": chosen.completion,
                        "rejected": rejected.completion,
                    }


def iter_openai_rows(session: Session, settings: Settings) -> Iterator[JsonObject]:
    """Yield demonstrations, positively rated replies and corrections, as SFT examples."""
    for record in iter_demonstrations(session):
        last_index = max(get_trainable_turn_indices(record.messages), default=0)
        yield {"messages": record.messages[: last_index + 1]}
    for reply in _iter_scored_replies(session, settings):
        if reply.score > 0:
            # Weight 0 masks the earlier replies, to which the rating doesn't apply.
            context = [
                turn | {"weight": 0} if turn["role"] == "assistant" else turn
                for turn in reply.history
            ]
            yield {"messages": context + reply.completion}


def _iter_scored_replies(session: Session, settings: Settings) -> Iterator[_ScoredReply]:
    for history, text, score in record_queries.iter_scored_replies(session):
        yield _ScoredReply(history, text, score)
    for history, text in record_queries.iter_corrections(session, local_only=settings.local_only):
        yield _ScoredReply(history, text, _CORRECTION_SCORE)
