from zlib import crc32

import numpy as np
import pytest
from sqlalchemy import event, func, select

from app.knowledge.index import KnowledgeIndex
from app.knowledge.ingestion import add_file, remove_documents
from app.settings import Settings
from app.store import knowledge_answers, knowledge_documents
from app.store.tables import Document, KnowledgeItem
from model.policies.selector.encoders import ENGLISH_ENCODER, MULTILINGUAL_ENCODER, SearchEncoder

LEXICAL = Settings(reward_encoder="none")
GUIDE = "# Guide\n\n## Hours\n\nWe open at nine.\n\n## Parking\n\nThe car park is free.\n"


class RecordingEncoder:
    def __init__(self):
        self.texts = []

    def encode(self, texts, pooling):
        self.texts += texts
        generators = (np.random.default_rng(crc32(text.encode())) for text in texts)
        return np.stack([generator.normal(size=8) for generator in generators]).astype(np.float32)


@pytest.fixture
def encoder(monkeypatch):
    encoder = RecordingEncoder()
    for module in ("ingestion", "index"):
        target = f"app.knowledge.{module}.load_search_encoder"
        monkeypatch.setattr(target, lambda name: SearchEncoder(name, encoder))
    monkeypatch.setattr("app.knowledge.index.load_reranker", lambda: None)
    return encoder


def build_sheet(*rows):
    return "\n".join(["question,answer", *rows]).encode()


def get_ids_by_text(database):
    with database.read() as session:
        return dict(session.execute(select(KnowledgeItem.text, KnowledgeItem.id)).all())


def count_rows(database, table):
    with database.read() as session:
        return session.scalar(select(func.count()).select_from(table))


def test_add_file_embeds_only_changed_items(database, encoder):
    assert add_file(database, Settings(), "a.md", GUIDE.encode()).embedded_count == 2
    old_ids = get_ids_by_text(database)
    encoder.texts.clear()
    assert add_file(database, Settings(), "a.md", GUIDE.encode()).outcome == "unchanged"
    result = add_file(database, Settings(), "a.md", GUIDE.replace("nine", "ten").encode())
    assert result.outcome == "updated"
    assert len(KnowledgeIndex(database, Settings()).refresh().search_index) == 2
    assert encoder.texts == ["Guide > Hours\nWe open at ten."]
    assert get_ids_by_text(database)["We open at ten."] == old_ids["We open at nine."]
    assert count_rows(database, Document) == 1


def test_add_file_keeps_answer_ids(database):
    sheet = build_sheet("When?,Nine.", "What time?,Nine.", "Where?,Here.", "Who?,Ann.")
    add_file(database, LEXICAL, "faq.csv", sheet)
    old_ids = get_ids_by_text(database)
    assert len(old_ids) == 3
    sheet = build_sheet("Why?,Because.", "Which place?,Here.", "When?,Ten.", "What time?,Ten.")
    add_file(database, LEXICAL, "faq.csv", sheet)
    ids = get_ids_by_text(database)
    assert ids["Ten."] == old_ids["Nine."]
    assert ids["Here."] == old_ids["Here."]
    assert ids["Because."] not in old_ids.values()
    add_file(database, LEXICAL, "faq.csv", sheet + b"\nHow many?,Nine.")
    assert len(set(get_ids_by_text(database).values())) == 4


def test_add_file_changes_encoder_with_language(database, encoder):
    add_file(database, Settings(), "a.md", GUIDE.encode())
    index = KnowledgeIndex(database, Settings())
    assert index.refresh().search_index.encoder_name == ENGLISH_ENCODER
    encoder.texts.clear()
    add_file(
        database, Settings(), "de.csv", build_sheet("Wie ist die Adresse?,Das ist nicht weit.")
    )
    assert "Guide > Hours\nWe open at nine." in encoder.texts
    encoder.texts.clear()
    assert index.refresh().search_index.encoder_name == MULTILINGUAL_ENCODER
    assert len(index.refresh().search_index) == 3
    assert encoder.texts == []


def test_refresh_stores_missing_embeddings(database, encoder):
    add_file(database, Settings(), "a.md", GUIDE.encode())
    with database.write() as session:
        knowledge_answers.add_answer(session, ["Who?"], "Ann.")
    for expected_text_count in (4, 0):
        encoder.texts.clear()
        index = KnowledgeIndex(database, Settings(reward_encoder="other"))
        assert len(index.refresh().search_index) == 3
        assert len(encoder.texts) == expected_text_count


def test_add_file_publishes_batches_atomically(database):
    add_file(database, LEXICAL, "faq.csv", build_sheet("When?,Nine."))
    index = KnowledgeIndex(database, LEXICAL)
    item_counts = []

    @event.listens_for(database.engine, "commit")
    def record_item_count(_):
        item_counts.append(len(index.refresh().search_index))

    add_file(database, LEXICAL, "faq.csv", build_sheet(*(f"Q{i}?,A{i}." for i in range(200))))
    assert item_counts.count(1) > 1
    assert set(item_counts) == {1, 200}
    assert remove_documents(database, ["faq.csv", "missing.md"]) == 1
    assert set(item_counts) == {0, 1, 200}
    assert count_rows(database, KnowledgeItem) == count_rows(database, Document) == 0


def test_add_file_keeps_old_document_after_failure(database, monkeypatch):
    add_file(database, LEXICAL, "faq.csv", build_sheet("When?,Nine."))
    with monkeypatch.context() as patch:
        patch.setattr(knowledge_documents, "hide_documents", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            add_file(database, LEXICAL, "faq.csv", build_sheet(*(f"Q?,A{i}." for i in range(99))))
    assert len(KnowledgeIndex(database, LEXICAL).refresh().search_index) == 1
    assert count_rows(database, KnowledgeItem) > 1
    monkeypatch.setattr(
        knowledge_documents, "_STAGING_TIMEOUT", 0 * knowledge_documents._STAGING_TIMEOUT
    )
    add_file(database, LEXICAL, "faq.csv", build_sheet("When?,Nine."))
    assert count_rows(database, KnowledgeItem) == 1
