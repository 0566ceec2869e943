"""Exports and imports the knowledge base, without its embeddings."""

from collections import Counter
from collections.abc import Iterator

from sqlalchemy.orm import Session

from app.data_io.records import AnswerRecord, ChunkRecord, DocumentRecord
from app.data_io.spool import Spool
from app.store import knowledge, knowledge_documents, knowledge_merging, merging
from app.store.batch_writer import BatchWriter
from app.store.database import Database
from app.store.knowledge_documents import NewDocument, NewItem, compute_document_id
from app.store.tables import KnowledgeItem, KnowledgeItemKind


def iter_knowledge_records(session: Session) -> Iterator[DocumentRecord | AnswerRecord]:
    for header in knowledge_documents.list_document_headers(session):
        rows = knowledge.load_document_items(session, header.number)
        chunks = [ChunkRecord.model_validate(row, from_attributes=True) for row in rows]
        yield DocumentRecord(name=header.name, kind=header.kind, title=header.title, chunks=chunks)
    yield from map(AnswerRecord.model_validate, knowledge_merging.iter_standalone_answers(session))


def merge_knowledge(
    database: Database, spool: Spool, *, undo: bool, dry_run: bool, import_id: int | None = None
) -> Counter[str]:
    """Add the spooled records that are not stored, or with `undo` remove those that are.

    Each document is one atomic change. Return the number of changes by record type.
    """
    writer = BatchWriter(database)
    counts = Counter[str]()
    for record in spool.iter_values("document"):
        counts["document"] += _merge_document(writer, record, import_id, undo=undo, dry_run=dry_run)
    for records in spool.iter_batches("approved_answer", lambda: writer.batch_size):
        answer_ids = [record.id for record in records]
        with writer.begin_batch() as session:
            if dry_run:
                stored_count = len(knowledge_merging.find_answer_ids(session, answer_ids))
                change_count = stored_count if undo else len(set(answer_ids)) - stored_count
            elif undo:
                change_count = knowledge_merging.delete_answers(session, answer_ids)
            else:
                rows = [
                    {"kind": "answer", "author_digest": None, "target_id": None}
                    | record.model_dump(exclude={"type", "fix_authors"})
                    | {"import_id": import_id}
                    for record in records
                ]
                change_count = merging.insert_missing_rows(session, KnowledgeItem.id, rows)
                authors = {r.id: r.fix_authors for r in records if r.fix_authors is not None}
                knowledge_merging.insert_missing_fixes(session, authors)
        counts["approved_answer"] += change_count
    return counts


def _merge_document(
    writer: BatchWriter, record: DocumentRecord, import_id: int | None, *, undo: bool, dry_run: bool
) -> bool:
    """Return whether `record` changes the store."""
    document_id = compute_document_id(record.name)
    item_kind: KnowledgeItemKind = "answer" if record.kind == "sheet" else "passage"
    with writer.database.snapshot() as session:
        stored = knowledge_documents.find_document(session, document_id)
        rows = knowledge.load_document_items(session, stored.number) if stored and undo else []
    if undo:
        # A document with other text did not come from this file.
        is_imported = [row.text for row in rows] == [chunk.text for chunk in record.chunks]
        if stored and is_imported and not dry_run:
            knowledge_documents.delete_documents(writer.database, [document_id])
        return bool(stored) and is_imported
    if stored is None and not dry_run:
        items = [NewItem(item_kind, **vars(chunk)) for chunk in record.chunks]
        document = NewDocument(record.name, record.kind, record.title, items, import_id=import_id)
        knowledge_documents.replace_document(writer, document)
    return stored is None
