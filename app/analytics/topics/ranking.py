"""Joins the stored questions with their feedback, and ranks their topics by open failures."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from heapq import nlargest
from operator import itemgetter

from sqlalchemy.orm import Session

from app.store import topic_questions
from app.store.topic_questions import QuestionRow
from model.rewards.complaints import is_about_manner

LOW_CONFIDENCE = 0.5

# A failure's weight is roughly the probability that better knowledge would have avoided it.
_FRUSTRATION_WEIGHT = 0.5
_MANNER_WEIGHT = 0.25
_SUPPORTED_ITEM_COUNT = 3  # more than one, since an item may have been removed


@dataclass(slots=True, eq=False)
class Question:
    row: QuestionRow
    is_frustrated: bool
    scores: list[float] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)  # of the ratings that are not positive
    weight: float = 0.0  # of its failure; 0 if it did not fail

    @property
    def is_fallback(self) -> bool:
        return self.row.source == "fallback"

    @property
    def is_thumbs_down(self) -> bool:
        return sum(self.scores) < 0

    @property
    def is_thumbs_up(self) -> bool:
        return sum(self.scores) > 0

    @property
    def is_low_confidence(self) -> bool:
        return self.row.item_id is not None and (self.row.confidence or 0) < LOW_CONFIDENCE

    @property
    def is_rejected(self) -> bool:
        """Whether it has a thumb down that is not only about manner."""
        if not self.is_thumbs_down:
            return False
        return not (self.comments and all(map(is_about_manner, self.comments)))

    @property
    def is_open(self) -> bool:
        return self.weight > 0 and self.row.resolved_by is None


@dataclass
class Topic:
    id: int
    questions: list[Question]

    @cached_property
    def open_questions(self) -> list[Question]:
        return [question for question in self.questions if question.is_open]

    @cached_property
    def gain(self) -> float:
        """Its open failures' weight, times the square of their share of its newer questions.

        Where most replies succeed, a failure is often a stray thumb, or one that ratings have
        corrected since. A user's repetitions of one question count once.
        """
        weights = {(q.row.user, q.row.text): q.weight for q in self.open_questions}
        newer_half = self.questions[len(self.questions) // 2 :]
        # Smoothed, so that an older open failure still counts.
        open_share = (sum(q.is_open for q in newer_half) + 1) / (len(newer_half) + 1)
        return sum(weights.values()) * open_share**2

    @cached_property
    def examples(self) -> list[Question]:
        """Its distinct questions: open failures first, each group by descending centrality."""
        by_text: dict[str, Question] = {}
        for question in sorted(self.questions, key=lambda q: (not q.is_open, -q.row.centrality)):
            by_text.setdefault(question.row.text, question)
        return list(by_text.values())

    def compute_item_support(self) -> dict[str, float]:
        """Return for the best few items the estimated fraction of questions that each answers."""
        support: dict[str, float] = defaultdict(float)
        for question in self.questions:
            row = question.row
            if row.item_id and question.is_thumbs_up:
                support[row.item_id] += 1 / len(self.questions)
            elif row.best_item_id:
                is_refuted = row.best_item_id == row.item_id and question.is_rejected
                score = 0 if is_refuted else row.best_score or 0
                support[row.best_item_id] += score / len(self.questions)
        return dict(nlargest(_SUPPORTED_ITEM_COUNT, support.items(), key=itemgetter(1)))


def load_questions(session: Session) -> list[Question]:
    """Return the stored questions, oldest first. A conversation's rating goes to its last one."""
    frustrated_numbers = topic_questions.list_frustrated_numbers(session)
    questions = [
        Question(row, row.reply_number in frustrated_numbers)
        for row in topic_questions.list_questions(session)
    ]
    by_reply = {question.row.reply_id: question for question in questions}
    by_conversation = {question.row.conversation_id: question for question in questions}
    for reply_id, conversation_id, score, comment in topic_questions.list_ratings(session):
        question = by_reply.get(reply_id) if reply_id else by_conversation.get(conversation_id)
        if question and score is not None:
            question.scores.append(score)
            if comment and score <= 0:
                question.comments.append(comment)
    for question in questions:
        question.weight = _compute_failure_weight(question)
    return questions


def rank_topics(questions: list[Question]) -> list[Topic]:
    """Return the topics of the clustered `questions`, the highest gain first."""
    members = defaultdict[int, list[Question]](list)
    for question in questions:
        if question.row.topic_id is not None:
            members[question.row.topic_id].append(question)
    topics = [Topic(topic_id, group) for topic_id, group in members.items()]
    return sorted(topics, key=lambda topic: (-topic.gain, -len(topic.questions), topic.id))


def _compute_failure_weight(question: Question) -> float:
    if question.is_fallback or question.is_rejected:
        return 1.0
    if question.is_thumbs_up:
        return 0.0
    return max(
        1 - (question.row.confidence or 0) if question.is_low_confidence else 0.0,
        _FRUSTRATION_WEIGHT if question.is_frustrated else 0.0,
        _MANNER_WEIGHT if question.is_thumbs_down else 0.0,
    )
