"""A process's in-memory search index, which follows the knowledge base in the database."""

import logging
from dataclasses import dataclass, field
from itertools import batched
from threading import Lock
from typing import NamedTuple

from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as DatabaseTimeoutError
from sqlalchemy.orm import Session

from app.knowledge import embeddings
from app.knowledge.overrides import AnswerOverrides
from app.settings import Settings
from app.store import knowledge
from app.store.database import Database, describe_database_error
from app.store.knowledge import Citation, ItemRow
from app.store.knowledge_documents import DocumentHeader, list_document_headers
from model.policies.selector.encoders import MULTILINGUAL_ENCODER, load_search_encoder
from model.policies.selector.index import SearchIndex
from model.policies.selector.reranker import load_reranker

log = logging.getLogger(__name__)

_WRITE_TIMEOUT_SECONDS = 1.0  # a request waits while new embeddings are stored


class _ItemSource(NamedTuple):
    document: DocumentHeader | None
    url: str | None
    page: int | None
    first_question: str | None  # its own: the indexed item also has those of its links


@dataclass
class Knowledge:
    """The loaded knowledge base. `KnowledgeIndex.refresh` updates it in place, or replaces it."""

    search_index: SearchIndex = field(default_factory=SearchIndex)
    encoder_name: str | None = None  # the requested one: `search_index` has none if loading failed
    document_item_ids: dict[DocumentHeader, list[str]] = field(default_factory=dict)
    standalone_revisions: dict[str, str] = field(default_factory=dict)  # by item id
    sources: dict[str, _ItemSource] = field(default_factory=dict)  # by item id
    overrides: AnswerOverrides = field(default_factory=AnswerOverrides)

    @property
    def is_empty(self) -> bool:
        return not len(self.search_index)

    @property
    def has_documents(self) -> bool:
        """Whether any document or sheet exists. Standalone answers don't count."""
        return bool(self.document_item_ids)

    def get_citation(self, item_id: str) -> Citation | None:
        """Return None if the item was removed. A citation never has an answer's questions."""
        item = self.search_index.get_item(item_id)
        source = self.sources.get(self.overrides.get_source_id(item_id))
        if item is None or source is None:
            return None
        if source.document is None:
            return Citation(None, "", item.text, None, None)
        title = item.title or source.document.title
        return Citation(source.document.name, title, item.text, source.url, source.page)

    def get_sheet_question(self, item_id: str) -> str | None:
        """Return the first question in the item's sheet. Any other may be a user's."""
        source = self.sources.get(self.overrides.get_source_id(item_id))
        return source.first_question if source and source.document else None


class KnowledgeIndex:
    """Thread-safe. Loads no model while the knowledge base is empty."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._configured_encoder_name = embeddings.get_configured_encoder_name(settings)
        self._knowledge = Knowledge()
        self._change_count: int | None = None
        self._lock = Lock()

    def refresh(self) -> Knowledge:
        """Apply every committed change. Blocks. Costs one query if nothing has changed."""
        with self._database.read() as session:
            if knowledge.get_change_count(session) == self._change_count:
                return self._knowledge
        with self._lock, self._database.snapshot() as session:
            change_count = knowledge.get_change_count(session)
            if change_count != self._change_count:
                self._knowledge = self._load_changes(session)
                self._change_count = change_count
            return self._knowledge

    def _load_changes(self, session: Session) -> Knowledge:
        documents = list_document_headers(session)
        revisions = knowledge.get_standalone_revisions(session)
        if not documents and not revisions:
            return Knowledge()
        loaded = self._knowledge
        encoder_name = self._choose_encoder_name(session, has_documents=bool(documents))
        if encoder_name != loaded.encoder_name:
            loaded = Knowledge(_create_search_index(encoder_name), encoder_name)
        new_documents = [header for header in documents if header not in loaded.document_item_ids]
        for document in new_documents:
            rows = knowledge.load_document_items(session, document.number)
            self._upsert_items(loaded, rows, document)
            loaded.document_item_ids[document] = [row.id for row in rows]
        for document in loaded.document_item_ids.keys() - documents:
            _remove_items(loaded, loaded.document_item_ids.pop(document), document)
        changed_ids = [
            item_id
            for item_id, revision in revisions.items()
            if revision != loaded.standalone_revisions.get(item_id)
        ]
        self._upsert_items(
            loaded, list(knowledge.load_standalone_items(session, changed_ids)), None
        )
        _remove_items(loaded, list(loaded.standalone_revisions.keys() - revisions), None)
        loaded.standalone_revisions = revisions
        loaded.overrides.update_index(loaded.search_index, revisions)
        return loaded

    def _choose_encoder_name(self, session: Session, *, has_documents: bool) -> str:
        if self._configured_encoder_name:
            return self._configured_encoder_name
        if has_documents and (encoder_name := knowledge.get_encoder_name(session)):
            return encoder_name
        sample = knowledge.sample_items(session, embeddings.LANGUAGE_SAMPLE_SIZE)
        return embeddings.detect_encoder_name(sample)

    def _upsert_items(
        self, loaded: Knowledge, rows: list[ItemRow], document: DocumentHeader | None
    ) -> None:
        search_index = loaded.search_index
        for row in self._embed_missing_rows(search_index, rows):
            item = embeddings.build_item(row)
            first_question = next(iter(row.questions), None)
            loaded.sources[row.id] = _ItemSource(document, row.url, row.page, first_question)
            if row.kind != "passage":
                loaded.overrides.stage_answer(row)
            elif item != search_index.get_item(row.id):
                search_index.upsert(item, embeddings.unpack_embeddings(row))

    def _embed_missing_rows(self, search_index: SearchIndex, rows: list[ItemRow]) -> list[ItemRow]:
        """Return `rows` with embeddings from the index's encoder, and store those that are new."""
        encoder = search_index.encoder
        if encoder is None:
            return rows
        missing_rows = [row for row in rows if row.encoder_name != encoder.name]
        embedded_rows: dict[int, ItemRow] = {}
        for batch in batched(missing_rows, embeddings.EMBEDDING_BATCH_SIZE, strict=False):
            if len(missing_rows) > len(batch):
                log.info("Embedded %d of %d items.", len(embedded_rows), len(missing_rows))
            batch_rows = embeddings.embed_rows(encoder, batch)
            embedded_rows |= {row.number: row for row in batch_rows}
            try:
                with self._database.write(_WRITE_TIMEOUT_SECONDS) as session:
                    knowledge.save_embeddings(session, batch_rows)
            except (OperationalError, DatabaseTimeoutError) as error:
                # Only the next start is affected: it computes them again.
                log.warning("Can't store embeddings: %s.", describe_database_error(error))
        return [embedded_rows.get(row.number, row) for row in rows]


def _create_search_index(encoder_name: str) -> SearchIndex:
    encoder = load_search_encoder(encoder_name)
    is_english = encoder is not None and encoder_name != MULTILINGUAL_ENCODER
    return SearchIndex(encoder, load_reranker() if is_english else None)


def _remove_items(loaded: Knowledge, item_ids: list[str], document: DocumentHeader | None) -> None:
    """Remove those of `item_ids` that no later revision of `document` has taken over."""
    for item_id in item_ids:
        if item_id in loaded.sources and loaded.sources[item_id].document == document:
            loaded.search_index.remove(item_id)
            loaded.overrides.discard_answer(item_id)
            del loaded.sources[item_id]
