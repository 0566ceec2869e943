"""Counts the logged questions that a fix catches."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from app.analytics.topics import indexing
from app.analytics.topics.replay import Replay, Replayer
from app.store import topic_questions
from app.store.database import Database, acquire_advisory_lock
from app.store.topic_questions import QuestionRow
from model.policies.selector.index import SearchIndex

# Each distinct question costs one selection, so counting stops at either limit.
_MAX_REPLAY_COUNT = 150
_MAX_CONSECUTIVE_MISSES = 15


@dataclass(frozen=True)
class Neighbors:
    """The logged questions grouped by text, by descending similarity to a fix's questions."""

    groups: list[list[QuestionRow]]

    @classmethod
    def find(cls, database: Database, index: SearchIndex, questions: list[str]) -> Self:
        _store_newest_questions(database, index)
        with database.snapshot() as session:
            rows = topic_questions.list_questions(session)
            vectors = indexing.load_vectors(session, index.encoder_name)
        rows_by_text = defaultdict[str, list[QuestionRow]](list)
        for row in rows:
            if row.reply_number in vectors:
                rows_by_text[row.text].append(row)
        groups = list(rows_by_text.values())
        if not groups:
            return cls([])
        matrix = np.stack([vectors[group[0].reply_number] for group in groups]).astype(np.float32)
        targets = np.stack([query.vector for query in index.build_queries(questions)])
        order = np.argsort(-(matrix @ targets.T).max(1), kind="stable")
        return cls([groups[position] for position in order])


@dataclass
class Coverage:
    caught: list[list[QuestionRow]] = field(default_factory=list)  # groups of `Neighbors`
    missed: list[list[QuestionRow]] = field(default_factory=list)
    replays: list[Replay] = field(default_factory=list)
    is_lower_bound: bool = False

    @property
    def caught_count(self) -> int:
        return sum(map(len, self.caught))


def measure_coverage(replayer: Replayer, neighbors: Neighbors, item_id: str) -> Coverage:
    """Replay `neighbors` in order, until the selector stops choosing `item_id`."""
    coverage = Coverage()
    miss_count = 0
    for group in neighbors.groups[:_MAX_REPLAY_COUNT]:
        selection = replayer.select_reply(group[0].text)
        coverage.replays += [(row, selection) for row in group]
        if selection.choice and selection.choice.item_id == item_id:
            coverage.caught.append(group)
            miss_count = 0
            continue
        coverage.missed.append(group)
        miss_count += 1
        if miss_count == _MAX_CONSECUTIVE_MISSES:
            return coverage
    coverage.is_lower_bound = len(neighbors.groups) > _MAX_REPLAY_COUNT
    return coverage


def _store_newest_questions(database: Database, index: SearchIndex) -> None:
    with database.read() as session:
        replies = topic_questions.list_unstored_replies(session)
    if rows := indexing.build_question_rows(index, replies):
        with database.write() as session:
            acquire_advisory_lock(session)
            topic_questions.insert_questions(session, rows)
