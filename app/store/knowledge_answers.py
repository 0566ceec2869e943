"""Approved answers: standalone ones, those of sheets, and those that are corrections."""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, Select, delete, select, update
from sqlalchemy.orm import Session

from app.errors import NotFoundError
from app.store.columns import get_current_time, sanitize_text
from app.store.database import acquire_advisory_lock
from app.store.knowledge import IS_VISIBLE
from app.store.tables import Document, KnowledgeItem, Rating
from app.store.tables.knowledge import generate_token

_IS_ANSWER = KnowledgeItem.kind == "answer"


def add_answer(session: Session, questions: Iterable[str], text: str) -> KnowledgeItem:
    """Add a standalone answer. The next search index to load it computes its embeddings."""
    answer = KnowledgeItem(kind="answer", text=text, questions=clean_questions(questions))
    session.add(answer)
    session.flush()
    return answer


def update_answer(
    session: Session,
    answer_id: str,
    *,
    questions: Iterable[str] | None = None,
    text: str | None = None,
) -> KnowledgeItem:
    """Replace the fields that are not None. Raise `NotFoundError` if there is no such answer."""
    answer = _lock_answer(session, answer_id)
    _edit_answer(answer, answer.questions if questions is None else questions, text or answer.text)
    _mark_sheet_changed(session, answer, item_count_delta=0)
    session.flush()
    return answer


def remove_answer(session: Session, answer_id: str) -> None:
    """Remove an answer and refuse its correction, if any. Raise `NotFoundError` if it is absent."""
    answer = _lock_answer(session, answer_id)
    # Otherwise `corrections.sync_answers` would add it again.
    session.execute(update(Rating).where(Rating.id == answer.rating_id).values(review="refused"))
    _mark_sheet_changed(session, answer, item_count_delta=-1)
    session.delete(answer)
    session.flush()


def find_sheet_name(session: Session, answer: KnowledgeItem) -> str | None:
    return session.scalar(select(Document.name).where(Document.number == answer.document_number))


def find_correction_answer(session: Session, rating_id: int) -> KnowledgeItem | None:
    return session.scalar(select(KnowledgeItem).where(KnowledgeItem.rating_id == rating_id))


def move_correction_answer(session: Session, old_rating_id: int, new_rating_id: int) -> None:
    """Tie an answer to a later revision of its rating. The answer keeps its id."""
    statement = update(KnowledgeItem).where(KnowledgeItem.rating_id == old_rating_id)
    session.execute(statement.values(rating_id=new_rating_id))


def remove_correction_answers(session: Session, *conditions: ColumnElement[bool]) -> int:
    """Remove the answers of the `Rating` rows that match `conditions`. Return their count."""
    rating_ids = select(Rating.id).where(*conditions)
    statement = delete(KnowledgeItem).where(KnowledgeItem.rating_id.in_(rating_ids))
    return session.connection().execute(statement).rowcount


def clean_questions(questions: Iterable[str]) -> list[str]:
    """Return `questions` stripped, without empty ones and duplicates."""
    stripped = (sanitize_text(question).strip() for question in questions)
    return list(dict.fromkeys(filter(None, stripped)))


def _select_answers() -> Select[KnowledgeItem]:
    return select(KnowledgeItem).outerjoin(Document).where(_IS_ANSWER, IS_VISIBLE)


def _lock_answer(session: Session, answer_id: str) -> KnowledgeItem:
    acquire_advisory_lock(session)  # its sheet must not be replaced meanwhile
    answer = session.scalar(_select_answers().where(KnowledgeItem.id == answer_id))
    if answer is None:
        raise NotFoundError("id names no approved answer.", "id")
    return answer


def _edit_answer(answer: KnowledgeItem, questions: Iterable[str], text: str) -> None:
    questions = clean_questions(questions)
    if (questions, text) == (answer.questions, answer.text):
        return
    answer.questions = questions
    answer.text = text
    answer.encoder_name = None
    answer.embeddings = None
    answer.revision = generate_token()
    answer.updated_at = get_current_time()


def _mark_sheet_changed(session: Session, answer: KnowledgeItem, item_count_delta: int) -> None:
    statement = update(Document).where(Document.number == answer.document_number)
    item_count = Document.item_count + item_count_delta
    session.execute(statement.values(revision=generate_token(), item_count=item_count))
