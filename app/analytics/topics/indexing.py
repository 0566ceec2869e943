"""Embeds new questions once, and assigns the stored ones to topics."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy.orm import Session

from app.analytics.topics.ranking import Question
from app.knowledge.index import Knowledge
from app.settings import Settings
from app.store import topic_questions
from app.store.tables import Reply
from model.policies.selector.encoders import load_search_encoder
from model.policies.selector.index import SearchIndex
from model.policies.selector.types import Decision
from model.text.clustering import cluster_vectors
from model.types import Exchange, Floats

MAX_QUESTION_COUNT = 20_000  # the newest; bounds the time of clustering and of a request

_MAX_QUESTION_LENGTH = 2000  # characters
_STORED_DTYPE = np.dtype("<f2")
_MIN_CENTRALITY_CHANGE = 0.01  # a smaller one is not worth a write


def get_embedding_index(knowledge: Knowledge, settings: Settings) -> SearchIndex:
    """Return an index with the knowledge's encoder, or without knowledge the configured one."""
    if knowledge.encoder_name:
        return knowledge.search_index
    return SearchIndex(load_search_encoder(settings.reward_encoder))


def build_question_rows(index: SearchIndex, replies: Sequence[Reply]) -> list[dict[str, Any]]:
    """Return a `TopicQuestion` row for each of `replies`."""
    queries = index.build_queries([get_question_text(reply) for reply in replies])
    rows = []
    for reply, query in zip(replies, queries, strict=True):
        item_id = None
        if reply.decision:
            decision = Decision.from_json(reply.decision)
            if decision.choice_index is not None:
                item_id = decision.candidates[decision.choice_index].item_id
        is_out_of_scope = item_id is not None and reply.source == "fallback"
        rows.append(
            {
                "reply_number": reply.number,
                "reply_id": reply.id,
                "conversation_id": reply.conversation_id,
                "user": reply.user,
                "moment": int(reply.created_at.timestamp()),
                "source": reply.source,
                "confidence": reply.confidence,
                "item_id": item_id,
                "best_item_id": item_id,
                "best_score": reply.confidence,
                "resolved_by": item_id if is_out_of_scope else None,
                "text": query.text,
                "encoder_name": index.encoder_name,
                "embedding": query.vector.astype(_STORED_DTYPE).tobytes(),
            }
        )
    return rows


def get_question_text(reply: Reply) -> str:
    """Return the selector's query, which names a follow-up's subject, or else the last message."""
    if reply.decision:
        text: str = reply.decision["query"]
    else:
        text = Exchange(reply.history, reply.text, finished=True).prompt
    return text[:_MAX_QUESTION_LENGTH].strip()


def load_vectors(session: Session, encoder_name: str) -> dict[int, Floats]:
    """Return the embeddings from `encoder_name`, by reply number."""
    embeddings = topic_questions.get_embeddings(session, encoder_name)
    return {number: np.frombuffer(data, _STORED_DTYPE) for number, data in embeddings.items()}


def assign_topics(
    index: SearchIndex, questions: Sequence[Question], vectors: dict[int, Floats]
) -> list[tuple[int, dict[str, Any]]]:
    """Cluster the `questions` that have `vectors`. Return the changed columns by reply number."""
    questions = [question for question in questions if question.row.reply_number in vectors]
    if not questions:
        return []
    rows = [question.row for question in questions]
    matrix = np.stack([vectors[row.reply_number] for row in rows]).astype(np.float32)
    is_failure = np.array([question.weight > 0 for question in questions])
    labels, centralities = cluster_vectors(matrix, is_failure, index.calibrate_cosines)
    topic_ids = _match_topic_ids(questions, labels.tolist())
    return [
        (row.reply_number, {"topic_id": topic_id, "centrality": centrality})
        for row, topic_id, centrality in zip(rows, topic_ids, centralities.tolist(), strict=True)
        if topic_id != row.topic_id or abs(centrality - row.centrality) > _MIN_CENTRALITY_CHANGE
    ]


def _match_topic_ids(questions: Sequence[Question], labels: list[int]) -> list[int]:
    """Return each question's topic id. A topic passes its id to the cluster with most of it."""
    overlaps = Counter((q.row.topic_id, label) for q, label in zip(questions, labels, strict=True))
    id_by_label: dict[int, int] = {}
    used_ids = set()
    for (topic_id, label), _ in overlaps.most_common():
        if topic_id is not None and topic_id not in used_ids and label not in id_by_label:
            id_by_label[label] = topic_id
            used_ids.add(topic_id)
    next_id = max((topic_id or 0 for topic_id, _ in overlaps), default=0) + 1
    new_labels = sorted(set(labels) - id_by_label.keys())
    id_by_label |= {label: next_id + offset for offset, label in enumerate(new_labels)}
    return [id_by_label[label] for label in labels]
