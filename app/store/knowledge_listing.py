"""Lists and searches the knowledge base by its literal text.

Text is matched here and not in SQL, since SQLite folds only ASCII, and stores questions escaped.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.store import knowledge_documents
from app.store.knowledge import IS_LIVE, IS_VISIBLE
from app.store.search import fold_text
from app.store.tables import Document, KnowledgeItem, KnowledgeItemKind

_TEXT_COLUMNS = KnowledgeItem.title, KnowledgeItem.text, KnowledgeItem.questions


class ItemKey(NamedTuple):
    number: int
    id: str


def search_documents(session: Session, search_text: str) -> list[Document]:
    """Return, by name, the documents whose name or one of whose items has all the words."""
    documents = knowledge_documents.list_documents(session)
    words = fold_text(search_text).split()
    if not words:
        return list(documents)
    items = (
        select(Document.number, *_TEXT_COLUMNS).join_from(KnowledgeItem, Document).where(IS_LIVE)
    )
    numbers = {row.number for row in documents if _contains_words(words, row.name, row.title)}
    for number, title, text, questions in session.connection().execute(items):
        if number not in numbers and _contains_words(words, title, text, *questions):
            numbers.add(number)
    return [document for document in documents if document.number in numbers]


def search_items(
    session: Session, kind: KnowledgeItemKind, search_text: str, document_id: str | None
) -> list[ItemKey]:
    """Return the visible items of `kind` that have all the words, the oldest first."""
    query = select(KnowledgeItem.number, KnowledgeItem.id).outerjoin(Document)
    query = query.where(KnowledgeItem.kind == kind, IS_VISIBLE).order_by(KnowledgeItem.number)
    if document_id is not None:
        query = query.where(IS_LIVE, Document.id == document_id)
    words = fold_text(search_text).split()
    if not words:
        return list(map(ItemKey._make, session.connection().execute(query)))
    rows = session.connection().execute(query.add_columns(*_TEXT_COLUMNS))
    return [
        ItemKey(number, item_id)
        for number, item_id, title, text, questions in rows
        if _contains_words(words, title, text, *questions)
    ]


def load_items(session: Session, keys: Sequence[ItemKey]) -> list[tuple[KnowledgeItem, str | None]]:
    """Return the items `keys`, in that order, each with the name of its document."""
    positions = {key.number: position for position, key in enumerate(keys)}
    query = select(KnowledgeItem, Document.name).outerjoin(Document)
    rows = session.execute(query.where(KnowledgeItem.number.in_(positions)))
    return sorted(rows, key=lambda row: positions[row[0].number])


def get_item_kinds(session: Session, item_ids: Collection[str]) -> dict[str, KnowledgeItemKind]:
    query = select(KnowledgeItem.id, KnowledgeItem.kind).where(KnowledgeItem.id.in_(item_ids))
    return dict(session.execute(query).all())


def _contains_words(words: Sequence[str], *texts: str) -> bool:
    content = fold_text("\n".join(texts))
    return all(word in content for word in words)
