"""Admin routes for topics: clusters of recent questions, ranked by what fixing them would gain."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from math import ceil
from statistics import fmean

from fastapi import APIRouter, Depends
from sqlalchemy.orm import Session

from app.analytics.topics.ranking import Question, Topic, load_questions, rank_topics
from app.api.auth import require_admin
from app.api.dependencies import AppServices, Pagination, PathNumber
from app.api.schemas.admin_topics import (
    ItemOut,
    TopicConversationOut,
    TopicDetailOut,
    TopicExampleOut,
    TopicList,
    TopicMessageOut,
    TopicOut,
    TrendPointOut,
)
from app.errors import NotFoundError
from app.store import fixes, rewards
from app.store.fixes import ItemSummary
from app.store.tables import Reply
from model.rewards.complaints import classify_comment

router = APIRouter(prefix="/v1/admin", tags=["admin"], dependencies=[Depends(require_admin)])

_EXAMPLE_COUNT = 10
_CONVERSATION_COUNT = 20
_MAX_LABEL_LENGTH = 100  # characters
_MAX_TREND_LENGTH = 14  # intervals
_HOUR_SECONDS = 3600
_DAY_SECONDS = 24 * _HOUR_SECONDS
_MIN_LINK_SUPPORT = 0.3  # the fraction of a topic's questions that the suggestion answers


@router.get("/topics")
def list_topics(services: AppServices, page: Pagination) -> TopicList:
    with services.database.snapshot() as session:
        questions = load_questions(session)
        topics = rank_topics(questions)
        data = _build_topics(session, topics[page.offset : page.offset + page.limit], questions)
    question_count = sum(len(topic.questions) for topic in topics)
    return TopicList(data=data, total=len(topics), question_count=question_count)


@router.get("/topics/{id}")
def get_topic(id: PathNumber, services: AppServices) -> TopicDetailOut:
    with services.database.snapshot() as session:
        questions = load_questions(session)
        topics = rank_topics([question for question in questions if question.row.topic_id == id])
        if not topics:
            raise NotFoundError("id names no topic. It may have merged into another.", "id")
        [topic_out] = _build_topics(session, topics, questions)
        examples = topics[0].examples[:_CONVERSATION_COUNT]
        replies = rewards.get_replies_by_number(session, [q.row.reply_number for q in examples])
        conversations = [
            _build_conversation(question, replies[question.row.reply_number])
            for question in examples
            if question.row.reply_number in replies  # the undo of an import hides replies first
        ]
    return TopicDetailOut(**dict(topic_out), conversations=conversations)


def _build_topics(
    session: Session, topics: Sequence[Topic], all_questions: Sequence[Question]
) -> list[TopicOut]:
    if not topics:
        return []
    intervals = _choose_intervals([question.row.moment for question in all_questions])
    supports = [topic.compute_item_support() for topic in topics]
    items = fixes.get_items(session, {item_id for support in supports for item_id in support})
    items = {item_id: summary for item_id, summary in items.items() if summary.item.text}
    results = []
    for topic, support in zip(topics, supports, strict=True):
        item_id = max(sorted(support.keys() & items), key=support.__getitem__, default=None)
        questions = topic.questions
        comments = [comment for question in questions for comment in question.comments]
        examples = [question.row for question in topic.examples[:_EXAMPLE_COUNT]]
        topic_out = TopicOut(
            id=topic.id,
            label=_format_label(examples[0].text),
            gain=round(topic.gain, 2),
            question_count=len(questions),
            open_count=len(topic.open_questions),
            fallback_count=sum(question.is_fallback for question in questions),
            thumbs_down_count=sum(question.is_thumbs_down for question in questions),
            low_confidence_count=sum(question.is_low_confidence for question in questions),
            frustration_count=sum(question.is_frustrated for question in questions),
            complaints=Counter[str](kind for text in comments for kind in classify_comment(text)),
            trend=_build_trend(questions, intervals),
            needs="link" if item_id and support[item_id] >= _MIN_LINK_SUPPORT else "answer",
            suggestion=_build_item(items[item_id]) if item_id else None,
            examples=[TopicExampleOut(reply_id=row.reply_id, message=row.text) for row in examples],
        )
        results.append(topic_out)
    return results


def _choose_intervals(moments: Sequence[int]) -> range:
    """Return the starts of intervals of whole hours or days that cover `moments`."""
    first, last = min(moments), max(moments)
    unit = _HOUR_SECONDS if last - first < 3 * _DAY_SECONDS else _DAY_SECONDS
    unit_count = last // unit - first // unit + 1
    step = unit * ceil(unit_count / _MAX_TREND_LENGTH)
    return range(first // unit * unit, last + 1, step)


def _build_trend(questions: Sequence[Question], intervals: range) -> list[TrendPointOut]:
    question_counts = [0] * len(intervals)
    failure_counts = [0] * len(intervals)
    for question in questions:
        position = (question.row.moment - intervals.start) // intervals.step
        question_counts[position] += 1
        failure_counts[position] += question.weight > 0
    return [
        TrendPointOut(
            start=datetime.fromtimestamp(start, UTC), question_count=count, failure_count=failures
        )
        for start, count, failures in zip(intervals, question_counts, failure_counts, strict=True)
    ]


def _format_label(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _MAX_LABEL_LENGTH else f"{line[: _MAX_LABEL_LENGTH - 1]}\u2026"


def _build_item(summary: ItemSummary) -> ItemOut:
    item = summary.item
    return ItemOut(
        id=item.id,
        kind="answer" if item.kind == "answer" else "passage",
        document=summary.document_name,
        title=item.title,
        text=item.text,
    )


def _build_conversation(question: Question, reply: Reply) -> TopicConversationOut:
    return TopicConversationOut(
        reply_id=reply.id,
        conversation_id=reply.conversation_id,
        question=question.row.text,
        messages=[
            TopicMessageOut(role=message.role, content=message.content)
            for message in reply.history
            if message.role != "system"
        ],
        reply=reply.text,
        source=reply.source,
        confidence=reply.confidence,
        score=fmean(question.scores) if question.scores else None,
        comments=question.comments,
        is_open=question.is_open,
        created_at=reply.created_at,
    )
