"""Edits to a document's passages. They last until the document is added again."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.errors import NotFoundError
from app.store.columns import get_current_time
from app.store.database import acquire_advisory_lock
from app.store.knowledge import IS_LIVE
from app.store.tables import Document, KnowledgeItem
from app.store.tables.knowledge import generate_token


def update_passage(session: Session, passage_id: str, text: str) -> tuple[KnowledgeItem, str]:
    """Return the passage and its document's name. The next search index to load it embeds it."""
    passage, document = _lock_passage(session, passage_id)
    passage.text = text
    passage.encoder_name = None
    passage.embeddings = None
    passage.revision = generate_token()
    passage.updated_at = get_current_time()
    document.revision = generate_token()
    return passage, document.name


def remove_passage(session: Session, passage_id: str) -> None:
    passage, document = _lock_passage(session, passage_id)
    session.delete(passage)
    document.item_count -= 1
    document.revision = generate_token()


def _lock_passage(session: Session, passage_id: str) -> tuple[KnowledgeItem, Document]:
    acquire_advisory_lock(session)  # its document must not be replaced meanwhile
    query = select(KnowledgeItem, Document).join(Document).where(IS_LIVE)
    query = query.where(KnowledgeItem.id == passage_id, KnowledgeItem.kind == "passage")
    row = session.execute(query).first()
    if row is None:
        raise NotFoundError("id names no passage.", "id")
    return row
