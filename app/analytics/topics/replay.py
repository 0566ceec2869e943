"""Puts logged questions to the selector again, to find the failures that knowledge has resolved."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy.orm import Session

from app.analytics.topics.ranking import LOW_CONFIDENCE
from app.store import fixes, rewards, topic_questions
from app.store.database import Database, acquire_advisory_lock
from app.store.tables import Reply
from app.store.topic_questions import QuestionRow
from model.policies.selector.index import SearchIndex
from model.policies.selector.policy import select
from model.policies.selector.types import Selection
from model.policies.selector.weights import SelectorWeights
from model.types import Message

Replay = tuple[QuestionRow, Selection]


@dataclass(frozen=True)
class Replayer:
    index: SearchIndex
    weights: SelectorWeights

    def select_reply(self, question: str) -> Selection:
        """Return the selection at temperature 0."""
        history = [Message("user", question)]
        return select(self.index, history, self.weights, 0, np.random.default_rng())

    def store_replays(
        self, database: Database, replays: Sequence[Replay], change_count: int
    ) -> None:
        """`change_count` is the knowledge's, read before `index` was refreshed."""
        with database.read() as session:
            replies = rewards.get_replies_by_number(session, [r.reply_number for r, _ in replays])
            changes = []
            for row, selection in replays:
                if reply := replies.get(row.reply_number):
                    best = next(iter(selection.candidates), None)
                    values = {
                        "best_item_id": best and best.item_id,
                        "best_score": best and best.score,
                        "replayed_change_count": change_count,
                        "resolved_by": self._find_resolver(session, row, selection, reply),
                    }
                    changes.append((row.reply_number, values))
        with database.write() as session:
            acquire_advisory_lock(session)  # an erasure locks the same rows in another order
            topic_questions.update_questions(session, changes)

    def _find_resolver(
        self, session: Session, row: QuestionRow, selection: Selection, reply: Reply
    ) -> str | None:
        """Return the id of the item or link, changed since the reply, that now answers `row`."""
        choice = selection.choice
        if choice is None:
            return None
        if not choice.text:  # out of scope
            return choice.item_id
        sent_text = reply.citations[0]["text"] if reply.citations else None
        is_improved = (
            choice.text != sent_text
            or (row.confidence or 0) < LOW_CONFIDENCE
            or self.index.find_exact_answer(row.text) is not None
        )
        if not is_improved or choice.score < LOW_CONFIDENCE:
            return None
        change_times = {
            item_id: changed_at
            for item_id, changed_at in fixes.get_change_times(session, choice.item_id).items()
            if changed_at > reply.created_at
        }
        if row.resolved_by in change_times:
            return row.resolved_by
        return max(change_times, key=change_times.__getitem__, default=None)
