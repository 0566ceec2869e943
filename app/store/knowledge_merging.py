"""The knowledge base's queries for export and import."""

from collections.abc import Iterator, Sequence

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.store.knowledge import IS_STANDALONE
from app.store.merging import RowDict
from app.store.tables import Fix, KnowledgeItem


def iter_standalone_answers(session: Session) -> Iterator[RowDict]:
    """Yield the standalone items, except those of corrections: their ratings are exported."""
    names = "id", "questions", "text", "author_digest", "kind", "target_id"
    query = select(*(getattr(KnowledgeItem, name) for name in names))
    query = query.add_columns(Fix.authors.label("fix_authors")).outerjoin(Fix)
    query = query.where(IS_STANDALONE, KnowledgeItem.rating_id.is_(None))
    for row in session.execute(query.order_by(KnowledgeItem.updated_at)):
        yield row._asdict()


def insert_missing_fixes(session: Session, authors_by_id: dict[str, dict[str, list[str]]]) -> None:
    """Mark the standalone items in `authors_by_id` as fixes."""
    query = select(KnowledgeItem.id, KnowledgeItem.number).outerjoin(Fix)
    query = query.where(IS_STANDALONE, KnowledgeItem.id.in_(authors_by_id))
    for item_id, number in session.execute(query.where(Fix.item_number.is_(None))).all():
        session.add(Fix(item_number=number, authors=authors_by_id[item_id]))


def delete_answers(session: Session, answer_ids: Sequence[str]) -> int:
    statement = delete(KnowledgeItem).where(IS_STANDALONE, KnowledgeItem.id.in_(answer_ids))
    return session.connection().execute(statement).rowcount


def find_answer_ids(session: Session, answer_ids: Sequence[str]) -> set[str]:
    return set(session.scalars(select(KnowledgeItem.id).where(KnowledgeItem.id.in_(answer_ids))))
