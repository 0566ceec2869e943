"""Documents and sheets. Their items are written in batches, and become visible all at once."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import delete, insert, or_, select, update
from sqlalchemy.orm import Session

from app.store.batch_writer import BatchWriter
from app.store.columns import get_current_time, sanitize_text
from app.store.database import Database
from app.store.knowledge import IS_LIVE
from app.store.tables import Document, DocumentKind, KnowledgeItem, KnowledgeItemKind

# A document that has been staged for longer belongs to a process that was killed.
_STAGING_TIMEOUT = timedelta(hours=1)


@dataclass(slots=True)
class NewItem:
    kind: KnowledgeItemKind
    text: str
    title: str = ""
    questions: list[str] = field(default_factory=list)
    url: str | None = None
    page: int | None = None
    id: str = ""
    encoder_name: str | None = None
    embeddings: bytes | None = None


@dataclass(frozen=True)
class NewDocument:
    name: str
    kind: DocumentKind
    title: str
    items: list[NewItem]
    source_path: str | None = None
    import_id: int | None = None


class DocumentHeader(NamedTuple):
    number: int
    revision: str
    name: str
    kind: DocumentKind
    title: str


def compute_document_id(name: str) -> str:
    return sha256(sanitize_text(name).encode()).hexdigest()[:32]


def list_documents(
    session: Session, limit: int | None = None, offset: int = 0
) -> Sequence[Document]:
    query = select(Document).where(IS_LIVE).order_by(Document.name)
    return session.scalars(query.limit(limit).offset(offset)).all()


def list_document_headers(session: Session) -> list[DocumentHeader]:
    """Return the live documents, the least recently added first."""
    columns = [getattr(Document, name) for name in DocumentHeader._fields]
    query = select(*columns).where(IS_LIVE).order_by(Document.number)
    return list(map(DocumentHeader._make, session.connection().execute(query)))


def find_document(session: Session, document_id: str) -> Document | None:
    return session.scalar(select(Document).where(IS_LIVE, Document.id == document_id))


def replace_document(writer: BatchWriter, new_document: NewDocument) -> Document:
    """Store `new_document` in place of the one with its name. Then call `purge_documents`."""
    document = Document(
        id=compute_document_id(new_document.name),
        name=new_document.name,
        kind=new_document.kind,
        title=new_document.title,
        source_path=new_document.source_path,
        import_id=new_document.import_id,
        state="staged",
        item_count=len(new_document.items),
    )
    stored_count = 0
    while document.state == "staged":
        with writer.begin_batch() as session:
            session.add(document)
            session.flush()
            items = new_document.items[stored_count : stored_count + writer.batch_size]
            _insert_items(session, document.number, items)
            stored_count += len(items)
            if stored_count == document.item_count:
                hide_documents(session, [document.id])
                document.state = "live"
    return document


def delete_documents(database: Database, document_ids: Sequence[str]) -> int:
    """Delete the documents `document_ids`, each atomically. Return how many existed."""
    writer = BatchWriter(database)
    document_count = 0
    for batch_ids in writer.split_batches(document_ids):
        with writer.begin_batch() as session:
            document_count += hide_documents(session, batch_ids)
    purge_documents(writer)
    return document_count


def hide_documents(session: Session, document_ids: Collection[str]) -> int:
    """Hide the documents `document_ids` until `purge_documents` deletes them. Return the count."""
    statement = update(Document).where(IS_LIVE, Document.id.in_(document_ids))
    return session.connection().execute(statement.values(state="deleted")).rowcount


def purge_documents(writer: BatchWriter) -> None:
    """Delete the rows of hidden documents, and of those that an interrupted process staged."""
    is_abandoned = (Document.state == "staged") & (
        Document.updated_at < get_current_time() - _STAGING_TIMEOUT
    )
    with writer.database.read() as session:
        query = select(Document.number).where(or_(Document.state == "deleted", is_abandoned))
        document_numbers = session.scalars(query).all()
    for batch_numbers in writer.split_batches(document_numbers):
        items = select(KnowledgeItem.number).where(KnowledgeItem.document_number.in_(batch_numbers))
        has_items = True
        while has_items:
            with writer.begin_batch() as session:
                batch = items.limit(writer.batch_size)
                row_count = writer.delete_rows(session, KnowledgeItem.number, batch)
                has_items = row_count == writer.batch_size
                if not has_items:
                    session.execute(delete(Document).where(Document.number.in_(batch_numbers)))


def _insert_items(session: Session, document_number: int, items: Sequence[NewItem]) -> None:
    rows = [
        {"document_number": document_number}
        | {name: getattr(item, name) for name in NewItem.__match_args__}
        for item in items
    ]
    if rows:
        session.connection().execute(insert(KnowledgeItem), rows)
