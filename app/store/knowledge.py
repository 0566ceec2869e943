"""The knowledge base's state, and the queries that load its items and store their embeddings."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

from sqlalchemy import ColumnElement, bindparam, exists, func, or_, select, update
from sqlalchemy.orm import Session

from app.store.database import acquire_advisory_lock
from app.store.tables import Document, KnowledgeItem, KnowledgeItemKind, KnowledgeState

IS_LIVE = Document.state == "live"
IS_STANDALONE = KnowledgeItem.document_number.is_(None)
# For a query that outer-joins `Document`.
IS_VISIBLE = or_(IS_STANDALONE, IS_LIVE)

_MAX_IDS_PER_STATEMENT = 1000


@dataclass(frozen=True)
class Citation:
    document: str | None  # its name; None for a standalone answer
    title: str
    text: str
    url: str | None
    page: int | None


class ItemRow(NamedTuple):
    number: int
    revision: str
    document_number: int | None
    id: str
    kind: KnowledgeItemKind
    title: str
    text: str
    questions: list[str]
    url: str | None
    page: int | None
    encoder_name: str | None
    embeddings: bytes | None
    target_id: str | None = None


def get_change_count(session: Session) -> int:
    return session.scalars(select(KnowledgeState.change_count)).one()


def find_current_texts(session: Session, texts: Collection[str]) -> set[str]:
    """Return those of `texts` that a visible item has. A link can outlive its target."""
    query = select(KnowledgeItem.text).outerjoin(Document)
    query = query.where(IS_VISIBLE, KnowledgeItem.kind != "link")
    return set(session.scalars(query.where(KnowledgeItem.text.in_(texts)))) if texts else set()


def get_encoder_name(session: Session) -> str | None:
    """Return the encoder that was chosen from the documents' text, or None before the first."""
    return session.scalars(select(KnowledgeState.encoder_name)).one()


def set_encoder_name(session: Session, encoder_name: str | None) -> None:
    change_count = KnowledgeState.change_count + 1
    session.execute(
        update(KnowledgeState).values(encoder_name=encoder_name, change_count=change_count)
    )


def has_documents(session: Session) -> bool:
    """Return whether any document or sheet exists. Standalone answers don't count."""
    return bool(session.scalar(select(exists().where(IS_LIVE))))


def get_standalone_revisions(session: Session) -> dict[str, str]:
    """Return the revision of each standalone answer by its id, the least recently updated first."""
    query = select(KnowledgeItem.id, KnowledgeItem.revision).where(IS_STANDALONE)
    return dict(session.execute(query.order_by(KnowledgeItem.updated_at)).all())


def load_document_items(session: Session, document_number: int) -> list[ItemRow]:
    return _load_items(session, KnowledgeItem.document_number == document_number)


def load_standalone_items(session: Session, item_ids: Iterable[str]) -> Iterator[ItemRow]:
    """Yield the standalone answers `item_ids`, which must exist, in that order."""
    for batch_ids in batched(item_ids, _MAX_IDS_PER_STATEMENT, strict=False):
        rows = _load_items(session, IS_STANDALONE, KnowledgeItem.id.in_(batch_ids))
        rows_by_id = {row.id: row for row in rows}
        yield from (rows_by_id[item_id] for item_id in batch_ids)


def list_unembedded_numbers(session: Session, encoder_name: str) -> list[int]:
    """Return the numbers of the visible items that have no embeddings from `encoder_name`."""
    is_unembedded = KnowledgeItem.encoder_name.is_distinct_from(encoder_name)
    query = select(KnowledgeItem.number).outerjoin(Document).where(IS_VISIBLE, is_unembedded)
    return list(session.scalars(query.order_by(KnowledgeItem.number)))


def load_numbered_items(session: Session, numbers: Collection[int]) -> list[ItemRow]:
    return _load_items(session, KnowledgeItem.number.in_(numbers))


def count_items(session: Session) -> int:
    query = select(func.count()).select_from(KnowledgeItem).outerjoin(Document)
    return session.scalars(query.where(IS_VISIBLE)).one()


def sample_items(session: Session, limit: int) -> list[ItemRow]:
    """Return a uniform sample of the visible items, since their ids are random or digests."""
    query = select(KnowledgeItem.number).outerjoin(Document).where(IS_VISIBLE)
    numbers = session.scalars(query.order_by(KnowledgeItem.id).limit(limit)).all()
    return load_numbered_items(session, numbers)


def save_embeddings(session: Session, rows: Collection[ItemRow]) -> None:
    """Store the embeddings of `rows`, except of those that were edited since they were loaded."""
    acquire_advisory_lock(session)  # an erasure locks the same rows in another order
    statement = update(KnowledgeItem).where(
        KnowledgeItem.number == bindparam("row_number"),
        KnowledgeItem.revision == bindparam("row_revision"),
    )
    parameters = [
        {
            "row_number": row.number,
            "row_revision": row.revision,
            "encoder_name": row.encoder_name,
            "embeddings": row.embeddings,
        }
        for row in rows
    ]
    session.connection().execute(statement, parameters)


def _load_items(session: Session, *conditions: ColumnElement[bool]) -> list[ItemRow]:
    columns = [getattr(KnowledgeItem, name) for name in ItemRow._fields]
    query = select(*columns).where(*conditions).order_by(KnowledgeItem.number)
    return list(map(ItemRow._make, session.connection().execute(query)))
