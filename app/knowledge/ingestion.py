"""Adds, updates and removes documents. Only new and edited items are embedded."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched
from random import Random
from typing import Literal

from app.data_io.importer import ProgressCallback
from app.knowledge import embeddings
from app.knowledge.item_ids import assign_item_ids
from app.knowledge.reading import read_document
from app.settings import Settings
from app.store import knowledge, knowledge_documents
from app.store.batch_writer import BatchWriter
from app.store.database import Database
from app.store.knowledge import ItemRow
from app.store.knowledge_documents import NewDocument, NewItem, compute_document_id
from app.store.tables import Document
from model.policies.selector.encoders import (
    MULTILINGUAL_ENCODER,
    SearchEncoder,
    load_search_encoder,
)

AddOutcome = Literal["added", "updated", "unchanged"]


@dataclass(frozen=True)
class AddResult:
    document: Document
    outcome: AddOutcome
    embedded_count: int  # items


def add_file(database: Database, settings: Settings, name: str, data: bytes) -> AddResult:
    """Add or update the document `name`. Raise `DocumentError` if `data` can't be parsed."""
    (result,) = add_documents(database, settings, [read_document(database, name, data)])
    return result


def add_documents(
    database: Database,
    settings: Settings,
    documents: Sequence[NewDocument],
    on_progress: ProgressCallback = lambda stage, fraction: None,
) -> list[AddResult]:
    """Add or update `documents`, each atomically, and embed the stored items that need it.

    If their language calls for another encoder, that is every stored item.
    """
    new_items = [item for document in documents for item in document.items]
    detected_name = _detect_encoder_name(database, new_items)
    encoder_name = embeddings.get_configured_encoder_name(settings) or detected_name
    ingester = _Ingester(database, encoder_name)
    # Before the switch, so that no server has to compute embeddings during a request.
    ingester.embed_stored_items(partial(on_progress, "Embedding the stored knowledge"))
    with database.read() as session:
        is_encoder_changed = knowledge.get_encoder_name(session) != detected_name
    if is_encoder_changed:
        with database.write() as session:
            knowledge.set_encoder_name(session, detected_name)
    results = []
    done_count = 0

    def report_progress(document: NewDocument, fraction: float) -> None:
        item_count = done_count + fraction * len(document.items)
        on_progress(f"Adding {document.name}", item_count / max(len(new_items), 1))

    for document in documents:
        results.append(ingester.add_document(document, partial(report_progress, document)))
        done_count += len(document.items)
    knowledge_documents.purge_documents(BatchWriter(database))
    return results


def remove_documents(database: Database, names: Collection[str]) -> int:
    """Remove the documents `names`, and return how many existed."""
    return knowledge_documents.delete_documents(database, list(map(compute_document_id, names)))


class _Ingester:
    def __init__(self, database: Database, encoder_name: str) -> None:
        self._database = database
        self._writer = BatchWriter(database)
        self._encoder_name = encoder_name

    @cached_property
    def _encoder(self) -> SearchEncoder | None:
        """Loaded only if something must be embedded."""
        return load_search_encoder(self._encoder_name)

    def embed_stored_items(self, on_progress: Callable[[float], None]) -> None:
        with self._database.read() as session:
            numbers = knowledge.list_unembedded_numbers(session, self._encoder_name)
        if not numbers or self._encoder is None:
            return
        for start in range(0, len(numbers), embeddings.EMBEDDING_BATCH_SIZE):
            on_progress(start / len(numbers))
            batch_numbers = numbers[start : start + embeddings.EMBEDDING_BATCH_SIZE]
            with self._database.read() as session:
                rows = knowledge.load_numbered_items(session, batch_numbers)
            if rows := embeddings.embed_rows(self._encoder, rows):
                with self._writer.begin_batch() as session:
                    knowledge.save_embeddings(session, rows)

    def add_document(
        self, document: NewDocument, on_progress: Callable[[float], None]
    ) -> AddResult:
        on_progress(0)
        with self._database.snapshot() as session:
            stored = knowledge_documents.find_document(session, compute_document_id(document.name))
            old_rows = knowledge.load_document_items(session, stored.number) if stored else []
        has_same_items = list(map(_get_content, old_rows)) == list(
            map(_get_content, document.items)
        )
        if stored and has_same_items and stored.title == document.title:
            return AddResult(stored, "unchanged", 0)
        assign_item_ids(document, old_rows)
        _copy_embeddings(old_rows, document.items)
        embedded_count = self._embed_new_items(document.items, on_progress)
        new_row = knowledge_documents.replace_document(self._writer, document)
        return AddResult(new_row, "updated" if stored else "added", embedded_count)

    def _embed_new_items(self, items: list[NewItem], on_progress: Callable[[float], None]) -> int:
        """Embed the `items` that have no embeddings from the encoder, and return their count."""
        missing_items = [item for item in items if item.encoder_name != self._encoder_name]
        if not missing_items or self._encoder is None:
            return 0
        embedded_count = 0
        for batch in batched(missing_items, embeddings.EMBEDDING_BATCH_SIZE, strict=False):
            packed_embeddings = embeddings.compute_embeddings(self._encoder, batch)
            for item, item_embeddings in zip(batch, packed_embeddings, strict=True):
                item.encoder_name = self._encoder_name
                item.embeddings = item_embeddings
            embedded_count += len(batch)
            on_progress(embedded_count / len(missing_items))
        return embedded_count


def _detect_encoder_name(database: Database, new_items: Sequence[NewItem]) -> str:
    """Return the encoder for a uniform sample of the stored items and `new_items`."""
    with database.snapshot() as session:
        # It also reads English, so a change back would not be worth embedding everything again.
        is_multilingual = knowledge.get_encoder_name(session) == MULTILINGUAL_ENCODER
        if is_multilingual and knowledge.has_documents(session):
            return MULTILINGUAL_ENCODER
        stored_count = knowledge.count_items(session)
        total_count = max(stored_count + len(new_items), embeddings.LANGUAGE_SAMPLE_SIZE)
        fraction = embeddings.LANGUAGE_SAMPLE_SIZE / total_count
        stored_sample = knowledge.sample_items(session, round(fraction * stored_count))
    new_sample = Random(0).sample(new_items, round(fraction * len(new_items)))
    return embeddings.detect_encoder_name([*stored_sample, *new_sample])


def _copy_embeddings(old_rows: Sequence[ItemRow], items: Sequence[NewItem]) -> None:
    rows_by_text = {_get_embedded_texts(row): row for row in old_rows}
    for item in items:
        if row := rows_by_text.get(_get_embedded_texts(item)):
            item.encoder_name = row.encoder_name
            item.embeddings = row.embeddings


def _get_embedded_texts(item: ItemRow | NewItem) -> tuple[str, ...]:
    return (item.title, item.text, *item.questions)


def _get_content(item: ItemRow | NewItem) -> tuple[object, ...]:
    return (item.kind, item.url, item.page, *_get_embedded_texts(item))
